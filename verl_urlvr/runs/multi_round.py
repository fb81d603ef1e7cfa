"""A run of several phases. Each phase is an ordinary training run in its own directory, and resumes like one."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from rich.console import Console

from verl_urlvr.errors import ConfigError
from verl_urlvr.monitor.guard_state import copy_model
from verl_urlvr.monitor.metrics_file import MetricsByStep, MetricsFile
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.monitor.stop_record import STOP_RECORD_FILE, StopRecord, read_stop_record
from verl_urlvr.runs import training
from verl_urlvr.runs.progress import print_lines
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.utils.redaction import Redactor


@dataclass(frozen=True)
class Phase:
    title: str
    request: TrainRequest


class MultiRoundPlan(ABC):
    """The phases of a run. A subclass's constructor validates each kind of phase.

    Attributes:
        identity: The settings that must be unchanged for a command to resume the run, as JSON values.
        primary_run: The first phase of the model whose results go to the top-level directory.
    """

    out: Path
    identity: dict[str, Any]
    primary_run: training.ValidatedRun

    @abstractmethod
    def iterate_phases(self) -> Iterator[Phase]:
        """Yield every phase, including finished ones. The caller completes a phase before it requests the next."""

    @abstractmethod
    def read_results(self) -> tuple[MetricsByStep, Path | None]:
        """Return the metrics so far and the latest model, for the top-level directory."""

    @abstractmethod
    def describe_phases(self) -> tuple[str, list[Phase]]:
        """Return, for a dry run, a description of the schedule and the phases that need no earlier result."""

    def write_shared_files(self, *, is_resumed: bool) -> None:  # noqa: B027
        """Write any files that the phases share. Unless `is_resumed`, existing ones are from a run with no step."""


class _TopLevelDirectory(RunDirectory):
    def has_identity(self, identity: Mapping[str, Any]) -> bool:
        return (self._read_intact_record() or {}).get("identity") == Redactor(identity).redact(identity)

    def get_saved_step(self) -> int:
        """Return the highest checkpoint step of any phase, or 0."""
        return max((RunDirectory(record.parent).get_saved_step() for record in self.path.glob("*/run.json")), default=0)


def run_plan(plan: MultiRoundPlan, console: Console | None = None) -> RunDirectory:
    """Run the remaining phases, and return the top-level directory. A guard stop in one phase ends the whole run.

    Raises:
        ConfigError: `plan.out` belongs to another run.
        RunError: A phase failed.
    """
    console, directory, identity = console or Console(), _TopLevelDirectory(plan.out), plan.identity
    request = plan.primary_run.command.request
    config = OmegaConf.to_container(plan.primary_run.command.config, resolve=True)
    directory.check_ownership(identity, overwrite=request.overwrite)
    with directory.acquire_lock():
        if directory.check_ownership(identity, overwrite=request.overwrite) or _has_missing_phases(plan, directory):
            models = [str(value) for key, value in identity.items() if "--model" in key]
            directory.delete_run([request.model, request.data, *request.val, *models])
        is_resumed = directory.record.exists() and (directory.get_saved_step() > 0 or directory.has_identity(identity))
        plan.write_shared_files(is_resumed=is_resumed)
        directory.write_record(identity, config=config)
        (directory.path / STOP_RECORD_FILE).unlink(missing_ok=True)
        try:
            for phase in plan.iterate_phases():
                phase_directory = RunDirectory(phase.request.out)
                is_complete = (
                    phase_directory.has_completed_steps(phase.request.steps or 0) and phase_directory.model.exists()
                )
                if not is_complete and not _read_applicable_stop(plan, phase):
                    print_lines(console, f"\n{phase.title}")
                    training.run_training(phase.request, console)
                    _copy_results(plan, directory)
                if stop := _read_applicable_stop(plan, phase):
                    message = f"The guard stopped {phase.request.out}, so no further phase runs. {stop.message}"
                    dataclasses.replace(stop, message=message).write_record(directory.path)
                    print_lines(console, message)
                    break
            else:
                directory.write_record(identity, config=config, finished_step=max(plan.read_results()[0], default=0))
        finally:
            _copy_results(plan, directory)
    if directory.model.exists():
        print_lines(console, f"\nThe model is in {directory.model}")
    return directory


def format_dry_run(plan: MultiRoundPlan) -> str:
    """Check `plan.out`, and return the schedule and the shell commands of the first phases."""
    _TopLevelDirectory(plan.out).check_ownership(plan.identity, overwrite=plan.primary_run.command.request.overwrite)
    schedule, phases = plan.describe_phases()
    commands = [f"# {phase.title}\n{training.format_dry_run(phase.request)}" for phase in phases]
    return "\n\n".join([f"# {schedule}", *commands])


def _has_missing_phases(plan: MultiRoundPlan, directory: RunDirectory) -> bool:
    """Return whether the top-level model or metrics come from phases whose directories have been deleted.

    Raises:
        ConfigError: They do, and `--overwrite` was not given.
    """
    metrics, model = plan.read_results()
    has_orphaned_model = directory.model.exists() and not metrics and not model
    is_missing = max(metrics, default=0) < directory.get_finished_step() or has_orphaned_model
    if is_missing and not plan.primary_run.command.request.overwrite:
        raise ConfigError(
            f"--out {directory.path} contains results whose phase directories are missing, so training would replace "
            "its model and metrics. Choose a new directory. --overwrite deletes that run and starts again."
        )
    return is_missing


def _read_applicable_stop(plan: MultiRoundPlan, phase: Phase) -> StopRecord | None:
    stop = read_stop_record(phase.request.out)
    return stop if stop and stop.is_applicable(plan.primary_run.command.method.options) else None


def _copy_results(plan: MultiRoundPlan, directory: RunDirectory) -> None:
    metrics, model = plan.read_results()
    metrics_file = MetricsFile(directory.metrics)
    for step in sorted(metrics):
        metrics_file.log(metrics[step], step)
    if model is not None:
        copy_model(model, directory.model)
