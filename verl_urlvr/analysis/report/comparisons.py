"""Each group's difference in validation accuracy from step 0 and from other groups, at equal steps or equal tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from verl_urlvr.analysis.paired_intervals import Interval, compute_paired_interval
from verl_urlvr.analysis.report.run_groups import CONTROLS, RunGroup
from verl_urlvr.analysis.report.runs import Run


@dataclass(frozen=True)
class Measurement:
    """Describe a run's validation at one step, or between two. `weights` maps each of those steps to its share."""

    run: Run
    weights: dict[int, float]

    @property
    def step(self) -> float:
        return sum(weight * step for step, weight in self.weights.items())

    @property
    def accuracy(self) -> float:
        return sum(weight * self.run.validation_curve[step] for step, weight in self.weights.items())


type _Pair = tuple[Measurement, Measurement]


@dataclass(frozen=True)
class Comparison:
    """Store means over the seeds that a group shares with its reference. A reference of None is step 0."""

    group: RunGroup
    reference: RunGroup | None
    steps: list[float]
    accuracy: float
    reference_accuracy: float
    interval: Interval | None

    @property
    def difference(self) -> float:
        return self.accuracy - self.reference_accuracy


def compare_at_last_step(groups: Sequence[RunGroup], baseline: RunGroup | None) -> list[Comparison]:
    """Compare each run with its step 0, and with each reference at the last step at which both were validated."""
    return _compare_groups(groups, baseline, _pair_at_last_step)


def compare_at_budget(groups: Sequence[RunGroup], baseline: RunGroup | None, budget: float) -> list[Comparison]:
    """Compare the groups at `budget` sampled tokens, interpolating linearly between validations."""
    return _compare_groups(groups, baseline, partial(_pair_at_budget, budget))


def find_common_budget(groups: Sequence[RunGroup]) -> float | None:
    """Return the most tokens that every run has sampled by its last validation, or None if no run has such a count."""
    totals = (max(run.accuracy_by_tokens, default=0) for group in groups for run in group.runs)
    return min(filter(None, totals), default=None)


def _pair_at_last_step(run: Run, reference: Run | None) -> _Pair | None:
    step = max(run.validation_curve.keys() & (reference or run).validation_curve.keys(), default=0)
    reference_step = step if reference else 0
    if not step or reference_step not in run.validation_curve:
        return None
    return Measurement(run, {step: 1}), Measurement(reference or run, {reference_step: 1})


def _pair_at_budget(budget: float, run: Run, reference: Run | None) -> _Pair | None:
    first, second = _measure_at_budget(run, budget), _measure_at_budget(reference or run, budget if reference else 0)
    return (first, second) if first and second else None


def _measure_at_budget(run: Run, budget: float) -> Measurement | None:
    totals = {step: run.tokens.totals[step] for step in run.validation_curve if step in run.tokens.totals}
    before = max((step for step, total in totals.items() if total <= budget), default=None)
    after = min((step for step, total in totals.items() if total >= budget), default=None)
    if before is None or after is None:
        return None
    if totals[after] == totals[before]:
        return Measurement(run, {after: 1})
    share = (budget - totals[before]) / (totals[after] - totals[before])
    return Measurement(run, {before: 1 - share, after: share})


def _compare_groups(
    groups: Sequence[RunGroup], baseline: RunGroup | None, make_pair: Callable[[Run, Run | None], _Pair | None]
) -> list[Comparison]:
    comparisons = []
    for group in groups:
        references = [] if group.method in CONTROLS else group.find_controls(groups)
        if baseline and baseline not in (group, *references) and baseline.sources == group.sources:
            references.insert(0, baseline)
        # A run without a validation after step 0 has only just started.
        runs = [run for run in group.runs if run.last_accuracy is not None]
        for reference in (None, *references):
            by_seed = {run.seed: run for run in reference.runs if run.last_accuracy is not None} if reference else {}
            pairs = [make_pair(run, by_seed.get(run.seed)) for run in runs if not reference or run.seed in by_seed]
            # Without a seed that ended early, the mean would be that of the survivors.
            if pairs and None not in pairs:
                comparisons.append(_summarize_pairs(group, reference, list(filter(None, pairs))))
    return comparisons


def _summarize_pairs(group: RunGroup, reference: RunGroup | None, pairs: Sequence[_Pair]) -> Comparison:
    differences = [first.accuracy - second.accuracy for first, second in pairs]
    return Comparison(
        group,
        reference,
        steps=[first.step for first, _ in pairs],
        accuracy=fmean(first.accuracy for first, _ in pairs),
        reference_accuracy=fmean(second.accuracy for _, second in pairs),
        interval=compute_paired_interval(differences, _compute_problem_differences(pairs)),
    )


def _compute_problem_differences(pairs: Sequence[_Pair]) -> list[np.ndarray]:
    """Return each source's differences by problem, or nothing unless all validations have the same problems."""
    terms = [
        (sign * weight / len(pairs), measurement.run.read_problem_accuracies(step))
        for pair in pairs
        for sign, measurement in zip((1, -1), pair, strict=True)
        for step, weight in measurement.weights.items()
    ]
    problems = [{source: accuracies.keys() for source, accuracies in results.items()} for _, results in terms]
    if any(other != problems[0] for other in problems):
        return []
    return [
        np.sum([[factor * results[source][name] for name in names] for factor, results in terms], axis=0)
        for source, names in problems[0].items()
    ]
