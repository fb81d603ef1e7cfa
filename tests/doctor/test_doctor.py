"""`urlvr doctor` through real verl, and its comparisons on records with one value falsified."""

import sys

import pytest
from running_command import run_command

from verl_urlvr.plugin.trainer.step_record import StepRecord
from verl_urlvr.runs.doctor.comparison import FLOAT32_TOLERANCES, compare_steps

pytestmark = pytest.mark.training

DOCTOR = [sys.executable, "-m", "verl_urlvr.cli", "doctor", "--cpu"]
# Loaded into every process of the run through urlvr.file.
BREAK_MAJORITY_VOTE = """
import dataclasses
from verl_urlvr import Result
from verl_urlvr.rewards import registry

def reward_first_answer(groups, options, context):
    return Result([[float(r.key == group.rollouts[0].key) for r in group.rollouts] for group in groups])

rewards = registry.get_rewards()
rewards["majority_vote"] = dataclasses.replace(rewards["majority_vote"], function=reward_first_answer)
"""


@pytest.fixture(scope="module")
def passing_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("doctor")
    return directory, *run_command([*DOCTOR, "--out", directory], HF_HUB_OFFLINE="1")


def test_working_installation_passes(passing_run):
    _, status, output = passing_run
    assert status == 0, output
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in output.splitlines() if line.startswith("| ")]
    results = dict(rows)
    assert {"verl", "vllm", "flash-attn", "GPUs"} <= results.keys()
    for name in ("Training", "Reward majority_vote", "Reward probability_disparity", "Weight sync", "Row skipping"):
        assert results[name] == "ok"


def shift_statistic(steps):
    for group in steps[0].groups:
        for rollout in group.rollouts:
            rollout.statistics["entropy"] = [value + 0.01 for value in rollout.statistics["entropy"]]
            rollout.rewards["token_entropy"] -= 0.01


def falsify_reward(steps):
    steps[1].groups[3].rollouts[2].rewards["probability"] = float("nan")


def misplace_trained_reward(steps):
    steps[2].groups[0].rollouts[0].trained_reward += 1


def withhold_weight_update(steps):
    steps[1].model_directory = steps[0].model_directory


def falsify_gradient(steps):
    steps[0].gradient_errors = [0.01]


@pytest.mark.parametrize(
    ("falsify", "expected_failure"),
    [
        (shift_statistic, "Statistic entropy"),
        (falsify_reward, "Reward probability"),
        (misplace_trained_reward, "Reward received by verl"),
        (withhold_weight_update, "Weight sync"),
        (falsify_gradient, "Row skipping"),
    ],
)
def test_each_comparison_can_fail(passing_run, falsify, expected_failure):
    steps = [StepRecord.model_validate_json(path.read_bytes()) for path in sorted(passing_run[0].glob("steps/*.json"))]
    falsify(steps)
    rows = compare_steps(steps, 0.8, FLOAT32_TOLERANCES, FLOAT32_TOLERANCES)
    assert expected_failure in [row.name for row in rows if row.status == "FAIL"]


@pytest.mark.extended
def test_broken_reward_fails(tmp_path):
    (path := tmp_path / "broken.py").write_text(BREAK_MAJORITY_VOTE)
    status, output = run_command([*DOCTOR, f"++urlvr.file={path}"])
    assert status == 1 and "Failed: Reward majority_vote, Reward received by verl, Advantages." in output
