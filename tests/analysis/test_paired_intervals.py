"""The coverage of paired intervals, in simulations whose true difference is known."""

import numpy as np
import pytest

from verl_urlvr.analysis import paired_intervals
from verl_urlvr.analysis.paired_intervals import compute_paired_interval

TRIAL_COUNT = 400


def simulate_differences(rng, seed_count, problem_count, sample_count, seed_deviation):
    """Return measured differences by seed and problem. Their expectation is 0.05."""
    initial = rng.uniform(0.3, 0.6, problem_count)
    problem_effects = rng.uniform(-0.1, 0.2, problem_count)
    seed_effects = rng.normal(0, seed_deviation, (seed_count, 1)).clip(-0.2, 0.2)
    before = rng.binomial(sample_count, np.broadcast_to(initial, (seed_count, problem_count)))
    return (rng.binomial(sample_count, initial + problem_effects + seed_effects) - before) / sample_count


def measure_coverage(simulate, true_difference):
    """Return the share of intervals that contain `true_difference`, and their median width."""
    rng, intervals = np.random.default_rng(1), []
    for _ in range(TRIAL_COUNT):
        differences = simulate(rng)
        intervals.append(compute_paired_interval(differences.mean(1), [differences.mean(0)]))
    coverage = np.mean([interval.low <= true_difference <= interval.high for interval in intervals])
    return coverage, np.median([interval.high - interval.low for interval in intervals])


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(paired_intervals, "_RESAMPLE_COUNT", 400)


@pytest.mark.parametrize(
    ("seed_count", "problem_count", "sample_count", "seed_deviation", "max_width"),
    [(1, 10, 1, 0, 1), (1, 200, 8, 0, 0.09), (2, 200, 8, 0.06, 1), (3, 30, 8, 0, 0.3), (3, 500, 8, 0.06, 0.3)],
)
def test_interval_covers_true_difference(seed_count, problem_count, sample_count, seed_deviation, max_width):
    sizes = seed_count, problem_count, sample_count, seed_deviation
    coverage, width = measure_coverage(lambda rng: simulate_differences(rng, *sizes), 0.05)
    # 95%, less two standard errors of the simulation.
    assert coverage >= 0.928 and width < max_width


def test_interval_covers_rare_changes_that_a_small_set_can_miss():
    coverage, _ = measure_coverage(lambda rng: (rng.random((1, 30)) < 0.04).astype(float), 0.04)
    assert coverage >= 0.928


def test_sources_have_equal_weight():
    interval = compute_paired_interval([0.25], [np.full(5000, 0.5), np.zeros(500)])
    assert 0.24 < interval.low < 0.25 < interval.high < 0.26


@pytest.mark.parametrize(
    ("seed_differences", "problem_count", "scope"),
    [
        ([0.1], 0, None),
        ([0.1], 9, None),
        ([0.1, 0.1], 0, None),
        ([0.1, 0.1], 10, "problems"),
        ([0.0, 0.2], 9, "seeds"),
        ([0.0, 0.2], 10, "seeds and problems"),
    ],
)
def test_interval_claims_only_what_the_data_supports(seed_differences, problem_count, scope):
    interval = compute_paired_interval(seed_differences, [np.full(problem_count, 0.1)])
    assert (interval and interval.scope) == scope
