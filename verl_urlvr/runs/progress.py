"""Show a run on the terminal: a progress bar and one line per step."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from verl_urlvr.monitor.metrics_file import get_validation_accuracy, read_metrics
from verl_urlvr.monitor.run_directory import RunDirectory

_METRIC_BY_LABEL = {
    "reward": "urlvr/reward",
    "majority": "urlvr/majority_ratio",
    "no answer": "urlvr/no_answer_rate",
    "entropy": "actor/entropy",
    "label accuracy": "urlvr/label_accuracy",
}
_FAILURE_COUNTS = ("urlvr/short_groups", "urlvr/groups_of_one", "urlvr/failed_groups")


def print_lines(console: Console, *lines: str) -> None:
    """Print `lines` without markup, highlighting or wrapping."""
    console.print("\n".join(lines), markup=False, highlight=False, soft_wrap=True)


def create_progress_bar(unit: str, total: int, directory: RunDirectory, console: Console) -> Progress:
    """Return a bar with one task of `total` units, starting at the progress saved in `directory`."""
    columns = (MofNCompleteColumn(), BarColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    bar = Progress(unit, *columns, console=console, speed_estimate_period=3600, refresh_per_second=1)
    bar.add_task("", total=total, completed=directory.get_saved_step())
    return bar


class StepPrinter:
    """Follows a run's metrics file."""

    def __init__(self, directory: RunDirectory, bar: Progress) -> None:
        self._metrics_path, self._bar = directory.metrics, bar
        self._last_step = directory.get_saved_step() or -1
        self._file_version = self._get_file_version()

    def print_new_steps(self) -> None:
        """Print each step that was logged since the last call, and advance the bar."""
        if (version := self._get_file_version()) != self._file_version:
            self._file_version = version
            for step, metrics in read_metrics(self._metrics_path).items():
                if step > self._last_step:
                    self._last_step = step
                    print_lines(self._bar.console, _format_step(step, metrics))
                    self._bar.update(self._bar.task_ids[0], completed=step)

    def _get_file_version(self) -> tuple[int, int] | None:
        status = self._metrics_path.stat() if self._metrics_path.exists() else None
        return status and (status.st_size, status.st_mtime_ns)


def _format_step(step: int, data: Mapping[str, Any]) -> str:
    values = {label: data.get(name) for label, name in _METRIC_BY_LABEL.items()}
    values["validation"] = get_validation_accuracy(data)
    fields = [f"step {step:>3}", *(f"{label} {value:.3f}" for label, value in values.items() if value is not None)]
    if failure_count := sum(data.get(name) or 0 for name in _FAILURE_COUNTS):
        fields.append(f"(rollouts failed in {failure_count:.0f} groups; see verl's log)")
    if data.get("actor/grad_norm", 0) is None:  # The metrics file stores null for NaN and infinity.
        fields.append("(the gradient was not finite, so verl skipped the update)")
    return "  ".join(fields)
