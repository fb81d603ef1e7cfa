"""Estimators for one problem's samples, and confidence intervals over problems."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from verl_urlvr.errors import ConfigError

RESAMPLE_COUNT, CONFIDENCE_LEVEL = 1000, 0.95


def estimate_pass_at_k(n: int, correct_count: int, k: int) -> float:
    """Estimate without bias, from `n` samples, the probability that one of `k` new samples is correct.

    Raises:
        ConfigError: `k` is not from 1 to `n`, or `correct_count` is not from 0 to `n`.

    Examples:
        >>> estimate_pass_at_k(4, 1, 2)
        0.5
    """
    if not (1 <= k <= n and 0 <= correct_count <= n):
        raise ConfigError(f"pass@{k} is undefined for {correct_count} correct of {n} samples. Use a k from 1 to {n}.")
    return 1 - math.comb(n - correct_count, k) / math.comb(n, k)


def estimate_majority_at_k(keys: Sequence[Hashable | None], correct: Sequence[bool], ks: Sequence[int]) -> list[float]:
    """Estimate without bias, for each k, the probability that the majority of k new samples is correct.

    The estimate is the mean over the n cyclic windows of k samples. Tied answers count equally, and a key of None has
    no vote.

    Raises:
        ConfigError: A k is not from 1 to `len(keys)`.

    Examples:
        >>> estimate_majority_at_k(["7", "7", "5", None], [True, True, False, False], [1, 4])
        [0.5, 1.0]
    """
    n = len(keys)
    for k in ks:
        if not 1 <= k <= n:
            raise ConfigError(f"maj@{k} cannot be estimated from {n} samples. Use a k from 1 to {n}.")
    codes = {key: code for code, key in enumerate(dict.fromkeys(key for key in keys if key is not None))}
    votes = np.array([codes.get(key, -1) for key in keys])[:, None] == np.arange(len(codes))
    answer_accuracy = np.asarray(correct, float) @ votes / votes.sum(0)
    if not answer_accuracy.any():
        return [0.0] * len(ks)
    totals = np.concatenate([np.zeros_like(votes[:1]), votes, votes]).cumsum(0)
    estimates = []
    for k in ks:
        counts = totals[k : k + n] - totals[:n]
        winners = (counts == counts.max(1, keepdims=True)) & (counts > 0)
        estimates.append(float((winners @ answer_accuracy / np.maximum(winners.sum(1), 1)).mean()))
    return estimates


def compute_auroc(scores: Sequence[float] | np.ndarray, correct: Sequence[bool] | np.ndarray) -> float:
    """Return the probability that a correct item scores above an incorrect one. A tie counts as one half.

    The result is NaN if either class is empty or a score is NaN.

    Examples:
        >>> compute_auroc([0.9, 0.5, 0.5], [True, True, False])
        0.75
    """
    values, mask = np.asarray(scores, float), np.asarray(correct, bool)
    if mask.all() or not mask.any() or np.isnan(values).any():
        return math.nan
    negatives = np.sort(values[~mask])
    rank_sums = np.searchsorted(negatives, values[mask], "left") + np.searchsorted(negatives, values[mask], "right")
    return float(rank_sums.mean() / (2 * len(negatives)))


def compute_bootstrap_intervals(statistic: Callable[[np.ndarray], np.ndarray], problem_count: int) -> np.ndarray:
    """Return the lower and the upper bounds of percentile intervals, as two rows.

    Whole problems are resampled, since one problem's samples are strongly correlated.

    Args:
        statistic: Maps problem indices to a vector of values. A NaN excludes that resample for that value.
    """
    rng, quantiles = np.random.default_rng(0), [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
    resamples = np.array([statistic(rng.integers(problem_count, size=problem_count)) for _ in range(RESAMPLE_COUNT)])
    bounds = np.full((2, resamples.shape[1]), math.nan)
    is_defined = ~np.isnan(resamples).all(0) & (problem_count > 1)
    if is_defined.any():
        bounds[:, is_defined] = np.nanquantile(resamples[:, is_defined], quantiles, axis=0)
    return bounds
