"""The paired comparison of models, and the evidence from revisited prompts, on simulated scores."""

import itertools
import math
import random
from collections import Counter

import pytest

from verl_urlvr.errors import RunError
from verl_urlvr.monitor.comparison import ModelComparison
from verl_urlvr.monitor.revisits import RevisitTracker, estimate_vote_agreement
from verl_urlvr.monitor.selection import select_model
from verl_urlvr.rewards import Group, Rollout


def build_comparison(accuracy_by_step, seed, round_size=256, **arguments):
    rng = random.Random(seed)

    def score_samples(step, indexes):
        return [float(rng.random() < accuracy_by_step[step]) for _ in indexes]

    return ModelComparison(score_samples, round_size, **arguments)


def count_selections(accuracy_by_step, round_size=256):
    comparisons = (build_comparison(accuracy_by_step, seed, round_size) for seed in range(100))
    return Counter(comparison.select_model(list(accuracy_by_step)) for comparison in comparisons)


@pytest.mark.parametrize("round_size", [64, 256])
def test_slightly_worse_models_rarely_replace_initial_model(round_size):
    assert count_selections({0: 0.5, 3: 0.47, 5: 0.47, 8: 0.47, 9: 0.2}, round_size)[0] >= 97


def test_equal_models_rarely_replace_initial_model():
    assert count_selections({0: 0.5, 3: 0.5, 5: 0.5})[0] >= 85


def test_gain_of_six_points_is_found():
    assert count_selections({0: 0.3, 4: 0.36, 9: 0.1})[4] >= 90


def test_best_of_several_improved_models_is_selected():
    assert count_selections({0: 0.4, 3: 0.66, 5: 0.72, 9: 0.5})[5] >= 95


def test_clear_result_needs_only_first_round():
    selection = select_model(build_comparison({0: 0.3, 14: 0.09}, seed=0), [0, 14], "anchor_agreement")
    assert selection.step == 0 and [entry.samples for entry in selection.scores] == [256, 256]
    assert "No model clearly beats the initial one" in selection.describe_choice()


def test_greedy_decoding_samples_each_prompt_once():
    comparison = build_comparison({0: 0.5, 1: 0.5}, seed=0, max_samples=30)
    comparison.select_model([0, 1])
    assert comparison.count_samples(0) == comparison.count_samples(1) == 30


def test_pairing_resolves_difference_that_independent_samples_cannot():
    # The second model solves the first one's prompts and 3% more. Unpaired, that is one standard error of 512 samples.
    comparison = ModelComparison(lambda step, indexes: [float(i * 37 % 100 < 50 + 3 * step) for i in indexes], 64)
    assert comparison.select_model([0, 1]) == 1


def test_failed_requests_are_excluded_unless_they_are_half():
    def build_failing_comparison(period):
        return ModelComparison(lambda step, indexes: [step if i % period else math.nan for i in indexes], 32)

    assert build_failing_comparison(4).select_model([0, 1]) == 1
    with pytest.raises(RunError, match="requests to the model of step 1 failed"):
        build_failing_comparison(2).select_model([0, 1])


@pytest.mark.parametrize(("accuracy", "min_count", "max_count"), [(0.7, 0, 3), (0.6, 90, 100)])
def test_only_real_drop_is_confirmed(accuracy, min_count, max_count):
    drops = [build_comparison({5: 0.7, 9: accuracy}, seed).confirm_drop(5, 9) for seed in range(100)]
    assert min_count <= sum(drop is not None for drop in drops) <= max_count


def test_vote_agreement_equals_enumeration():
    for keys in itertools.product(["a", "b", "c", None], repeat=4):
        credits = []
        for index, key in enumerate(keys):
            votes = Counter(filter(None, keys[:index] + keys[index + 1 :]))
            winners = [answer for answer in votes if votes[answer] == max(votes.values())]
            credits.append(winners.count(key) / max(1, len(winners)))
        assert estimate_vote_agreement(keys) == pytest.approx(sum(credits) / 4)


def find_first_fall(get_probability):
    """Visit 16 of 32 prompts per step, and return the first step at which the tracker reports a fall."""
    rng, tracker = random.Random(0), RevisitTracker()
    for step in range(40):
        groups = []
        for prompt in range(16 * (step % 2), 16 * (step % 2) + 16):
            keys = ["x" if rng.random() < get_probability(step) else str(rng.randrange(50)) for _ in range(8)]
            rollouts = [Rollout(index=index, text=key, key=key) for index, key in enumerate(keys)]
            groups.append(Group(id="", problem_id=str(prompt), rollouts=rollouts))
        assert (tracker.observe_groups(groups) is None) == (step < 2)
        if tracker.is_falling:
            return step
    return None


def test_revisits_report_fall_only_when_first_majorities_are_lost():
    assert find_first_fall(lambda step: min(0.9, 0.6 + step / 50)) is None
    assert 20 <= find_first_fall(lambda step: 0.9 if step < 20 else 0.7) <= 23
