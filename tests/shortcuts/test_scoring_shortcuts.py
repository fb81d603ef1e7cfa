"""The estimate of `actor/entropy` from sampled rows, and the rows that the trainer does not write."""

import random

import numpy as np
import pytest
import torch
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage

from verl_urlvr.plugin.trainer.callbacks.row_skipping import sample_row_weights


@pytest.mark.parametrize(("row_count", "expected_count"), [(0, 0), (5, 5), (21, 8), (100, 13)])
def test_every_row_has_an_expected_weight_of_one(row_count, expected_count):
    rng = random.Random(0)
    lengths = {row: rng.randint(1, 50) for row in range(row_count)}
    weights = np.array([list(sample_row_weights(lengths, rng).values()) for _ in range(4000)])
    assert set(np.count_nonzero(weights, axis=1)) == {expected_count} and set(weights.sum(1)) == {row_count}
    assert weights.mean(0) == pytest.approx(np.ones(row_count), abs=0.16)  # Four standard errors at a weight of 8.


@pytest.mark.parametrize("score", [0.0, 1.0])
def test_verl_gives_equal_binary_rewards_exactly_zero(score):
    index = np.repeat(np.arange(2, 130), np.arange(2, 130))
    rewards = torch.full((len(index), 1), score)
    advantages, _ = compute_grpo_outcome_advantage(rewards, torch.ones_like(rewards), index)
    assert not advantages.any()
