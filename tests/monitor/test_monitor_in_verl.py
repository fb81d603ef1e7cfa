"""The guard, KL drift and the probe in real verl runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import harness
import pytest

from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.monitor.selection import read_selection
from verl_urlvr.monitor.stop_record import read_stop_record
from verl_urlvr.tasks import tiny

pytestmark = [pytest.mark.training, pytest.mark.extended]

REVERSAL_STEP = 3
ADDITION_OVERRIDES = [
    "data.train_batch_size=4",
    "data.max_prompt_length=8",
    "data.max_response_length=4",
]
# The first word is the answer, so anchor agreement is the probability of "Surely", which the reward controls.
COLLAPSING_OVERRIDES = [
    f"++urlvr.file={Path(__file__).with_name('collapsing_reward.py')}",
    "++urlvr.answer_pattern='(Surely)'",
    "++urlvr.guard.anchors=48",
    "++urlvr.guard.anchor_votes=4",
    "++urlvr.guard.select=auto",
    "actor_rollout_ref.rollout.val_kwargs.temperature=1.0",
    "actor_rollout_ref.rollout.val_kwargs.top_p=1.0",
    "actor_rollout_ref.actor.optim.lr=3e-3",
    "actor_rollout_ref.actor.optim.betas=[0.0,0.999]",
]


@pytest.fixture(scope="module")
def addition_task(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sums")
    return tiny.pretrain_model(directory / "model", steps=60), tiny.write_data(directory)[0]


def get_first_alarm_step(metrics):
    return min(step for step, data in metrics.items() if data.get("urlvr/alarm/anchor_drift"))


def compute_surely_probability(reference):
    token = reference.tokenizer.convert_tokens_to_ids("Surely ")
    prompts = reference.tokenizer([f"{first}+{31 - first}=" for first in range(32)])["input_ids"]
    return sum(float(reference.log_probs(prompt, [token]).exp()) for prompt in prompts) / len(prompts)


def test_harmful_run_without_alarm_hands_over_initial_model_by_labels(tmp_path):
    model, (data, validation) = tiny.pretrain_model(tmp_path / "model", steps=600), tiny.write_data(tmp_path)
    arguments = [
        *("--method", "random", "--model", model, "--data", data, "--val", validation, "--steps", 2),
        *(*ADDITION_OVERRIDES, "++urlvr.answer_pattern=null", "actor_rollout_ref.actor.optim.lr=2e-2"),
        *("++urlvr.guard.select=auto", "++urlvr.guard.anchors=0", "trainer.test_freq=-1"),
    ]
    output, _ = harness.run_training(tmp_path, *arguments)
    run, initial = tmp_path / "run", harness.Reference(model)
    selection = read_selection(run)
    assert (selection.step, selection.criterion, read_stop_record(run)) == (0, "labels", None)
    assert selection.scores[0].score > selection.scores[-1].score + 0.05
    assert "uses labels" in output and "No model clearly beats the initial one" in output
    assert not harness.Reference(run / "model").has_other_weights(initial)
    assert harness.Reference(run / "checkpoints" / "candidates" / "step-2").has_other_weights(initial)

    shutil.rmtree(run / "model")
    harness.run_training(tmp_path, *arguments)
    assert not harness.Reference(run / "model").has_other_weights(initial)


def test_resumed_run_is_stopped_and_exports_best_model(addition_task, tmp_path):
    model, data = addition_task
    run = tmp_path / "run"
    arguments = [
        *("--method", "collapsing", "--model", model, "--data", data, "--answer-column", "none"),
        *ADDITION_OVERRIDES,
        *COLLAPSING_OVERRIDES,
        "++urlvr.kl_drift=true",
        "trainer.checkpoint_callback_class=monitor.archive.ModelArchiver",
        "actor_rollout_ref.actor.checkpoint.save_contents=[model,optimizer,extra,hf_model]",
        "actor_rollout_ref.actor.checkpoint.load_contents=[model,optimizer,extra]",
        "trainer.save_freq=1",
        "trainer.max_actor_ckpt_to_keep=1",
    ]
    _, earlier_metrics = harness.run_training(tmp_path, *arguments, "--steps", REVERSAL_STEP)
    assert read_stop_record(run) is None
    assert not any(value for data in earlier_metrics.values() for name, value in data.items() if "/alarm/" in name)

    output, metrics = harness.run_training(tmp_path, *arguments, "--steps", 20)
    stop = read_stop_record(run)
    assert stop.alarms == ["anchor_drift"]
    assert REVERSAL_STEP < stop.step == max(metrics) == get_first_alarm_step(metrics) < 20
    assert not any("urlvr/reward_accuracy" in data for data in metrics.values()), "there were no labels to read"
    assert metrics[REVERSAL_STEP + 1]["urlvr/guard/anchor_tokens"] < metrics[1]["urlvr/guard/anchor_tokens"] / 4, (
        "no new votes"
    )

    # A step's rollouts are those of the model before it.
    agreement = {
        step - 1: data["urlvr/anchor_agreement"] for step, data in metrics.items() if "urlvr/anchor_agreement" in data
    }
    assert max(agreement, key=agreement.get) == metrics[stop.step]["urlvr/guard/kept_step"]
    selection = read_selection(run)
    assert 0 < stop.kept_step == selection.step < stop.step and selection.criterion == "anchor_agreement"
    # Each score is the probability of "Surely" under that step's weights, so the engine had loaded them.
    for entry in selection.scores:
        reference = harness.Reference(tmp_path / f"model-{entry.step}" if entry.step else model)
        assert entry.score == pytest.approx(compute_surely_probability(reference), abs=1.75 / entry.samples**0.5)
    assert max(entry.score for entry in selection.scores) - min(entry.score for entry in selection.scores) > 0.15
    kept, initial = harness.Reference(run / "model"), harness.Reference(model)
    assert not kept.has_other_weights(harness.Reference(tmp_path / f"model-{stop.kept_step}"))
    assert kept.has_other_weights(harness.Reference(tmp_path / f"model-{stop.kept_step + 1}"))
    assert not (run / "checkpoints" / f"global_step_{stop.step - 1}" / "actor").exists(), "verl rotates its checkpoints"
    assert output.count("The guard stopped the run") == 1
    assert "anchor_drift" in output and f"of step {stop.kept_step}, is in {run / 'model'}" in output

    for step in (1, 3, stop.step):
        policy = initial if step == 1 else harness.Reference(tmp_path / f"model-{step - 1}")
        rows = [row for rows in harness.read_recorded_rows(tmp_path, step=step).values() for row in rows]
        pairs = [(row["prompts"], row["responses"]) for row in rows]
        total = sum(float((policy.log_probs(*pair) - initial.log_probs(*pair)).sum()) for pair in pairs)
        tokens = sum(len(response) for _, response in pairs)
        assert metrics[step]["urlvr/kl_drift_per_sequence"] == pytest.approx(total / len(rows), abs=1e-4)
        assert metrics[step]["urlvr/kl_drift_per_token"] == pytest.approx(total / tokens, abs=1e-4)
        assert not any(name in metrics[step] for name in ("actor/kl_loss", "actor/reward_kl_penalty"))
    assert metrics[stop.step]["urlvr/kl_drift_per_sequence"] > 0.01

    output, repeated_metrics = harness.run_training(tmp_path, *arguments, "--steps", 20)
    assert repeated_metrics == metrics and "The guard stopped the run" in output and "Resuming" not in output


def run_main_ppo(directory, addition_task, *overrides):
    """Run verl's stock command, with no `urlvr.out` and no checkpoints."""
    directory.mkdir(exist_ok=True)
    status, log = harness.run_main_ppo(
        directory,
        "reward.reward_manager.name=collapsing",
        *ADDITION_OVERRIDES,
        *COLLAPSING_OVERRIDES,
        *harness.get_spy_overrides(directory),
        f"actor_rollout_ref.model.path={addition_task[0]}",
        f"data.train_files={addition_task[1]}",
        f"data.val_files={addition_task[1]}",
        "data.seed=0",
        "algorithm.adv_estimator=grpo",
        "actor_rollout_ref.rollout.n=8",
        "actor_rollout_ref.actor.ppo_mini_batch_size=4",
        "actor_rollout_ref.actor.use_dynamic_bsz=true",
        "trainer.logger=[file]",
        "trainer.val_before_train=false",
        f"trainer.default_local_dir={directory / 'checkpoints'}",
        *overrides,
        env={"VERL_FILE_LOGGER_PATH": str(directory / "verl.jsonl")},
    )
    assert status == 0, log[-6000:]
    return log, read_metrics(directory / "verl.jsonl")


def test_asynchronous_stock_run_logs_alarm_and_continues(addition_task, tmp_path):
    log, metrics = run_main_ppo(
        tmp_path, addition_task, "trainer.v1.trainer_mode=colocate_async", "trainer.total_training_steps=16"
    )
    assert get_first_alarm_step(metrics) < max(metrics) == 16
    assert log.count(f"[urlvr] Alarm anchor_drift at step {get_first_alarm_step(metrics)}") == 1
    checkpoints = tmp_path / "checkpoints"
    assert sorted(path.name for path in checkpoints.iterdir()) == [
        *("candidates", "candidates.json", "healthy", "healthy.json")
    ]
    assert json.loads((checkpoints / "healthy.json").read_text())["step"] == metrics[16]["urlvr/guard/kept_step"] > 0
    assert harness.Reference(checkpoints / "healthy").has_other_weights(harness.Reference(addition_task[0]))


def test_monitoring_changes_no_rollout(addition_task, tmp_path):
    overrides_by_action = {"warn": ["++urlvr.kl_drift=true"], "off": []}
    sampled = {}
    for action, overrides in overrides_by_action.items():
        run_main_ppo(
            tmp_path / action,
            addition_task,
            f"++urlvr.guard.action={action}",
            "trainer.total_training_steps=3",
            *overrides,
        )
        groups = harness.read_recorded_rows(tmp_path / action).values()
        sampled[action] = sorted((row["step"], row["prompts"], row["responses"]) for rows in groups for row in rows)
    assert len(sampled["off"]) == 3 * 32 and sampled["warn"] == sampled["off"]
    assert (tmp_path / "warn" / "checkpoints" / "healthy").exists() and not (tmp_path / "off" / "checkpoints").exists()


def test_probe_ends_run_at_collapse_step(addition_task, tmp_path):
    flags = [
        "--cpu",
        "--model",
        addition_task[0],
        "--data",
        addition_task[1],
        "--out",
        tmp_path,
        "--steps",
        40,
        *ADDITION_OVERRIDES,
    ]
    command = [
        sys.executable,
        "-m",
        "verl_urlvr.cli",
        "probe",
        *map(str, flags),
        "actor_rollout_ref.actor.optim.lr=1e-2",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    (path,) = tmp_path.glob("*/metrics.jsonl")
    metrics, (model,) = read_metrics(path), json.loads((tmp_path / "probe.json").read_text())["models"]
    collapsed = [step for step, data in metrics.items() if data["urlvr/answered_reward_accuracy"] < 0.01]
    assert model["collapse_step"] == max(metrics) < 40 and max(metrics) in collapsed
    assert all(metrics[step]["urlvr/reward_accuracy"] >= 0.01 for step in metrics if step < max(metrics))
    assert model["tokens"] == pytest.approx(sum(32 * data["response_length/mean"] for data in metrics.values()))
    repeated_result = subprocess.run(command, capture_output=True, text=True)
    assert (
        repeated_result.returncode == 0 and "Starting" not in repeated_result.stdout and read_metrics(path) == metrics
    )
