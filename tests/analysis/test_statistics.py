import itertools
import math
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from verl_urlvr.analysis.evaluated import GradedProblem
from verl_urlvr.analysis.sharpening import find_wrong_majorities, observed_outcomes, predict, predicted_accuracy
from verl_urlvr.analysis.statistics import compute_auroc, estimate_majority_at_k, estimate_pass_at_k
from verl_urlvr.analysis.summary import summarize_sources
from verl_urlvr.errors import ConfigError, DataError


def make_problem(answers, name="p", log_probs=None, source="set"):
    """Build a problem with one response per letter of `answers`: `r` is correct, and `-` is no answer."""
    return GradedProblem(
        id=name,
        position=0,
        source=source,
        problem=name,
        answer="r",
        keys=[None if letter == "-" else letter for letter in answers],
        correct=[letter == "r" for letter in answers],
        log_probs=log_probs or [-1.0] * len(answers),
        tokens=[10] * len(answers),
        truncated=[letter == "-" for letter in answers],
    )


@pytest.mark.parametrize(("correct_count", "k"), list(itertools.product(range(6), range(1, 6))))
def test_pass_at_k_equals_mean_over_all_subsets(correct_count, k):
    subsets = itertools.combinations([True] * correct_count + [False] * (5 - correct_count), k)
    assert estimate_pass_at_k(5, correct_count, k) == pytest.approx(fmean(map(any, subsets)))


def test_pass_at_k_is_exact_for_large_sample_count():
    assert estimate_pass_at_k(4096, 1, 2048) == 0.5


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_majority_at_k_is_unbiased(k):
    """Compare its expectation over all samples with the probability that the vote in training is correct."""
    probabilities = {"r": 0.3, "x": 0.35, "y": 0.15, None: 0.2}

    def compute_expectation(size, statistic):
        return sum(
            math.prod(map(probabilities.get, keys)) * statistic(keys)
            for keys in itertools.product(probabilities, repeat=size)
        )

    expected = compute_expectation(k, lambda keys: max(filter(None, keys), key=keys.count, default=None) == "r")
    assert compute_expectation(
        4, lambda keys: estimate_majority_at_k(keys, [key == "r" for key in keys], [k])[0]
    ) == pytest.approx(expected)


def test_k_above_sample_count_is_rejected():
    with pytest.raises(ConfigError, match="from 1 to 4"):
        estimate_pass_at_k(4, 1, 5)
    with pytest.raises(ConfigError, match="from 1 to 1"):
        estimate_majority_at_k(["a"], [True], [2])


def test_auroc_equals_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    scores, correct = rng.integers(5, size=50), rng.random(50) < 0.4
    expected = stats.mannwhitneyu(scores[correct], scores[~correct]).statistic / (correct.sum() * (~correct).sum())
    assert compute_auroc(scores, correct) == pytest.approx(expected)


def test_summary_matches_reference_values():
    first, other = summarize_sources(
        [
            make_problem("rrrx", log_probs=[-1, -1, -3, -2]),
            make_problem("xxr-", log_probs=[-2, -2, -1, -3]),
            make_problem("----"),
            make_problem("rrrr", source="other"),
        ]
    )
    values = {name: estimate.value for name, estimate in first.figures.items()}
    assert values == pytest.approx(
        {
            "avg@4": (3 / 4 + 1 / 4) / 3,
            "maj@2": ((1 + 1 + 0.5 + 0.5) / 4 + (0 + 0.5 + 1 + 0) / 4) / 3,
            "maj@4": 1 / 3,
            "pass@2": (1 + 1 / 2) / 3,
            "pass@4": 2 / 3,
            "majority_share": (3 / 4 + 2 / 4) / 3,
            "agreement": (3 / 6 + 1 / 6) / 3,
            "sharpening_room": (1 / 4 + 3 / 4) / 3,  # Without one "x", the other ties with "r".
            "vote_gain": 0,
            "overconfidence": (3 / 4 + 2 / 4 - 1) / 3,
            "share_auroc": 1,
            "vote_auroc": (1 + 1 / 3) / 2,
            "log_prob_auroc": (2 / 3 + 1) / 2,
            "no_answer_rate": 5 / 12,
            "truncation_rate": 5 / 12,
            "tokens": 10,
        }
    )
    assert first.predicted == {"amplified success": 1, "amplified failure": 2, "wrong to right": 0, "right to wrong": 0}
    assert (other.source, str(other.figures["avg@4"]), str(other.figures["vote_auroc"])) == (
        "other",
        "1.000",
        "undefined",
    )


def test_intervals_resample_problems_and_not_responses():
    (summary,) = summarize_sources([make_problem("r" * 64)] * 50 + [make_problem("x" * 64)] * 50)
    estimate = summary.figures["avg@64"]
    # 1.96 standard errors of 100 problems. The 6,400 responses would give 0.012.
    assert (estimate.low, estimate.high) == pytest.approx((0.5 - 0.098, 0.5 + 0.098), abs=0.012)


def test_predicted_outcomes_and_accuracy_follow_majority():
    problems = [
        make_problem("rrrx"),
        make_problem("rrxy-"),
        make_problem("xxr-"),
        make_problem("--"),
        make_problem("xx"),
    ]
    assert [predict(problem).outcome for problem in problems] == ["amplified success", "wrong to right"] + [
        "amplified failure"
    ] * 3
    # With beta = 1/ln 3 the odds triple: the wrong majority goes from 1/2 to 3/4, and `r` keeps half of the rest.
    assert predict(problems[2]).compute_accuracies(1 / math.log(3), 1) == pytest.approx([1 / 4, 1 / 8])
    start, *_, end = predicted_accuracy(problems, beta=1, steps=40)
    assert (start, end) == pytest.approx(((3 / 4 + 2 / 5 + 1 / 4) / 5, 2 / 5))


def test_observed_outcomes_compare_shared_problems():
    before = [
        make_problem(answers, name) for name, answers in zip("abcde", ["rr", "rr", "rx", "xx", "rr"], strict=True)
    ]
    after = [make_problem(answers, name) for name, answers in zip("dcba", ["xx", "rr", "xx", "rr"], strict=True)]
    assert observed_outcomes(before, after) == {
        "a": "amplified success",
        "b": "right to wrong",
        "c": "wrong to right",
        "d": "amplified failure",
    }
    with pytest.raises(DataError, match="share no problem"):
        observed_outcomes(before, [make_problem("r", "z")])


def test_find_wrong_majorities_applies_share_threshold():
    problems = [make_problem(answers, answers) for answers in ["xxxrr", "xxry-", "rrrxx", "-----", "xx---", "xxxxx"]]
    assert [problem.id for problem in find_wrong_majorities(problems)] == ["xxxrr", "xxxxx"]
    assert [problem.id for problem in find_wrong_majorities(problems, 0)] == ["xxxrr", "xxry-", "xx---", "xxxxx"]
