"""State, group weights, token advantages and the choice of prompts, from a user's file."""

from collections import Counter, defaultdict
from pathlib import Path

import harness
import numpy as np
import psutil
import pytest
from methods.reference_implementations import compute_grpo_advantages
from running_command import start_command

from verl_urlvr.monitor.run_directory import RunDirectory

pytestmark = [pytest.mark.training, pytest.mark.extended]

STEPS = 12


def test_state_survives_kill_and_group_weights_scale_advantages(tiny_model, tmp_path):
    reward_file, run = Path(__file__).with_name("stateful_reward.py"), RunDirectory(tmp_path / "run")
    assert len(reward_file.read_text().splitlines()) < 25
    arguments = [
        *("--method", "history_vote", f"++urlvr.file={reward_file}", "--model", tiny_model, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", 4), "--steps", STEPS),
        *("actor_rollout_ref.rollout.n=4", "actor_rollout_ref.actor.optim.lr=1e-5", "trainer.save_freq=3"),
        "++urlvr.guard.action=off",
    ]
    with start_command(harness.build_train_command(tmp_path, *arguments)) as running:
        running.wait_for_step(run.metrics, 4)
        processes = running.list_descendants()
    psutil.wait_procs(processes, timeout=30)
    saved_step = run.get_saved_step()
    assert 3 <= saved_step < STEPS
    steps = [harness.read_recorded_rows(tmp_path, step=step) for step in range(1, saved_step + 1)]
    (tmp_path / "trained.jsonl").unlink()
    assert f"Resuming from step {saved_step}" in harness.run_training(tmp_path, *arguments)[0]
    steps += [harness.read_recorded_rows(tmp_path, step=step) for step in range(saved_step + 1, STEPS + 1)]

    reference, history, overruled_count = harness.Reference(tiny_model), defaultdict(Counter), 0
    for step, groups in enumerate(steps, 1):
        assert len(groups) == 4
        for rows in groups.values():
            answers, votes = list(map(reference.extract_answer, rows)), history[tuple(rows[0]["prompts"])]
            votes.update(filter(None, answers))
            majority, count = votes.most_common(1)[0] if votes else ("", 0)
            rewards = [float(answer == majority) for answer in answers]
            assert [harness.get_reward(row) for row in rows] == rewards
            expected = compute_grpo_advantages(rewards) * count / max(1, votes.total())
            assert [row["advantages"][0] for row in rows] == pytest.approx(expected, abs=1e-4)
            overruled_count += step > saved_step and majority != reference.find_majority(rows)
    assert overruled_count


def test_collect_fn_chooses_rows_and_token_advantages_reach_actor(tiny_model, tmp_path):
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "token_credit", f"++urlvr.file={Path(__file__).with_name('token_credit_reward.py')}"),
        *("--model", tiny_model, "--template", "none", "--steps", 2, "actor_rollout_ref.rollout.n=2"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", 8, answer=lambda index: "a")),
    )
    reference = harness.Reference(tiny_model)
    for step in (1, 2):
        groups = harness.read_recorded_rows(tmp_path, step=step).values()
        prompts = [reference.decode_text(rows[0]["prompts"]) for rows in groups]
        assert sorted(prompt.split(", ")[1][0] for prompt in prompts) == list("0246")
        for first, second in groups:
            assert (first["index"], second["index"]) == (3, 4)
            assert first["advantages"] == pytest.approx(np.arange(len(first["responses"])) / 5)
            assert second["advantages"] == [-1] * len(second["responses"])
        accuracy = np.mean([reference.extract_answer(row) == "a" for rows in groups for row in rows])
        assert metrics[step]["urlvr/ground_truth_reward"] == pytest.approx(accuracy)
        assert metrics[step]["actor/grad_norm"] > 0
