"""Results of `urlvr probe`: a ranking of models, and how well it predicts the gain from supervised training."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from verl_urlvr.analysis.report.runs import find_results
from verl_urlvr.errors import DataError
from verl_urlvr.monitor.collapse import find_collapse_cause, find_collapse_step
from verl_urlvr.monitor.metrics_file import MetricsByStep
from verl_urlvr.monitor.run_directory import RunDirectory

FORMAT_VERSION = 1
MIN_MODELS_FOR_CORRELATION = 3


class InitialAccuracy(BaseModel):
    """Store the accuracy of a model before training."""

    k: int
    pass_at_1: float
    pass_at_k: float


class ProbeResult(BaseModel):
    """Store one model's result.

    `steps` and `tokens` count up to the collapse. `accuracy` and `no_answer_rate` are those of the last such step.
    `rank` is None where the run is inconclusive.
    """

    model: str
    rank: int | None = None
    collapse_step: int | None
    cause: str | None
    steps: int
    tokens: int
    accuracy: float
    no_answer_rate: float
    initial: InitialAccuracy
    supervised_gain: float | None = None

    @property
    def steps_to_collapse(self) -> float:
        return math.inf if self.collapse_step is None else self.collapse_step

    @property
    def has_failed_without_collapse(self) -> bool:
        """Whether the accuracy halved while reward accuracy stayed above the threshold."""
        return self.collapse_step is None and self.accuracy < self.initial.pass_at_1 / 2

    @property
    def outcome(self) -> str:
        return f"{self.collapse_step} ({self.cause})" if self.cause else f"not reached in {self.steps} steps"


class Correlation(BaseModel):
    """Store rank correlations with the supervised gain. They are None if either variable is constant."""

    spearman: float | None
    kendall: float | None


class Ranking(BaseModel):
    """Store the contents of `probe.json`."""

    format_version: int = FORMAT_VERSION
    models: list[ProbeResult]
    correlations: dict[str, Correlation]


def summarize_probe_run(model: str, steps: MetricsByStep, group_size: int) -> ProbeResult:
    """Summarize the `steps` of a majority-vote run with labels. Steps after the collapse are ignored."""
    collapse_step = find_collapse_step(steps)
    used_steps = [steps[step] for step in sorted(steps) if 0 < step <= (collapse_step or math.inf)]
    first, last = used_steps[0], used_steps[-1]
    pass_at_1, pass_at_k = first["urlvr/ground_truth_reward"], first["urlvr/pass_at_n"]
    return ProbeResult(
        model=model,
        collapse_step=collapse_step,
        cause=find_collapse_cause(last),
        steps=collapse_step or max(steps),
        tokens=round(sum(data["urlvr/total_response_tokens"] for data in used_steps)),
        accuracy=last["urlvr/ground_truth_reward"],
        no_answer_rate=last["urlvr/no_answer_rate"],
        initial=InitialAccuracy(k=group_size, pass_at_1=pass_at_1, pass_at_k=pass_at_k),
    )


def rank_models(models: Sequence[ProbeResult]) -> Ranking:
    """Rank `models` by descending collapse step. A model gets no rank if its run does not determine one.

    That is so if it ties with another, or if it did not collapse and yet ended with under half of its accuracy.
    """
    ordered = sorted(models, key=lambda model: -model.steps_to_collapse)
    steps = [model.steps_to_collapse for model in ordered]
    comparable_steps = [model.steps_to_collapse for model in ordered if not model.has_failed_without_collapse]

    def get_rank(model: ProbeResult) -> int | None:
        is_conclusive = not model.has_failed_without_collapse and comparable_steps.count(model.steps_to_collapse) == 1
        return 1 + comparable_steps.index(model.steps_to_collapse) if is_conclusive else None

    ranked = [model.model_copy(update={"rank": get_rank(model)}) for model in ordered]
    gains = [model.supervised_gain for model in ranked if model.supervised_gain is not None]
    if len(gains) < max(len(ranked), MIN_MODELS_FOR_CORRELATION):
        return Ranking(models=ranked, correlations={})
    k = ranked[0].initial.k
    predictors: dict[str, Sequence[float]] = {
        "collapse step": [-steps.index(step) for step in steps],
        f"pass@{k}": [model.initial.pass_at_k for model in ranked],
        f"pass@{k} - pass@1": [model.initial.pass_at_k - model.initial.pass_at_1 for model in ranked],
    }
    correlations = {name: _compute_correlation(values, gains) for name, values in predictors.items()}
    return Ranking(models=ranked, correlations=correlations)


def _compute_correlation(values: Sequence[float], gains: Sequence[float]) -> Correlation:
    from scipy import stats

    if len(set(values)) == 1 or len(set(gains)) == 1:
        return Correlation(spearman=None, kendall=None)
    return Correlation(spearman=stats.spearmanr(values, gains)[0], kendall=stats.kendalltau(values, gains)[0])


def read_supervised_gains(directories: Sequence[Path], models: Iterable[str]) -> dict[str, float]:
    """Map each model to the last minus the first validation accuracy of its `ground_truth` runs, averaged over seeds.

    Raises:
        DataError: A model has no finished run with validation, or the runs differ in their validation data.
    """
    runs = [run for run in find_results(directories)[0] if run.method == "ground_truth"]
    gains, validation_sources = {}, set()
    for model in models:
        model_runs = [run for run in runs if run.settings.get("model") == model]
        if not model_runs:
            raise DataError(
                f"--supervised contains no ground_truth run of {model}. Create one with "
                f"`urlvr train --method ground_truth --model {model} --val ...`, or omit the model."
            )
        for run in model_runs:
            if 0 not in run.validation_curve or run.last_accuracy is None or not RunDirectory(run.path).model.exists():
                raise DataError(
                    f"--supervised run {run.path} lacks a validation at its start or end. Finish it, with --val."
                )
            validation_sources.add(frozenset(run.sources))
        curves = [run.validation_curve for run in model_runs]
        gains[model] = fmean(curve[max(curve)] - curve[0] for curve in curves)
    if len(validation_sources) > 1:
        raise DataError("The runs of --supervised validate on different data. Use runs with the same --val.")
    return gains


def read_initial_accuracies(directories: Sequence[Path], models: Iterable[str]) -> dict[str, InitialAccuracy]:
    """Map each model to the accuracy in its `urlvr eval`, averaged over the sources of that evaluation.

    Raises:
        DataError: A model does not have exactly one evaluation, or the evaluations differ in data or sample count.
    """
    evaluations = find_results(directories)[1]
    accuracies, sampling_setups = {}, set()
    for model in models:
        summaries = [summary for summary in evaluations.values() if summary.model == model]
        if len(summaries) != 1:
            raise DataError(
                f"--evaluation contains {len(summaries)} evaluations of {model}. Provide one per model, created with "
                f"`urlvr eval --model {model} ...`."
            )
        sources = summaries[0].sources
        k = sources[0].samples
        names = (f"avg@{k}", f"pass@{k}" if k > 1 else "avg@1")
        means = [fmean(source.figures[name].value or 0.0 for source in sources) for name in names]
        accuracies[model] = InitialAccuracy(k=k, pass_at_1=means[0], pass_at_k=means[1])
        sampling_setups.add(frozenset((source.source, source.samples) for source in sources))
    if len(sampling_setups) > 1:
        raise DataError("The evaluations in --evaluation differ in --data or --samples. Use the same values for all.")
    return accuracies
