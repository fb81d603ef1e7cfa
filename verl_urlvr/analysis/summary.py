"""An evaluation's statistics for each data source, with confidence intervals."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from verl_urlvr.analysis import statistics
from verl_urlvr.analysis.evaluated import GradedProblem
from verl_urlvr.analysis.sharpening import Outcome, count_outcomes, predict
from verl_urlvr.monitor.revisits import estimate_vote_agreement

FORMAT_VERSION = 1

# The table captions of the statistics other than avg@k, maj@k and pass@k.
CAPTIONS = {
    "majority_share": "majority's share of the votes",
    "agreement": "chance that two responses agree",
    "sharpening_room": "responses that differ from the vote",
    "vote_gain": "accuracy of the vote minus that of one response",
    "overconfidence": "majority's share minus its accuracy",
    "share_auroc": "AUROC of the majority's share, across problems",
    "vote_auroc": "AUROC of an answer's votes, within a problem",
    "log_prob_auroc": "AUROC of mean log-probability, within a problem",
    "no_answer_rate": "responses with no answer",
    "truncation_rate": "responses truncated at the length limit",
    "tokens": "tokens in a response",
}


class Estimate(BaseModel):
    """Store a value and its confidence interval. A field is None if the data leaves it undefined."""

    value: float | None
    low: float | None
    high: float | None

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        digits = 3 if abs(self.value) < 2 else 1
        interval = "" if self.low is None else f" [{self.low:.{digits}f}, {self.high:.{digits}f}]"
        return f"{self.value:.{digits}f}{interval}"


class SourceSummary(BaseModel):
    """Store one source's statistics.

    Attributes:
        labelled: The number of problems that the statistics of correctness cover. None means all.
        predicted: The number of labelled problems with each outcome that the theory predicts.
    """

    source: str
    problems: int
    labelled: int | None = None
    samples: int
    figures: dict[str, Estimate]
    predicted: dict[Outcome, int]


class Summary(BaseModel):
    """Store the contents of `summary.json`."""

    format_version: int = FORMAT_VERSION
    model: str
    temperature: float
    top_p: float
    sources: list[SourceSummary]


def summarize_sources(problems: Sequence[GradedProblem]) -> list[SourceSummary]:
    """Return one summary per data source, in order of first occurrence."""
    by_source: dict[str, list[GradedProblem]] = {}
    for problem in problems:
        by_source.setdefault(problem.source, []).append(problem)
    return [_summarize_source(source, members) for source, members in by_source.items()]


def _summarize_source(source: str, problems: Sequence[GradedProblem]) -> SourceSummary:
    sample_count = min(len(problem.keys) for problem in problems)
    ks = sorted({2**power for power in range(sample_count.bit_length())} | {sample_count})
    rows = [_compute_problem_statistics(problem, ks) for problem in problems]
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = np.array([[row.get(name, math.nan) for name in names] for row in rows])
    is_labelled = np.array([problem.labelled for problem in problems])
    defined, values = (~np.isnan(table)).astype(float), np.nan_to_num(table)
    shares = np.array([problem.majority_share for problem in problems])
    correct = np.array([problem.majority_correct for problem in problems])

    def compute_statistics(indices: np.ndarray) -> np.ndarray:
        weights = np.bincount(indices, minlength=len(problems))
        with np.errstate(invalid="ignore"):
            means = weights @ values / (weights @ defined)
        graded = indices[is_labelled[indices]]
        return np.append(means, statistics.compute_auroc(shares[graded], correct[graded]))

    bounds = statistics.compute_bootstrap_intervals(compute_statistics, len(problems))
    columns = np.vstack([compute_statistics(np.arange(len(problems))), bounds]).T
    estimates = {}
    for name, column in zip([*names, "share_auroc"], columns.tolist(), strict=True):
        value, low, high = (None if math.isnan(number) else number for number in column)
        estimates[name] = Estimate(value=value, low=low, high=high)
    if not is_labelled.any():
        del estimates["share_auroc"]
    order = [*(name for name in estimates if name not in CAPTIONS), *(name for name in CAPTIONS if name in estimates)]
    outcomes = [predict(problem).outcome for problem in problems if problem.labelled]
    return SourceSummary(
        source=source,
        problems=len(problems),
        labelled=len(outcomes),
        samples=sample_count,
        figures={name: estimates[name] for name in order},
        predicted=count_outcomes(outcomes) if outcomes else {},
    )


def _compute_problem_statistics(problem: GradedProblem, ks: Sequence[int]) -> dict[str, float]:
    """Return this problem's term of each statistic that is a mean over problems, or NaN where it is undefined."""
    n, correct_count, votes = len(problem.keys), sum(problem.correct), problem.votes
    # The share of responses for which the others have a majority at all.
    voted_share = sum(votes.total() > (key is not None) for key in problem.keys) / n
    label_free = {
        "majority_share": problem.majority_share,
        "agreement": sum(math.comb(count, 2) for count in votes.values()) / math.comb(n, 2) if n > 1 else math.nan,
        "sharpening_room": voted_share - estimate_vote_agreement(problem.keys) if n > 1 else math.nan,
        "no_answer_rate": problem.keys.count(None) / n,
        "truncation_rate": sum(problem.truncated) / n,
        "tokens": sum(problem.tokens) / n,
    }
    if not problem.labelled:
        return label_free
    majorities = statistics.estimate_majority_at_k(problem.keys, problem.correct, ks)
    return label_free | {
        f"avg@{ks[-1]}": correct_count / n,
        # maj@1 and pass@1 are the average.
        **{f"maj@{k}": value for k, value in zip(ks[1:], majorities[1:], strict=True)},
        **{f"pass@{k}": statistics.estimate_pass_at_k(n, correct_count, k) for k in ks[1:]},
        "vote_gain": majorities[-1] - correct_count / n,
        "overconfidence": problem.majority_share - majorities[-1],
        "vote_auroc": statistics.compute_auroc(
            [0 if key is None else votes[key] for key in problem.keys], problem.correct
        ),
        "log_prob_auroc": statistics.compute_auroc(np.array(problem.log_probs, float), problem.correct),
    }
