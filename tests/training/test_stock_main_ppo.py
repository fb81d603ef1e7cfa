"""verl's own command line, with one line changed."""

import harness
import numpy as np
import pandas as pd
import pytest

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = pytest.mark.training

N, VOTES = 4, 8
SURVIVORS = [1, 3, VOTES, VOTES, VOTES, VOTES]


def write_data(path, labels, survivors):
    rows = [
        {
            "data_source": "a source that verl has never heard of",
            "prompt": [{"role": "user", "content": f"Problem {i}" if i < 6 else "Too long. " * 20}],
            "reward_model": {"ground_truth": label},
            "extra_info": {"index": i, "survivors": count},
        }
        for i, (label, count) in enumerate(zip(labels, survivors, strict=True))
    ]
    pd.DataFrame(rows).to_parquet(path)
    return path


def test_majority_vote_with_legacy_key_extra_votes_and_failing_rollouts(tiny_model, tmp_path):
    labels = ["a", "b", "c", "d", None, "a"]
    (tmp_path / "agents.yaml").write_text("- {name: failing, _target_: spy.FailingAgentLoop}")
    status, log = harness.run_main_ppo(
        tmp_path,
        "reward_model.reward_manager=majority_vote",
        f"++urlvr.votes={VOTES}",
        f"++urlvr.out={tmp_path}",
        *harness.SMALL_RUN_OVERRIDES,
        *harness.get_spy_overrides(tmp_path),
        f"actor_rollout_ref.model.path={tiny_model}",
        f"data.train_files={write_data(tmp_path / 'train.parquet', [*labels, 'a'], [*SURVIVORS, VOTES])}",
        f"data.val_files={write_data(tmp_path / 'val.parquet', labels, [VOTES] * 6)}",
        "data.train_batch_size=6",
        "algorithm.adv_estimator=grpo",
        f"actor_rollout_ref.rollout.n={N}",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path={tmp_path / 'agents.yaml'}",
        "actor_rollout_ref.rollout.agent.default_agent_loop=failing",
        "actor_rollout_ref.rollout.val_kwargs.temperature=1",
        "actor_rollout_ref.rollout.val_kwargs.n=4",
        "actor_rollout_ref.actor.ppo_mini_batch_size=3",
        "actor_rollout_ref.actor.use_dynamic_bsz=true",
        "trainer.logger=[file]",
        "trainer.total_epochs=3",
        "trainer.total_training_steps=100",
        "trainer.save_freq=100",
        f"trainer.default_local_dir={tmp_path / 'checkpoints'}",
        env={"VERL_FILE_LOGGER_PATH": str(tmp_path / "verl.jsonl")},
    )
    assert status == 0, log[-6000:]
    reference = harness.Reference(tiny_model)
    sampled, metrics = harness.read_recorded_rows(tmp_path, "sampled_train"), read_metrics(tmp_path / "verl.jsonl")
    assert sorted(metrics) == [0, 1, 2, 3]
    assert (tmp_path / "checkpoints" / "global_step_3" / "actor").is_dir(), "total_epochs ended it with no checkpoint"

    def get_label(rows):
        return labels[int(reference.decode_text(rows[0]["prompts"]).split()[2])]

    signal = changed_majority_count = 0
    for step in (1, 2, 3):
        trained, logged = harness.read_recorded_rows(tmp_path, step=step), metrics[step]
        assert sorted(map(len, trained.values())) == [3, N, N, N, N], "the lone rollout and the long prompt are out"
        label_correctness, agreeing, true_rewards = [], [], []
        for uid, rows in trained.items():
            assert [row["index"] for row in rows] == list(range(len(rows)))
            majority = reference.find_majority(sampled[uid])
            changed_majority_count += majority != reference.find_majority(rows)
            expected = np.array(
                [majority is not None and reference.extract_answer(row) == majority for row in rows], float
            )
            assert [harness.get_reward(row) for row in rows] == expected.tolist()
            advantages = (expected - expected.mean()) / (expected.std(ddof=1) + 1e-6)
            for row, advantage in zip(rows, advantages, strict=True):
                assert row["advantages"] == pytest.approx([advantage] * len(row["responses"]), abs=1e-5)
            signal += expected.any()
            if label := get_label(rows):
                correct = np.array([reference.extract_answer(row) == label for row in rows])
                label_correctness.append(majority == label)
                agreeing.append((expected == correct).mean())
                true_rewards.append(correct.mean())
        assert logged["urlvr/label_accuracy"] == pytest.approx(np.mean(label_correctness))
        assert logged["urlvr/reward_accuracy"] == pytest.approx(np.mean(agreeing))
        assert logged["urlvr/ground_truth_reward"] == pytest.approx(np.mean(true_rewards))
        assert [logged[f"urlvr/{name}"] for name in ("groups_of_one", "short_groups", "padding_rows")] == [1, 1, 5]
    assert signal and changed_majority_count

    labelled = [rows for rows in harness.read_recorded_rows(tmp_path, "sampled_val").values() if get_label(rows)]
    accuracy = np.mean([[reference.extract_answer(row) == get_label(rows) for row in rows] for rows in labelled])
    assert metrics[0]["val-core/a source that verl has never heard of/acc/mean@4"] == pytest.approx(accuracy)
    assert metrics[0]["urlvr/unlabelled_validation_problems"] == 1
    assert harness.Reference(tmp_path / "model").has_other_weights(reference)


@pytest.mark.extended
def test_node_without_plugin_is_rejected_before_training(tiny_model, tmp_path):
    status, log = harness.run_main_ppo(
        tmp_path,
        "+urlvr=ttrl",
        "actor_rollout_ref.rollout.n=16",
        f"actor_rollout_ref.model.path={tiny_model}",
        "actor_rollout_ref.actor.use_dynamic_bsz=true",
        "+ray_kwargs.ray_init.runtime_env.env_vars.VERL_USE_EXTERNAL_PLUGINS=none",
    )
    assert status != 0
    assert "VERL_USE_EXTERNAL_PLUGINS=none disables the plugin" in log
    assert "TaskRunnerV1 pid" not in log
    assert "algorithm.adv_estimator: grpo (was gae)" in log, "the run prints what its preset changed"
    assert "rollout.n: 32" not in log, "the command line beats the preset"


@pytest.mark.extended
def test_response_with_tool_output_ends_run(tiny_model, tmp_path):
    (tmp_path / "agents.yaml").write_text("- {name: with_tool, _target_: spy.ToolAgentLoop}")
    with pytest.raises(AssertionError, match="holds a tool's output"):
        harness.run_training(
            tmp_path,
            *("--method", "majority_vote", "--model", tiny_model, "--steps", 1),
            *("--data", harness.write_questions(tmp_path / "problems.jsonl", 2), "--template", "none"),
            f"actor_rollout_ref.rollout.agent.agent_loop_config_path={tmp_path / 'agents.yaml'}",
            "actor_rollout_ref.rollout.agent.default_agent_loop=with_tool",
        )
