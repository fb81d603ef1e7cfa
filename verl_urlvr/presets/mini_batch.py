"""Adapt a preset's mini-batch size to the data and the hardware."""

import math


def fit_mini_batch_size(requested_size: int, batch_size: int, rollout_count: int, rank_count: int) -> int:
    """Round `requested_size` up until its rollouts divide evenly among the ranks, and cap it at `batch_size`.

    Sizes count prompts, each of which has `rollout_count` rollouts.
    """
    multiple = rank_count // math.gcd(rank_count, rollout_count)
    return min(batch_size, multiple * math.ceil(requested_size / multiple))
