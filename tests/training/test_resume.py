"""A run that is killed, and the same command again."""

import json
import os
import subprocess
import time

import harness
import numpy as np
import psutil
import pytest

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]

STEPS = 12


def test_reinforce_plus_plus_resumes_after_kill_with_metrics(tiny_model, tmp_path):
    data = harness.write_questions(tmp_path / "problems.jsonl", 3, answer=lambda i: "abc"[i])
    arguments = [
        *("--method", "majority_vote", "--model", tiny_model, "--data", data, "--val", data),
        *("--steps", STEPS, "--template", "none"),
        "algorithm.adv_estimator=reinforce_plus_plus",
        "algorithm.filter_groups.enable=true",
        "actor_rollout_ref.rollout.n=3",
        "data.max_response_length=12",  # Short, so that many groups have no answer at all.
        "actor_rollout_ref.actor.optim.lr=1e-5",
    ]
    command, path = harness.build_train_command(tmp_path, *arguments), tmp_path / "run" / "metrics.jsonl"
    with subprocess.Popen(command, env=os.environ | harness.ENVIRONMENT) as first:
        try:
            while 3 not in read_metrics(path):
                assert first.poll() is None
                time.sleep(0.05)
            started = psutil.Process(first.pid).children(recursive=True)
        finally:
            first.kill()
    alive = psutil.wait_procs(started, timeout=30)[1]
    assert len(started) > 5
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    before = read_metrics(path)
    assert max(before) < STEPS

    (tmp_path / "trained.jsonl").unlink()
    printed, after = harness.run_training(tmp_path, *arguments)
    assert "Resuming from step" in printed
    assert [json.loads(line)["step"] for line in path.read_text().splitlines()] == list(range(STEPS + 1))
    for step in (0, 1, 2):
        assert after[step].items() >= before[step].items()
    assert harness.read_recorded_rows(tmp_path, step=2) == {}
    assert "val-core/problems/acc/mean@1" in after[STEPS]

    reference = harness.Reference(tiny_model)
    for rows in harness.read_recorded_rows(tmp_path).values():
        expected = [float(reference.extract_answer(row) == reference.find_majority(rows)) for row in rows]
        assert [harness.get_reward(row) for row in rows] == expected
        assert np.ptp(expected) == 1, "filter_groups let a group with no signal through"
    assert any(data.get("training/filter_groups/evicted_samples") for data in after.values())
    assert harness.Reference(tmp_path / "run" / "model").has_other_weights(reference)
    assert sorted(path.parent.name for path in tmp_path.glob("run/checkpoints/*/actor")) == [
        f"global_step_{step}" for step in (STEPS - 2, STEPS)
    ]
    assert "has already run" in harness.run_training(tmp_path, *arguments)[0]


def test_equal_rewards_give_exactly_zero_advantage(tiny_model, tmp_path):
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "mixture", "--model", tiny_model, "--steps", 1, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", 4)),
        "++urlvr.weights.format=0.3",
        "++urlvr.answer_pattern='\\A[^a-z]*([a-z])'",
        "algorithm.use_kl_in_reward=true",
        "trainer.v1.trainer_mode=colocate_async",
    )
    zero_variance_groups = [
        rows
        for rows in harness.read_recorded_rows(tmp_path).values()
        if len({harness.get_reward(row) for row in rows}) == 1
    ]
    assert zero_variance_groups
    assert harness.get_reward(zero_variance_groups[0][0]) == pytest.approx(0.3)
    assert {value for rows in zero_variance_groups for row in rows for value in row["advantages"]} == {0}
    assert metrics[1]["urlvr/no_signal_rate"] == len(zero_variance_groups) / 4
