import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

from verl_urlvr.analysis import theory
from verl_urlvr.errors import ConfigError

fast_settings = settings(max_examples=40, derandomize=True, deadline=None)


def test_majority_mass_matches_study_values():
    assert theory.majority_mass(0.3, 1, 4) == pytest.approx([0.3, 0.5381, 0.7600, 0.8959, 0.9590], abs=5e-5)


def test_closed_form_matches_numerical_optimum():
    reference, rewards, beta = np.array([0.5, 0.3, 0.2]), np.array([0.0, 1.0, -0.4]), 0.7

    def compute_loss(logits):
        policy = special.softmax(logits)
        return beta * (policy * np.log(policy / reference)).sum() - policy @ rewards

    optimum = special.softmax(optimize.minimize(compute_loss, np.zeros(3), tol=1e-10).x)
    assert theory.optimal_policy(reference, rewards, beta) == pytest.approx(optimum, abs=1e-5)


@fast_settings
@given(st.floats(0, 1), st.floats(0.05, 50))
def test_majority_mass_follows_recurrence(p0, beta):
    mass, expected, gain = theory.majority_mass(p0, beta, 5), [p0], math.exp(1 / beta)
    for _ in range(5):
        expected.append(expected[-1] * gain / (expected[-1] * gain + (1 - expected[-1])))
    assert mass == pytest.approx(expected, abs=1e-9)


def test_error_shrinks_at_geometric_rate():
    *_, before, after = theory.majority_mass(0.3, 2, 25)
    assert (1 - after) / (1 - before) == pytest.approx(theory.rate(2), rel=1e-4) == math.exp(-0.5)


def test_extremes_do_not_overflow():
    assert theory.majority_mass(0.3, 1e-9, 2) == [0.3, 1, 1]
    assert theory.majority_mass(0, 1e-9, 1) == [0, 0]
    assert theory.optimal_policy([0, 0.5, 0.5], [9, 1, 0], 1e-9).tolist() == [0, 1, 0]


@fast_settings
@given(st.lists(st.integers(1, 20), min_size=2, max_size=6))
def test_exact_votes_converge_to_initial_majority(counts):
    history, first = theory.simulate(counts, 1, 30), counts.index(max(counts))
    assert history[:, first] == pytest.approx(theory.majority_mass(max(counts) / sum(counts), 1, 30))
    assert history[-1, first] > 0.999


def test_sampled_votes_can_select_second_answer():
    # One update with three votes: the first answer wins with probability 0.6³ + 3 · 0.6² · 0.4 = 0.648.
    wins = [theory.simulate([0.6, 0.4], 1, 1, rollouts=3, seed=seed)[1, 0] > 0.6 for seed in range(1000)]
    assert np.mean(wins) == pytest.approx(0.648, abs=0.04)


def test_tie_breaking_is_unbiased():
    wins = [theory.simulate([0.5, 0.5], 1, 1, rollouts=2, seed=seed)[1, 0] > 0.5 for seed in range(600)]
    assert np.mean(wins) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.majority_mass(1.2, 1, 3), "p0"),
        (lambda: theory.majority_mass(0.5, 0, 3), "beta"),
        (lambda: theory.majority_mass(0.5, 1, -1), "steps"),
        (lambda: theory.optimal_policy([0.5, 0.5], [1], 1), "rewards"),
        (lambda: theory.simulate([0, 0], 1, 1), "not a policy"),
        (lambda: theory.simulate([1, 2], 1, 1, rollouts=0), "rollouts"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
