import pytest

from verl_urlvr.monitor.metrics import compute_step_metrics
from verl_urlvr.rewards import Context, Group, Rollout
from verl_urlvr.rewards.method import Method


def test_metrics_when_majority_is_incorrect():
    keys = ["3", "3", "3", "5", "8", None]
    labelled, unlabelled = (
        Group(id=name, rollouts=[Rollout(index=i, text="", answer=key, key=key) for i, key in enumerate(keys)])
        for name in ("labelled", "unlabelled")
    )
    groups = [unlabelled, labelled]
    result = Method("majority_vote").score_groups(groups, {}, Context())
    metrics = compute_step_metrics(groups, result, {"labelled": [key == "5" for key in keys]})
    names = ["label_accuracy", "reward_accuracy", "reward", "ground_truth_reward", "majority_ratio"]
    assert [metrics[name] for name in names] == pytest.approx([0, 2 / 6, 3 / 6, 1 / 6, 3 / 6])
