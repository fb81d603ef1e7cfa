"""One evaluation: sample the missing rollouts through verl, then compute the summary."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from verl_urlvr import data
from verl_urlvr.analysis.evaluated import ROLLOUTS_FILE, SUMMARY_FILE, GradedProblem, read_graded_problems
from verl_urlvr.analysis.sharpening import find_wrong_majorities
from verl_urlvr.analysis.summary import CAPTIONS, SourceSummary, Summary, summarize_sources
from verl_urlvr.errors import ConfigError, RunError
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.runs.data_files import get_cache_directory
from verl_urlvr.runs.eval_plan import EvalPlan, EvalRequest
from verl_urlvr.runs.launch import launch_verl
from verl_urlvr.runs.progress import create_progress_bar, print_lines
from verl_urlvr.utils import atomic_write

_BLOCK_BYTES = 1 << 20
_NO_LABELS_NOTE = (
    "Without labels, accuracy is unknown: responses can agree on a wrong answer. Training by majority vote moves the "
    "responses that differ from the vote towards it, so their share bounds the gain, and the loss, of sharpening. "
    "Label a few rows to see which it would be."
)


class EvalDirectory(RunDirectory):
    """An evaluation's directory. Its record is `eval.json`, so `train` and `eval` reject each other's directories."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.record = path / "eval.json"
        self.rollouts = path / ROLLOUTS_FILE
        self.summary = path / SUMMARY_FILE
        self.wrong_majority = path / "wrong_majority.parquet"
        self._read_bytes = self._complete_bytes = self._line_count = 0

    def get_saved_step(self) -> int:
        """Return the number of completed problems, reading only the bytes appended since the last call."""
        if self.rollouts.exists():
            with self.rollouts.open("rb") as file:
                file.seek(self._read_bytes)
                while block := file.read(_BLOCK_BYTES):
                    if b"\n" in block:
                        self._complete_bytes = self._read_bytes + block.rindex(b"\n") + 1
                    self._read_bytes += len(block)
                    self._line_count += block.count(b"\n")
        return self._line_count

    def has_results(self) -> bool:
        """Return whether any rollouts or the summary exist."""
        return bool(self.get_saved_step()) or self.summary.exists()

    def delete_run(self, inputs: Iterable[str]) -> None:
        """Delete the evaluation's files, and nothing else."""
        super().delete_run(inputs)
        for path in (self.rollouts, self.summary, self.wrong_majority):
            path.unlink(missing_ok=True)
        self._read_bytes = self._complete_bytes = self._line_count = 0

    def drop_unfinished_line(self) -> None:
        """Truncate the rollouts file after its last complete line."""
        self.get_saved_step()
        if self._read_bytes > self._complete_bytes:
            os.truncate(self.rollouts, self._complete_bytes)
            self._read_bytes = self._complete_bytes

    def read_problems(self) -> dict[int, GradedProblem]:
        """Return the completed problems by position."""
        problems = read_graded_problems(self.rollouts, GradedProblem) if self.rollouts.exists() else ()
        return {problem.position: problem for problem in problems}


def run_evaluation(request: EvalRequest, console: Console | None = None) -> Summary:
    """Sample the problems that have no rollouts in `request.out`, then write, print and return the summary.

    Raises:
        ConfigError: The request is invalid, or `request.out` belongs to another evaluation.
        DataError: A source is unreadable.
        RunError: verl failed, or some rollouts did.
    """
    console = console or Console()
    plan = EvalPlan(request)
    with sample_problems(plan, console) as directory:
        problems = [problem for _, problem in sorted(directory.read_problems().items())]
        labelled = [problem for problem in problems if problem.labelled]
        sources = summarize_sources(problems)
        summary = Summary(model=plan.model, temperature=request.temperature, top_p=request.top_p, sources=sources)
        atomic_write.write_file(directory.summary, summary.model_dump_json(indent=2) + "\n")
        if wrong_majorities := find_wrong_majorities(labelled, request.wrong_share):
            rows = [plan.problems[problem.position] for problem in wrong_majorities]
            data.write_problems(rows, directory.wrong_majority)
        else:
            directory.wrong_majority.unlink(missing_ok=True)
    for source in summary.sources:
        _print_summary(source, console)
    if labelled:
        count = f"{len(wrong_majorities):,}" + (f", in {directory.wrong_majority}" if wrong_majorities else "")
        print_lines(console, f"Problems with a wrong majority of over {request.wrong_share:.0%}: {count}")
    print_lines(console, f"The summary is in {directory.summary}, and the responses in {directory.rollouts}")
    return summary


@contextmanager
def sample_problems(plan: EvalPlan, console: Console, overwrite: bool | None = None) -> Iterator[EvalDirectory]:
    """Sample the problems that have no rollouts in `plan.out`, and yield that directory while it is locked.

    Args:
        overwrite: Whether to delete rollouts of other settings, or None for a command without `--overwrite`.

    Raises:
        ConfigError: `plan.out` belongs to another evaluation.
        RunError: verl failed, or some rollouts did.
    """
    directory, identity = EvalDirectory(plan.out), plan.build_identity()
    directory.check_ownership(identity, overwrite=overwrite)
    with directory.acquire_lock():
        if directory.check_ownership(identity, overwrite=overwrite):
            directory.delete_run([plan.model, *plan.request.data])
        directory.drop_unfinished_line()
        print_lines(console, *plan.summary_lines)
        graded = directory.read_problems()
        if _has_other_problems(plan, graded):
            if not overwrite:
                raise ConfigError(f"{plan.out} contains responses to other unlabelled problems. Choose a new --out.")
            directory.delete_run([plan.model, *plan.request.data])
            graded = {}
        if missing_positions := sorted(range(len(plan.problems)) - graded.keys()):
            directory.write_record(identity)
            data.write_problems(plan.problems, directory.data / "problems.parquet")
            _launch_sampling(plan, directory, identity, missing_positions, console)
            if failed_count := len(plan.problems) - len(directory.read_problems()):
                raise RunError(
                    f"Rollouts of {failed_count:,} problems failed. See {directory.log}, then rerun the command."
                )
        yield directory


def format_dry_run(request: EvalRequest, overwrite: bool | None = None) -> str:
    """Validate `request`, write its data to the user's cache, and return the shell command that would sample it."""
    plan = EvalPlan(request)
    EvalDirectory(plan.out).check_ownership(plan.build_identity(), overwrite=overwrite)
    return plan.build_command(range(len(plan.problems)), get_cache_directory()).format_shell_command()


def _has_other_problems(plan: EvalPlan, graded: dict[int, GradedProblem]) -> bool:
    """Return whether an unlabelled problem, which the identity may not cover, has changed or moved."""
    ids = {position: problem.id for position, problem in enumerate(plan.problems)}
    return any(ids.get(position) != problem.id for position, problem in graded.items())


def _launch_sampling(
    plan: EvalPlan, directory: EvalDirectory, identity: dict, positions: list[int], console: Console
) -> None:
    command = plan.build_command(positions, directory.data)
    command.hardware.check_requirements(command.config)
    directory.write_record(identity, **command.build_record())
    limit = "up to " * plan.request.stop_votes
    description = f"Sampling {limit}{plan.request.samples} responses to each of {len(positions):,} problems"
    print_lines(console, f"{description} on {command.hardware}. verl's log: {directory.log}")
    with create_progress_bar("problem", len(plan.problems), directory, console) as bar:
        # The plugin's messages concern training, so they are not shown.
        launch_verl(command, directory, lambda: bar.update(bar.task_ids[0], completed=directory.get_saved_step()), None)


def _print_summary(source: SourceSummary, console: Console) -> None:
    labelled = f", {source.labelled:,} of them labelled" if 0 < (source.labelled or 0) < source.problems else ""
    print_lines(console, "", f"{source.source}: {source.problems:,} problems{labelled}; 95% intervals over problems")
    table = Table(show_header=False, box=None)
    for name, estimate in source.figures.items():
        table.add_row(CAPTIONS.get(name, name), Text(str(estimate)))
    console.print(table)
    if source.predicted:
        outcome_counts = ", ".join(f"{name} {count:,}" for name, count in source.predicted.items())
        print_lines(console, f"Sharpening predicts: {outcome_counts}")
    else:
        print_lines(console, _NO_LABELS_NOTE)
