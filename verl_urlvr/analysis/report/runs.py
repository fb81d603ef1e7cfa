"""Find runs and evaluations, and read what the report needs from them."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

from pydantic import AliasPath, BaseModel, Field

from verl_urlvr.analysis import validation_results
from verl_urlvr.analysis.arm_record import ARM_RECORD_FILE, ArmRecord
from verl_urlvr.analysis.evaluated import SUMMARY_FILE
from verl_urlvr.analysis.report.sampled_tokens import SampledTokens, count_sampled_tokens
from verl_urlvr.analysis.samples import SAMPLES_FILE, Sample, read_samples
from verl_urlvr.analysis.sharpening import Outcome, classify_outcome
from verl_urlvr.analysis.summary import FORMAT_VERSION, Summary
from verl_urlvr.errors import DataError
from verl_urlvr.monitor.collapse import find_collapse_step
from verl_urlvr.monitor.metrics_file import MetricsByStep, get_validation_accuracy, read_metrics
from verl_urlvr.monitor.run_directory import FORMAT_VERSION as RUN_FORMAT_VERSION
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.monitor.selection import SELECTION_FILE, Selection
from verl_urlvr.monitor.stop_record import STOP_RECORD_FILE, StopRecord, read_stop_record
from verl_urlvr.utils.json_io import check_format_version, read_json
from verl_urlvr.utils.logs import logger

Curve = dict[int, float]
MetricFunction = Callable[[Mapping[str, Any]], Any]
ErrorHandler = Callable[[DataError], object]

MAX_RUNS = 500

_MAX_DEPTH = 4
_OTHER_MODEL_PHASE = re.compile(r"round-[0-9]+-challenger|model-(?!1$)[0-9]+")
_MAX_STEP = 2**53
# Excludes NaN and infinities, and values that would overflow a mean or a chart's axis.
_MAX_MAGNITUDE = 1e100
_ALARM_PREFIX = "urlvr/alarm/"
_VALIDATION_METRIC = re.compile(r"val-core/(.*)/acc/mean@\d+")
# Settings in which runs of one experiment may differ: seeds, paths and schedules.
_IGNORED_SETTINGS = re.compile(r"^--(method|seed|data|val)$|^(trainer|ray_kwargs)\.|seed$")


class _RunRecord(BaseModel):
    """The fields of `run.json` that a report reads."""

    format_version: int
    method: str
    seed: int | None
    data_hash: str
    identity: dict[str, Any]
    batch_size: int | None = Field(None, validation_alias=AliasPath("config", "data", "train_batch_size"))
    total_steps: int | None = Field(None, validation_alias=AliasPath("config", "trainer", "total_training_steps"))


@dataclass(frozen=True)
class Run:
    """Store one run's results. `settings` identifies its experiment, and is empty for a run without `run.json`."""

    path: Path
    method: str
    seed: int | None
    data_hash: str | None
    settings: Mapping[str, str]
    steps: MetricsByStep
    samples: list[Sample]
    stop_record: StopRecord | None
    stored_selection: Selection | None = None
    arm: ArmRecord | None = None
    tokens: SampledTokens = field(default_factory=SampledTokens)
    total_steps: int | None = None
    is_validated_on_train_data: bool = False

    def get_curve(self, metric: str | MetricFunction) -> Curve:
        """Return the values of `metric`, a name or a function of a step's metrics, at the steps that have it."""
        values = {step: metric(data) if callable(metric) else data.get(metric) for step, data in self.steps.items()}
        return {step: float(value) for step, value in values.items() if value is not None}

    @cached_property
    def validation_curve(self) -> Curve:
        return self.get_curve(get_validation_accuracy)

    @cached_property
    def accuracy_by_tokens(self) -> Curve:
        """The validation accuracy by the tokens sampled so far."""
        totals = self.tokens.totals
        return {totals[step]: accuracy for step, accuracy in self.validation_curve.items() if step in totals}

    def read_problem_accuracies(self, step: int) -> validation_results.ProblemAccuracies:
        """Return the results by problem of the validation at `step`, or none unless they give its logged accuracy."""
        with handle_read_errors(validation_results.get_results_path(self.path, step), log_skipped_file):
            if results := validation_results.read_results(self.path, step):
                accuracy = fmean(fmean(accuracies.values()) for accuracies in results.values())
                return results if math.isclose(accuracy, self.validation_curve[step], abs_tol=1e-6) else {}
        return {}

    @property
    def is_probe(self) -> bool:
        """Whether the run has the settings that `urlvr probe` fixes."""
        return (self.settings.get("urlvr.stop_at_collapse"), self.settings.get("urlvr.guard.action")) == ("True", "off")

    @cached_property
    def is_finished(self) -> bool:
        if self.stop_record or self.total_steps is None:
            return bool(self.stop_record or self.stored_selection or RunDirectory(self.path).model.exists())
        return max(self.steps, default=0) >= self.total_steps

    @property
    def selection(self) -> Selection | None:
        """The model that the run handed over. Without `selection.json` it is the last, unless the guard stopped."""
        if not self.is_finished:
            return None
        if self.stored_selection:
            return self.stored_selection
        if self.stop_record and self.kept_step is not None:
            return Selection(step=self.kept_step, criterion="anchor_agreement")
        return Selection(step=max(self.steps, default=0), criterion="none")

    @cached_property
    def sources(self) -> set[str]:
        """The names of the validation sources."""
        names = (name for step in self.validation_curve for name in self.steps[step])
        return set(filter(None, map(get_validation_source, names)))

    @property
    def last_accuracy(self) -> float | None:
        """The last validation accuracy after step 0."""
        last_step = max(self.validation_curve, default=0)
        return self.validation_curve[last_step] if last_step else None

    @property
    def best_step(self) -> int | None:
        return max(self.validation_curve, key=self.validation_curve.__getitem__, default=None)

    @cached_property
    def kept_step(self) -> int | None:
        """The step of the last model that the guard judged healthy."""
        if self.stop_record:
            return self.stop_record.kept_step
        kept = self.get_curve("urlvr/guard/kept_step")
        return int(kept[max(kept)]) if kept else None

    @cached_property
    def collapse_step(self) -> int | None:
        return find_collapse_step(self.steps)

    @cached_property
    def alarms(self) -> dict[str, int]:
        """The step at which each alarm was first raised, earliest first."""
        first_steps: dict[str, int] = {}
        for step, data in self.steps.items():
            for name in (name for name, value in data.items() if value and name.startswith(_ALARM_PREFIX)):
                first_steps.setdefault(name.removeprefix(_ALARM_PREFIX), step)
        return first_steps

    @property
    def outcome(self) -> Outcome | None:
        """The outcome of a run that trains and validates on one problem, or None for any other run."""
        initial, last = self.validation_curve.get(0), self.last_accuracy
        is_single_problem = self.is_validated_on_train_data and self.settings.get("problems") == "1"
        if not is_single_problem or initial is None or last is None:
            return None
        return classify_outcome(initial > 0.5, last > 0.5)


def get_validation_source(metric: str) -> str | None:
    """Return the validation source whose accuracy `metric` names, or None for any other metric."""
    return match[1] if (match := _VALIDATION_METRIC.fullmatch(metric)) else None


@contextmanager
def handle_read_errors(path: Path, on_error: ErrorHandler) -> Iterator[None]:
    """Leave the block, and call `on_error` with a DataError that names `path`, if reading `path` fails."""
    try:
        yield
    except DataError as error:
        on_error(error)
    except (OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
        on_error(DataError(f"{path} cannot be read ({type(error).__name__}: {error!s:.200})."))


def log_skipped_file(error: DataError) -> None:
    """Warn that the report omits the file that `error` names."""
    logger.warning("The report skips a file: %s", error)


def _raise_error(error: DataError) -> NoReturn:
    raise error from None


def find_results(
    sources: Iterable[Path], on_error: ErrorHandler = _raise_error
) -> tuple[list[Run], dict[Path, Summary]]:
    """Return the runs and the evaluations in or below `sources`, each once.

    Args:
        on_error: Called for each damaged file. If it returns, the file is skipped, and so is a run without readable
            metrics.

    Raises:
        DataError: A source is not a directory, or contains no run or evaluation.
    """
    runs: list[Run] = []
    evaluations: dict[Path, Summary] = {}
    visited: set[Path] = set()
    for source in (Path(os.path.abspath(source.expanduser())) for source in sources):
        if not source.is_dir():
            raise DataError(f"{source} is not a directory. Use the --out of a run, or a directory of runs.")
        if not (directories := list(_find_result_directories(source, _MAX_DEPTH, on_error))):
            raise DataError(
                f"{source} contains no run and no finished evaluation: there is no metrics.jsonl or {SUMMARY_FILE} "
                f"within {_MAX_DEPTH} directory levels. Use the --out of a run."
            )
        for path in directories:
            if path.resolve() in visited:
                continue
            visited.add(path.resolve())
            if (path / "eval.json").exists():
                with handle_read_errors(summary_path := path / SUMMARY_FILE, on_error):
                    if summary := read_json(summary_path, Summary, "Repeat its `urlvr eval` to write it again."):
                        check_format_version(summary_path, summary.format_version, FORMAT_VERSION)
                        evaluations[path] = summary
            elif run := _read_run(RunDirectory(path), on_error):
                runs.append(run)
    return runs, evaluations


def _find_result_directories(path: Path, depth: int, on_error: ErrorHandler) -> Iterator[Path]:
    if (path / "eval.json").exists():
        yield from [path] * (path / SUMMARY_FILE).exists()
    elif (path / "metrics.jsonl").is_file() or (path / "run.json").is_file():
        yield path
    elif depth:
        for child in sorted(path.glob("[!.]*/"), key=lambda child: make_natural_sort_key(child.name)):
            with handle_read_errors(child, on_error):
                if child.is_dir():
                    yield from _find_result_directories(child, depth - 1, on_error)


def make_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that compares digit sequences as numbers, so that 32 precedes 128."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _read_run(directory: RunDirectory, on_error: ErrorHandler) -> Run | None:
    path = directory.path

    def read_file[T](file: Path, read: Callable[[Path], T]) -> T | None:
        with handle_read_errors(file, on_error):
            return read(file)
        return None

    if (steps := read_file(directory.metrics, _read_numeric_metrics)) is None:
        return None
    record = read_file(directory.record, _read_record)
    phase_paths = (phase for phase in path.glob("*-*/") if _OTHER_MODEL_PHASE.fullmatch(phase.name))
    phases = {phase: read_file(RunDirectory(phase).metrics, _read_numeric_metrics) or {} for phase in phase_paths}
    run = Run(
        path,
        method=path.name,
        seed=None,
        data_hash=None,
        settings={},
        steps=steps,
        samples=read_file(path / SAMPLES_FILE, lambda _: read_samples(path)) or [],
        stop_record=read_file(path / STOP_RECORD_FILE, lambda _: read_stop_record(path)),
        stored_selection=read_file(path / SELECTION_FILE, lambda file: read_json(file, Selection)),
        arm=read_file(path.parent / ARM_RECORD_FILE, lambda file: read_json(file, ArmRecord)),
        tokens=count_sampled_tokens(steps, record.batch_size if record else None, phases),
    )
    if record is None:
        return run
    identity, short_hash = record.identity, record.data_hash[:16]
    settings = {key.lstrip("-"): str(value) for key, value in identity.items() if not _IGNORED_SETTINGS.search(key)}
    return replace(
        run,
        method=record.method,
        seed=record.seed,
        data_hash=record.data_hash,
        settings=settings | (read_file(directory.data / f"train-{short_hash}.parquet", _describe_data) or {}),
        total_steps=record.total_steps,
        is_validated_on_train_data=f"val-{short_hash}" in str(identity.get("--val")),
    )


def _read_record(path: Path) -> _RunRecord | None:
    if record := read_json(path, _RunRecord, "Restore it from a backup."):
        check_format_version(path, record.format_version, RUN_FORMAT_VERSION)
    return record


def _read_numeric_metrics(path: Path) -> MetricsByStep:
    steps = read_metrics(path)
    if any(not 0 <= step < _MAX_STEP for step in steps) or (not steps and path.exists() and path.stat().st_size):
        raise DataError(f"{path} does not contain valid training steps.")
    return {step: {str(k): v for k, v in data.items() if _is_plottable(v)} for step, data in sorted(steps.items())}


def _is_plottable(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _MAX_MAGNITUDE


def _describe_data(path: Path) -> dict[str, str]:
    """Return the name and size of the dataset. Its hash cannot identify it, since the seed selects a subset."""
    import pyarrow.parquet as pq

    if not path.exists():  # A copy of the run directory without its data.
        return {}
    sources = pq.read_table(path, columns=["data_source"])["data_source"]
    return {"data": ", ".join(sorted(map(str, sources.unique().to_pylist()))[:3]), "problems": str(len(sources))}
