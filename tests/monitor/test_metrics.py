import math

import pytest
from scipy import stats

from verl_urlvr.monitor.collapse import find_collapse_cause, find_collapse_step
from verl_urlvr.monitor.metrics import compute_step_metrics
from verl_urlvr.rewards import Context, Group, Result, Rollout
from verl_urlvr.rewards.method import Method


def compute_metrics(*problems, scores=None):
    """Each problem is its answers, a letter each with "-" for none, and "a" is correct."""
    groups = []
    for index, letters in enumerate(problems):
        keys = [None if letter == "-" else letter for letter in letters]
        rollouts = [Rollout(index=i, text="", answer=k, key=k, token_ids=[0] * (i + 1)) for i, k in enumerate(keys)]
        groups.append(Group(id=str(index), question=str(index), rollouts=rollouts))
    result = Result(scores) if scores else Method("majority_vote").score_groups(groups, {}, Context())
    correctness = {group.id: [rollout.key == "a" for rollout in group.rollouts] for group in groups}
    return {f"urlvr/{name}": value for name, value in compute_step_metrics(groups, result, correctness).items()}


def test_step_metrics_match_worked_example():
    expected = {
        "majority_ratio": (3 + 2 + 4 + 0) / 16,
        "diversity_within": (2 + 2 + 1 + 0) / 16,
        "diversity_across": 2 / 3,
        "same_answer_rate": 1 / 3,
        "answer_entropy": (stats.entropy([3, 1]) + stats.entropy([2, 1])) / 4,
        "no_signal_rate": 2 / 4,
        "no_answer_rate": 5 / 16,
        "length": 2.5,
        "total_response_tokens": 40,
        "label_accuracy": 1 / 4,
        "reward_accuracy": (4 + 1 + 0 + 4) / 16,
        "answered_reward_accuracy": 1 / 3,
        "ground_truth_reward": 4 / 16,
        "pass_at_n": 2 / 4,
    }
    metrics = compute_metrics("aaab", "bba-", "bbbb", "----")
    assert {name: metrics[f"urlvr/{name}"] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1, 1e-200])
def test_continuous_reward_correlates_with_correctness(scale):
    scores = [[0.9, 0.2, 0.4], [0.3, 0.8, 0.1]]
    metrics = compute_metrics("abb", "abc", scores=[[scale * score for score in group] for group in scores])
    expected = stats.pointbiserialr([1, 0, 0, 1, 0, 0], scores[0] + scores[1])[0]
    assert math.isclose(metrics["urlvr/reward_correlation"], expected)
    assert metrics["urlvr/top_reward_accuracy"] == 0.5


@pytest.mark.parametrize(
    ("problems", "cause"),
    [
        (["bbbb", "cccc"], "wrong majorities"),
        (["----", "----"], "no answers"),
        (["bbbb", "----"], "no answers"),
        (["b---", "-c--"], "no answers"),
        (["a---", "----"], None),
        (["bbbb", "bbbc"], None),
    ],
)
def test_collapse_cause(problems, cause):
    assert find_collapse_cause(compute_metrics(*problems)) == cause


def test_collapse_step_is_first_below_one_percent():
    steps = {step: {"urlvr/reward_accuracy": value} for step, value in [(4, 0.0), (1, 0.01), (2, 0.009), (3, 0.5)]}
    assert find_collapse_step({0: {"val-core/x": 0.0}, **steps}) == 2
    assert find_collapse_step({1: steps[1], 2: {"urlvr/no_answer_rate": 1.0}}) is None


@pytest.mark.parametrize(("scores", "expected"), [([[1.0], [-0.5]], 0), ([[1.0], [1.0]], 1)])
def test_single_rollouts_have_signal_unless_batch_is_constant(scores, expected):
    groups = [Group(id=name, rollouts=[Rollout(index=0, text="")]) for name in "ab"]
    assert compute_step_metrics(groups, Result(scores), {})["no_signal_rate"] == expected
