"""Confidence intervals for a mean difference in accuracy that is paired by seed and by problem.

Resampling two or three seeds cannot reproduce their variance, so only problems are bootstrapped. The seeds contribute
a Student interval, and the two margins are added in quadrature. Both contain the sampling noise, so the sum errs on the
wide side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from verl_urlvr.analysis.statistics import CONFIDENCE_LEVEL

# What an interval generalizes over. It holds the other fixed.
type Scope = Literal["seeds and problems", "seeds", "problems"]

MIN_PROBLEMS = 10

_RESAMPLE_COUNT = 4000
# Jeffreys' weight on a difference of -1 and of +1: a small set can miss the few problems whose answer flips.
_PRIOR_WEIGHT = 0.5
# Limits the distinct differences to about 2,000, and so the bootstrap's memory.
_DECIMALS = 3
_MIN_DEVIATION = 1e-9


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    scope: Scope


def compute_paired_interval(
    seed_differences: Sequence[float], problem_differences: Sequence[np.ndarray] = ()
) -> Interval | None:
    """Return an interval around the mean of `seed_differences`, or None if the data supports none.

    Args:
        seed_differences: For each seed, its difference in accuracy: the unweighted mean over the validation sources.
        problem_differences: For each source, each problem's difference, averaged over the seeds. Empty if unknown.
    """
    from scipy import special

    seed_count, mean = len(seed_differences), float(np.mean(seed_differences))
    has_problems = sum(map(len, problem_differences)) >= MIN_PROBLEMS
    deviation = float(np.std(seed_differences, ddof=1)) if seed_count > 1 else 0.0
    # Seeds that agree exactly, as they can on few problems, say nothing about their variance.
    has_seeds = deviation > _MIN_DEVIATION
    if not (has_seeds or has_problems):
        return None
    quantile = special.stdtrit(seed_count - 1, (1 + CONFIDENCE_LEVEL) / 2) if has_seeds else 0
    seed_margin = quantile * deviation / math.sqrt(seed_count)
    low, high = _bootstrap_problems(problem_differences) if has_problems else (mean, mean)
    return Interval(
        max(-1.0, mean - math.hypot(seed_margin, max(0, mean - low))),
        min(1.0, mean + math.hypot(seed_margin, max(0, high - mean))),
        "problems" if not has_seeds else "seeds and problems" if has_problems else "seeds",
    )


def _bootstrap_problems(problem_differences: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the percentile interval of a Bayesian bootstrap that reweights the problems within each source."""
    rng, means = np.random.default_rng(0), []
    for differences in problem_differences:
        values, counts = np.unique(np.round(differences, _DECIMALS), return_counts=True)
        weights = rng.dirichlet([*counts, _PRIOR_WEIGHT, _PRIOR_WEIGHT], _RESAMPLE_COUNT)
        means.append(weights @ [*values, -1, 1] + differences.mean() - np.average(values, weights=counts))
    low, high = np.quantile(np.mean(means, axis=0), [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2])
    return float(low), float(high)
