"""A sweep through verl: its runs, their token counts and per-problem results, its report, and its repetition."""

import json
import os
import shlex
import subprocess
import sys
from collections import Counter

import harness
import pytest

from verl_urlvr.monitor.metrics_file import get_validation_accuracy, read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]

# Logs the length of every sampled training response, including those that verl discards.
REWARD_FILE = """
from pathlib import Path
from verl_urlvr import Result, batch_reward

@batch_reward("logged_length", scope="rollout")
def score_length(groups, options, context):
    (group,) = groups
    with Path(__file__).with_name("lengths.txt").open("a") as file:
        file.writelines(f"{context.step} {len(rollout.token_ids)}\\n" for rollout in group.rollouts)
    return Result([[float(rollout.answer == "a") for rollout in group.rollouts]], metrics={"my_metric": 0.25})
"""


def test_sweep_trains_each_arm_once_and_counts_every_token(tiny_model, tmp_path):
    (tmp_path / "reward.py").write_text(REWARD_FILE)
    data = harness.write_questions(tmp_path / "data.jsonl", 12, answer=lambda index: "abcd"[index % 4])
    arms = {
        "votes": ["--method", "majority_vote", "++urlvr.votes=8"],
        "filtered": ["--method", "logged_length", "++urlvr.file=reward.py", "algorithm.filter_groups.enable=true"],
    }
    command = [sys.executable, "-m", "verl_urlvr.cli", "sweep", "--out", "out", "--model", tiny_model, "--steps", "2"]
    command += ["--template", "none"]
    command += ["--data", data, "--val", data, *harness.get_platform_flags([]), *harness.SMALL_RUN_OVERRIDES]
    command += ["actor_rollout_ref.rollout.n=3", "actor_rollout_ref.rollout.val_kwargs.n=4", "++urlvr.guard.action=off"]
    for name, words in arms.items():
        (tmp_path / name).mkdir()
        command += ["--arm", shlex.join([name, *words, *harness.get_spy_overrides(tmp_path / name)])]

    def run_sweep():
        environment = os.environ | harness.ENVIRONMENT
        process = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    assert "2 of 2 runs are done" in run_sweep()
    votes, filtered = (read_metrics(tmp_path / "out" / name / "seed-0" / "metrics.jsonl") for name in arms)
    sampled = Counter()
    for line in (tmp_path / "lengths.txt").read_text().splitlines():
        step, length = map(int, line.split())
        sampled[step] += length
    assert any(filtered[step].get("training/filter_groups/evicted_samples") for step in (1, 2))
    for step in (1, 2):
        assert filtered[step]["urlvr/total_sampled_tokens"] == sampled[step]
        groups = harness.read_recorded_rows(tmp_path / "votes", step=step).values()
        trained_count = sum(len(row["responses"]) for rows in groups for row in rows)
        assert votes[step]["urlvr/total_sampled_tokens"] == votes[step]["urlvr/total_response_tokens"] > trained_count

    reference, rows = harness.Reference(tiny_model), harness.read_recorded_rows(tmp_path / "votes", "sampled_val")
    expected = []
    for group in list(rows.values())[:12]:
        label = "abcd"[int(reference.decode_text(group[0]["prompts"]).split(", ")[1].split(".")[0]) % 4]
        expected.append(sum(reference.extract_answer(row) == label for row in group) / 4)
    first, last, other = (
        json.loads((tmp_path / f"out/{name}/seed-0/validation_results/step-{step}.json").read_text())["data"]
        for name, step in (("votes", 0), ("votes", 2), ("filtered", 2))
    )
    assert sorted(first.values()) == sorted(expected) and first.keys() == last.keys() == other.keys()
    assert sum(last.values()) / 12 == pytest.approx(get_validation_accuracy(votes[2]))

    assert "filtered" in (tmp_path / "out/report.html").read_text()
    output = run_sweep()
    assert "2 of 2 runs have already finished" in output and "[votes/seed-0]" not in output
