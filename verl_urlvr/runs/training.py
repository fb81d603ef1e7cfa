"""One training run: validate the request, lock the output directory, and launch verl."""

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from verl_urlvr import data
from verl_urlvr.errors import TERMINATED_STATUS, RunError
from verl_urlvr.monitor.guard_state import CandidateStore
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.monitor.stop_record import read_stop_record
from verl_urlvr.runs.command import Command, normalize_identity
from verl_urlvr.runs.data_files import PreparedData, get_cache_directory, prepare_training_data
from verl_urlvr.runs.launch import launch_verl
from verl_urlvr.runs.progress import StepPrinter, create_progress_bar, print_lines
from verl_urlvr.runs.request import TrainRequest


@dataclass(frozen=True)
class ValidatedRun:
    """A run's command, the settings that a resume compares, and its training problems."""

    command: Command
    identity: dict[str, Any]
    problems: list[data.Problem]


def validate_run(request: TrainRequest) -> ValidatedRun:
    """Validate the config and the data of `request`, but not the GPU libraries or `request.out`. Write nothing."""
    command = Command(request)
    with tempfile.TemporaryDirectory() as temp_directory:
        prepared, identity = _plan_run(command, Path(temp_directory), RunDirectory(command.out).data)
        return ValidatedRun(command, identity, data.load_problems(prepared.train_file))


def run_training(request: TrainRequest, console: Console | None = None) -> RunDirectory:
    """Train to the last step, resuming from the last checkpoint in `request.out`, and return that directory.

    Raises:
        ConfigError: The request is invalid, or `request.out` belongs to another run.
        DataError: The data is unreadable or incomplete.
        RunError: verl failed.
    """
    console, command = console or Console(), Command(request)
    directory = RunDirectory(command.out)
    with tempfile.TemporaryDirectory() as temp_directory:
        prepared, identity = _plan_run(command, Path(temp_directory), directory.data)
        command.hardware.check_requirements(command.config)
        steps = command.config.trainer.total_training_steps
        directory.check_ownership(identity, steps=steps, overwrite=request.overwrite)
        with directory.acquire_lock():
            if directory.check_ownership(identity, steps=steps, overwrite=request.overwrite):
                directory.delete_run([request.model, request.data, *request.val])
            directory.repair_tracker()
            saved_step = directory.get_saved_step()
            if (stop := read_stop_record(directory.path)) and stop.is_applicable(command.method.options):
                is_missing = stop.kept_step is not None and not directory.model.exists()
                if is_missing and not CandidateStore(directory.checkpoints).restore_model(directory.path):
                    raise RunError(
                        f"The guard stopped this run; {directory.model} and its copy in {directory.checkpoints} are "
                        "missing."
                    )
                print_lines(console, stop.message)
                return directory
            if directory.has_completed_steps(steps) and not directory.model.exists():
                CandidateStore(directory.checkpoints).restore_model(directory.path)
            if not directory.has_completed_steps(steps):
                directory.write_record(identity, **command.build_record())
                action = f"Resuming from step {saved_step}" if saved_step else "Starting"
                print_lines(console, *prepared.summary_lines)
                print_lines(console, f"{action} on {command.hardware}. verl's log: {directory.log}")
            elif directory.model.exists():
                step_count = max(saved_step, steps)
                print_lines(console, f"{command.out} has already run {step_count} steps. Increase --steps to continue.")
                return directory
            else:
                print_lines(console, f"{directory.model} is missing. Exporting the checkpoint of step {saved_step}.")
            if directory.has_results() and not saved_step:
                command.allow_restart()
            prepared.move_files(directory.data)
            _launch_training(command, directory, console)
    if stop := read_stop_record(directory.path):
        print_lines(console, stop.message)
    elif directory.model.exists():
        print_lines(console, f"The model is in {directory.model}")
    return directory


def format_dry_run(request: TrainRequest) -> str:
    """Validate `request`, write its data to the user's cache, and return the shell command that would train."""
    command = Command(request)
    with tempfile.TemporaryDirectory() as temp_directory:
        prepared, identity = _plan_run(command, Path(temp_directory), get_cache_directory())
        RunDirectory(command.out).check_ownership(identity, steps=command.steps, overwrite=request.overwrite)
        prepared.move_files(get_cache_directory())
    return command.format_shell_command()


def _launch_training(command: Command, directory: RunDirectory, console: Console) -> None:
    try:
        with create_progress_bar("step", command.config.trainer.total_training_steps, directory, console) as bar:
            printer = StepPrinter(directory, bar)
            launch_verl(command, directory, printer.print_new_steps, lambda message: print_lines(console, message))
    except SystemExit as termination:
        if termination.code == TERMINATED_STATUS:
            saved_step = directory.get_saved_step()
            next_start = f"resumes from the checkpoint of step {saved_step}" if saved_step else "starts from step 0"
            print_lines(console, f"Stopped by SIGTERM. The same command {next_start}.")
        raise
    finally:
        for role in ("actor", "critic"):
            directory.prune_checkpoints(role, command.config.trainer[f"max_{role}_ckpt_to_keep"])


def _plan_run(command: Command, temp_directory: Path, data_directory: Path) -> tuple[PreparedData, dict[str, Any]]:
    """Complete `command` for data that will be moved to `data_directory`. Return that data and the run's identity."""
    prepared = prepare_training_data(command, temp_directory)
    command.select_hardware()
    command.check_context_length()
    report, validation_files = prepared.report, [data_directory / file.name for file in prepared.validation_files]
    command.set_data(data_directory / prepared.train_file.name, report.written, validation_files, report.chat_template)
    identity = {
        "--method": command.request.method,
        "--model": command.config.actor_rollout_ref.model.path,
        "--data": report.content_hash,
        "--val": [file.stem for file in validation_files],
        "--seed": command.request.seed,
        "--style": "base" if report.chat_template else "chat",
        "ranks": command.rank_count,
        **command.user_values,
    }
    if reward_file := command.method.options.file:
        identity["urlvr.file"] = hashlib.sha256(Path(reward_file).expanduser().read_bytes()).hexdigest()
    return prepared, normalize_identity(identity)
