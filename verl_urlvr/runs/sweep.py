"""`urlvr sweep`: validate every run, then train those that have not finished."""

import dataclasses
import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context

from rich.console import Console

from verl_urlvr.analysis.arm_record import ARM_RECORD_FILE, ArmRecord
from verl_urlvr.errors import ConfigError
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.runs.hardware import Hardware
from verl_urlvr.runs.job_pool import JobSlots, divide_devices, run_jobs
from verl_urlvr.runs.progress import print_lines
from verl_urlvr.runs.sweep_plan import SweepRun
from verl_urlvr.runs.train_arguments import TrainArguments
from verl_urlvr.utils import atomic_write
from verl_urlvr.utils.hydra_overrides import format_override, parse_overrides
from verl_urlvr.utils.json_io import write_json
from verl_urlvr.utils.output_files import is_run_directory

# In a run's directory: the hash of the command line that last ran to its end.
_FINISHED_FILE = ".finished"
_RANK_COUNT = "trainer.n_gpus_per_node"
_ERROR_LINE_COUNT = 3


class Sweep:
    """The runs of a sweep, with the devices divided among `job_count` concurrent jobs.

    Raises:
        ConfigError: The devices do not suffice, or a run would be inside another run's directory.
    """

    def __init__(self, runs: Sequence[SweepRun], job_count: int, console: Console | None = None) -> None:
        self._console = console or Console()
        for directory in filter(is_run_directory, {parent for run in runs for parent in run.out.parents[:2]}):
            raise ConfigError(f"{directory} contains a single run or evaluation. Choose another --out.")
        is_cpu = all("--cpu" in run.arm.arguments.flags for run in runs)
        self._slots = divide_devices(Hardware.detect_hardware(cpu=is_cpu, ranks=None), job_count)
        self.runs = [_assign_gpus(run, self._slots) for run in runs]

    def validate_runs(self, format_dry_run: Callable[[list[str]], str]) -> list[str]:
        """Return each run's name and verl command.

        Args:
            format_dry_run: A picklable function that validates a command line of `urlvr train`.

        Raises:
            ConfigError: `format_dry_run` raised it. The message names the run.
        """
        print_lines(self._console, f"# Validating {len(self.runs)} runs")
        runs_by_file, commands = defaultdict[str | None, list[SweepRun]](list), {}
        for run in self.runs:
            runs_by_file[run.arm.arguments.overrides.get("urlvr.file")].append(run)
        for reward_file, runs in runs_by_file.items():
            # A file's rewards stay registered, where they would clash with another file's or validate another arm.
            with ProcessPoolExecutor(1, get_context("spawn")) if reward_file else nullcontext() as executor:
                for run in runs:
                    try:
                        validate = partial(format_dry_run, run.words)
                        commands[run.name] = executor.submit(validate).result() if executor else validate()
                    except ConfigError as error:
                        raise ConfigError(f"{run.name}: {error} No run has started.") from None
        return [f"# {run.name}{' (finished)' * _is_finished(run)}\n{commands[run.name]}" for run in self.runs]

    def train_runs(self, train_command: Sequence[str]) -> dict[str, str]:
        """Start or resume each unfinished run, and return the end of each failed run's output by its name.

        Args:
            train_command: The words that start `urlvr train`.

        Raises:
            SystemExit: This process received SIGINT, SIGTERM or SIGHUP.
        """
        arms = {run.out.parent: run.arm for run in self.runs}
        for position, (directory, arm) in enumerate(arms.items()):
            write_json(directory / ARM_RECORD_FILE, ArmRecord(title=arm.title, position=position))
        pending = {run.name: run for run in self.runs if not _is_finished(run)}
        for run in pending.values():
            (run.out / _FINISHED_FILE).unlink(missing_ok=True)
        finished_count, failures = len(self.runs) - len(pending), {}
        last_lines = defaultdict[str, deque[str]](lambda: deque(maxlen=_ERROR_LINE_COUNT))
        print_lines(self._console, f"{finished_count} of {len(self.runs)} runs have already finished.")

        def on_line_read(name: str, line: str) -> None:
            last_lines[name].append(line)
            print_lines(self._console, f"[{name}] {line}")

        def on_job_exit(name: str, status: int) -> None:
            nonlocal finished_count
            if status:
                failures[name] = "\n".join(last_lines[name])
            else:
                atomic_write.write_file(pending[name].out / _FINISHED_FILE, _hash_arguments(pending[name]))
                finished_count += 1
            outcome = f"Ended with status {status}" if status else "Finished"
            print_lines(self._console, f"[{name}] {outcome}. {finished_count} of {len(self.runs)} runs are done.")

        commands = {name: [*train_command, *run.words] for name, run in pending.items()}
        run_jobs(commands, self._slots, on_line_read, on_job_exit)
        return failures


def _assign_gpus(run: SweepRun, slots: JobSlots) -> SweepRun:
    """Return `run` with the rank count of its job, so that it is validated as it will run."""
    arguments = run.arm.arguments
    if slots.gpu_count is None or "--cpu" in arguments.flags:
        return run
    rank_count = parse_overrides(arguments.overrides.values()).get(_RANK_COUNT, slots.gpu_count)
    if not isinstance(rank_count, int) or rank_count > slots.gpu_count:
        raise ConfigError(
            f"{run.name}: {_RANK_COUNT}={rank_count} exceeds the {slots.gpu_count} GPUs of each job. "
            "Decrease it or --jobs."
        )
    added = TrainArguments(overrides={_RANK_COUNT: format_override(_RANK_COUNT, rank_count)})
    return dataclasses.replace(run, arm=dataclasses.replace(run.arm, arguments=arguments.merge_arguments(added)))


def _hash_arguments(run: SweepRun) -> str:
    return hashlib.sha256(json.dumps(run.words).encode()).hexdigest()


def _is_finished(run: SweepRun) -> bool:
    """Return whether the same command line ran to its end. In any other case `urlvr train` decides what remains."""
    marker = run.out / _FINISHED_FILE
    # With --overwrite, the same command line replaces a run whose data file has changed.
    is_reusable = RunDirectory(run.out).model.exists() and "--overwrite" not in run.arm.arguments.flags
    return is_reusable and marker.exists() and marker.read_bytes() == _hash_arguments(run).encode()
