"""`urlvr probe`: train each model by majority vote until it collapses."""

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from verl_urlvr.analysis import probe_results
from verl_urlvr.analysis.probe_results import MIN_MODELS_FOR_CORRELATION, ProbeResult, Ranking
from verl_urlvr.errors import ConfigError, DataError, RunError
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.monitor.stop_record import STOP_RECORD_FILE, read_stop_record
from verl_urlvr.runs import training
from verl_urlvr.runs.command import BATCH, MINI_BATCH, resolve_model_path
from verl_urlvr.runs.progress import print_lines
from verl_urlvr.runs.request import RunRequest, TrainRequest
from verl_urlvr.utils import hydra_overrides
from verl_urlvr.utils.json_io import read_json, write_json

RESULTS_FILE = "probe.json"

# The study's aggressive settings: one update per prompt. The others, such as 8 rollouts, are the defaults.
_AGGRESSIVE_SETTINGS = {BATCH: 32, MINI_BATCH: 1, "trainer.max_actor_ckpt_to_keep": 1}
_FIXED_SETTINGS = {"urlvr.stop_at_collapse": True, "urlvr.guard.action": "off"}


@dataclass(frozen=True, kw_only=True)
class ProbeRequest(RunRequest):
    """The arguments of `urlvr probe`."""

    models: Sequence[str]
    data: str
    steps: int
    supervised: Sequence[Path] = ()
    evaluation: Sequence[Path] = ()


def run_probe(request: ProbeRequest, console: Console | None = None) -> Ranking:
    """Validate every model's run, train or resume each, then write, print and return the ranking.

    Raises:
        ConfigError: The request is invalid, or `request.out` contains other runs.
        RunError: A run failed.
    """
    console = console or Console()
    runs = plan_probe_runs(request)
    _check_results_path(request.out.expanduser() / RESULTS_FILE)
    validated = [_validate_probe_run(run) for run in runs]
    names = [run.model for run in runs]
    gains = probe_results.read_supervised_gains(request.supervised, names) if request.supervised else {}
    initial = probe_results.read_initial_accuracies(request.evaluation, names) if request.evaluation else {}
    models = []
    for number, (run, (steps, rollout_count)) in enumerate(zip(runs, validated, strict=True), 1):
        console.print(Text(f"Model {number} of {len(runs)}: {run.model}", "bold"), soft_wrap=True)
        result = _train_model(run, steps, rollout_count, console)
        reference_values = {"supervised_gain": gains.get(run.model), "initial": initial.get(run.model, result.initial)}
        models.append(result.model_copy(update=reference_values))
    ranking = probe_results.rank_models(models)
    write_json(path := request.out.expanduser() / RESULTS_FILE, ranking)
    print_ranking(ranking, console)
    print_lines(console, f"The results are in {path}")
    return ranking


def format_dry_run(request: ProbeRequest) -> str:
    """Validate each model's run, and return the shell commands."""
    return "\n\n".join(map(training.format_dry_run, plan_probe_runs(request)))


def plan_probe_runs(request: ProbeRequest) -> list[TrainRequest]:
    """Return one training request per model, in a directory whose name depends only on that model."""
    user_values = hydra_overrides.parse_overrides(request.overrides)
    for key in sorted(user_values.keys() & _FIXED_SETTINGS.keys()):
        raise ConfigError(f"{key} is set by `urlvr probe` itself. Remove it.")
    models = [resolve_model_path(name) for name in request.models]
    if not models or len(set(models)) < len(models):
        raise ConfigError(f"--model must name one or more models, each once, not {list(request.models)}.")
    request = request.add_overrides(_AGGRESSIVE_SETTINGS | _FIXED_SETTINGS)
    return [
        request.to_train_request(
            method="majority_vote",
            model=model,
            data=request.data,
            steps=request.steps,
            out=request.out / _make_directory_name(model),
            labelled_metric="The collapse step",
        )
        for model in models
    ]


def _make_directory_name(model: str) -> str:
    slug = re.sub(r"[^\w.]+", "-", "/".join(Path(model).parts[-2:]), flags=re.ASCII)[-60:].strip("-.")
    return f"{slug or 'model'}-{hashlib.sha256(os.fsencode(model)).hexdigest()[:6]}"


def _check_results_path(path: Path) -> None:
    try:
        read_json(path, Ranking)
    except DataError:
        raise ConfigError(f"{path} exists and is not a result of `urlvr probe`. Move it, or change --out.") from None


def _validate_probe_run(run: TrainRequest) -> tuple[int, int]:
    """Validate `run`, and return its step count and its rollouts per prompt."""
    validated = training.validate_run(run)
    config = validated.command.config
    RunDirectory(validated.command.out).check_ownership(validated.identity, steps=config.trainer.total_training_steps)
    return config.trainer.total_training_steps, config.actor_rollout_ref.rollout.n


def _train_model(run: TrainRequest, steps: int, rollout_count: int, console: Console) -> ProbeResult:
    directory = RunDirectory(run.out.expanduser())
    # The process may have been killed after writing the stop record and before logging its step.
    if (stop := read_stop_record(directory.path)) and stop.step not in read_metrics(directory.metrics):
        (directory.path / STOP_RECORD_FILE).unlink()
    training.run_training(run, console)
    metrics_by_step = {step: data for step, data in read_metrics(directory.metrics).items() if 0 < step <= steps}
    if not metrics_by_step or not all("urlvr/reward_accuracy" in data for data in metrics_by_step.values()):
        raise RunError(f"{directory.metrics} lacks a step's reward accuracy. Remove {directory.path} to rerun it.")
    return probe_results.summarize_probe_run(run.model, metrics_by_step, rollout_count)


def print_ranking(ranking: Ranking, console: Console) -> None:
    """Print the ranking as a table, followed by the token total and the rank correlations."""
    supervised = any(model.supervised_gain is not None for model in ranking.models)
    k = ranking.models[0].initial.k
    table = Table(box=None, pad_edge=False)
    headings = ["rank", "model", "collapse step", "tokens", "pass@1", f"pass@{k}", "last accuracy", "no answer"]
    for heading in headings + ["supervised gain"] * supervised:
        table.add_column(heading)
    for model in ranking.models:
        rates = (model.initial.pass_at_1, model.initial.pass_at_k, model.accuracy, model.no_answer_rate)
        cells = [
            str(model.rank or "inconclusive"),
            model.model,
            model.outcome,
            f"{model.tokens:,}",
            *(f"{x:.0%}" for x in rates),
        ]
        gain = [] if model.supervised_gain is None else [f"{100 * model.supervised_gain:+.1f}"]
        table.add_row(*map(Text, cells + gain))
    # Its natural width, even beyond the terminal's, so that no path is broken.
    table.width = console.measure(table, options=console.options.update_width(sys.maxsize)).maximum
    console.print("", table, crop=False)
    lines = [f"{sum(model.tokens for model in ranking.models):,} response tokens in all."]
    if any(model.rank is None for model in ranking.models):
        lines.append(
            "Inconclusive: the model ties with another, or lost its accuracy without collapsing. Increase --steps, or "
            "repeat with another --seed."
        )
    for name, correlation in ranking.correlations.items():
        spearman, kendall = correlation.spearman, correlation.kendall
        value = "undefined" if spearman is None else f"Spearman {spearman:.2f}, Kendall {kendall:.2f}"
        lines.append(f"Rank correlation of {name} with the supervised gain: {value}")
    if supervised and not ranking.correlations:
        lines.append(f"Rank correlations need {MIN_MODELS_FOR_CORRELATION} models or more.")
    print_lines(console, *lines)
