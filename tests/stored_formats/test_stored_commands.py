"""The commands that wrote the archive with version 0.2.0, repeated with this version. See README.md."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("verl")

import torch

from verl_urlvr.data import DataOptions
from verl_urlvr.errors import ConfigError
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.plugin import launcher
from verl_urlvr.runs.eval_plan import EvalRequest
from verl_urlvr.runs.evaluation import run_evaluation

SHARED_OVERRIDES = [
    r"++urlvr.answer_pattern='\A[^a-d]*([a-d])'",
    "data.max_prompt_length=96",
    "data.max_response_length=24",
]
STORED_STEP, LAST_STEP, PROBLEM_COUNT = 2, 5, 20


def run_command(*arguments):
    command = [sys.executable, "-m", "verl_urlvr.cli", *map(str, arguments), "--cpu", "--template", "none"]
    result = subprocess.run([*command, *SHARED_OVERRIDES], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return " ".join(result.stdout.split())


def run_training(directory, step_count, *overrides):
    return run_command(
        *("train", "--method", "majority_vote", "--model", directory / "model", "--out", directory / "run"),
        *("--data", directory / "prepared.parquet", "--val", directory / "val.jsonl", "--steps", step_count),
        "actor_rollout_ref.actor.optim.lr=1e-3",
        "++urlvr.guard.anchors=16",
        f"trainer.rollout_data_dir={directory / 'rollouts'}",
        *overrides,
    )


def load_checkpoint(directory, step):
    """Return the weights, the optimizer's state dict and the guard's state."""
    checkpoint = directory / f"run/checkpoints/global_step_{step}"
    weights, optimizer = (
        torch.load(checkpoint / f"actor/{name}_world_size_1_rank_0.pt", weights_only=False)
        for name in ("model", "optim")
    )
    guard_state = json.loads((checkpoint / "urlvr_guard.json").read_text())
    return [weight.to_local() for weight in weights.values()], optimizer, guard_state


def test_finished_evaluation_is_not_sampled_again(stored_directory, monkeypatch):
    monkeypatch.setattr(launcher, "run", lambda *args, **kwargs: pytest.fail("The evaluation launched verl."))
    output_directory = stored_directory / "evaluation"
    rollouts = (output_directory / "rollouts.jsonl").read_bytes()
    expected_summary = json.loads((output_directory / "summary.json").read_text())
    request = EvalRequest(
        model=str(stored_directory / "model"),
        data=[str(stored_directory / "val.jsonl")],
        out=output_directory,
        samples=4,
        cpu=True,
        data_options=DataOptions(template="none"),
        overrides=SHARED_OVERRIDES,
    )
    summary = json.loads(run_evaluation(request).model_dump_json())
    (source,), (expected_source,) = summary.pop("sources"), expected_summary.pop("sources")
    assert source.pop("figures").items() >= expected_source.pop("figures").items()
    assert source.items() >= expected_source.items() and summary == expected_summary
    assert (output_directory / "rollouts.jsonl").read_bytes() == rollouts

    os.utime(stored_directory / "model/model.safetensors", (1, 1))
    with pytest.raises(ConfigError, match="the time of the model's weights"):
        run_evaluation(request)


def test_finished_run_is_not_trained_again(stored_directory):
    assert "has already run 2 steps" in run_training(stored_directory, STORED_STEP, "trainer.save_freq=2")


@pytest.mark.training
def test_run_resumes_from_stored_checkpoint(stored_directory):
    metrics_path = stored_directory / "run/metrics.jsonl"
    stored_metrics = read_metrics(metrics_path)
    stored_weights, stored_optimizer, stored_guard = load_checkpoint(stored_directory, STORED_STEP)

    output = run_training(stored_directory, LAST_STEP, "trainer.save_freq=1", "trainer.max_actor_ckpt_to_keep=3")
    assert "Resuming from step 2" in output

    metrics = read_metrics(metrics_path)
    assert [json.loads(line)["step"] for line in metrics_path.read_text().splitlines()] == list(range(LAST_STEP + 1))
    assert {step: metrics[step] for step in range(STORED_STEP + 1)} == stored_metrics
    validation_key = "val-core/urlvr-fixture/acc/mean@1"
    assert validation_key in stored_metrics[STORED_STEP] and validation_key in metrics[LAST_STEP]

    # Data position: the five steps are one epoch, so each problem occurs in exactly one of them.
    prompts = [
        prompt
        for step in range(1, LAST_STEP + 1)
        for prompt in {
            json.loads(line)["input"] for line in (stored_directory / f"rollouts/{step}.jsonl").read_text().splitlines()
        }
    ]
    assert len(prompts) == len(set(prompts)) == PROBLEM_COUNT

    # Weights and optimizer state: the next checkpoint is one AdamW step from the stored one.
    next_step = STORED_STEP + 1
    weights, optimizer, guard = load_checkpoint(stored_directory, next_step)
    (group,) = stored_optimizer["param_groups"]
    beta1, beta2 = group["betas"]
    for index, stored_weight, weight in zip(group["params"], stored_weights, weights, strict=True):
        before, after = stored_optimizer["state"][index], optimizer["state"][index]
        assert after["step"] == next_step
        mean, square = after["exp_avg"].to_local(), after["exp_avg_sq"].to_local()
        gradient = (mean - beta1 * before["exp_avg"].to_local()) / (1 - beta1)
        expected_square = beta2 * before["exp_avg_sq"].to_local() + (1 - beta2) * gradient**2
        torch.testing.assert_close(square, expected_square, rtol=1e-3, atol=1e-15)
        update = mean / (1 - beta1**next_step) / ((square / (1 - beta2**next_step)).sqrt() + group["eps"])
        expected_weight = stored_weight - group["lr"] * (update + group["weight_decay"] * stored_weight)
        torch.testing.assert_close(weight, expected_weight, rtol=0, atol=1e-6)

    assert stored_guard["anchors"] and guard["anchors"] == stored_guard["anchors"]
    assert guard["situation"] == stored_guard["situation"]
    assert guard["history"][:-1] == stored_guard["history"]
    assert "urlvr/anchor_agreement" in metrics[next_step]
