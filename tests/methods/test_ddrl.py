import random

import pytest
from methods.group_builders import box_answers, build_group, parse_answers, sample_answers, score_step
from methods.voting_references import select_ddrl_rollouts

from verl_urlvr import score
from verl_urlvr.methods.ddrl import select_trained_rollouts
from verl_urlvr.rewards.method import Method


def compute_advantages(pool, size):
    group = select_trained_rollouts(build_group(pool, size), size)
    assert sorted(voter.index for voter in group.voters) == list(range(len(pool)))
    advantages = score_step(Method("balanced_vote"), [group]).advantages["0"]
    return [(rollout.index, value) for rollout, value in zip(group.rollouts, advantages, strict=True)]


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ("aaaaabbc", {0: 1, 1: 1, 6: -1, 7: -1}),
        ("aaaaaaaa", {0: 1, 1: 1, 6: 1, 7: 1}),
        ("--a-----", {2: 1, 5: -1, 6: -1, 7: -1}),
        ("--------", {4: -1, 5: -1, 6: -1, 7: -1}),
        ("aba", {0: 1, 1: -1, 2: 1}),
    ],
)
def test_worked_examples(pool, expected):
    assert compute_advantages(parse_answers(pool), 4) == list(expected.items())


def test_selection_equals_reference():
    rng = random.Random(0)
    for _ in range(200):
        pool, size = sample_answers(rng, rng.randint(2, 14)), rng.randint(2, 9)
        assert compute_advantages(pool, size) == list(select_ddrl_rollouts(pool, size).items())


def test_offline_score_is_advantage_of_every_response():
    assert score("ddrl", [*box_answers(3, 4, 4.0), ""]) == [-1, 1, 1, -1]
