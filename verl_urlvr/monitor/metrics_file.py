"""`metrics.jsonl`: one line of the form `{"step": N, "data": {...}}` per step."""

import re
from collections.abc import Mapping
from itertools import starmap
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic_core import from_json, to_json

from verl_urlvr.errors import DataError
from verl_urlvr.utils import atomic_write

MetricsByStep = dict[int, dict[str, Any]]


def read_metrics(path: Path) -> MetricsByStep:
    """Return the metrics by step. A truncated last line is skipped, and a missing file has no steps.

    Raises:
        DataError: Any other line is malformed.
    """
    steps: MetricsByStep = {}
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip():
                entry = from_json(line.decode("utf-8-sig"), allow_inf_nan=False)
                steps.setdefault(int(entry["step"]), {}).update(entry["data"])
        except (ValueError, KeyError, TypeError) as error:
            if line_number < len(lines):
                message = f"{path}, line {line_number}, is not a step's metrics ({error!r}). Repair or remove it."
                raise DataError(message) from None
    return steps


def get_validation_accuracy(data: Mapping[str, Any]) -> float | None:
    """Return the mean accuracy over the validation sources in one step's `data`, or None without validation."""
    values = [value for name, value in data.items() if re.fullmatch(r"val-core/.*/acc/mean@\d+", name)]
    return fmean(values) if values else None


class MetricsFile:
    """Write `metrics.jsonl`, as a logger for verl's `Tracking`.

    Args:
        resume_step: The last step to preserve. Later steps are dropped, since they will run again.
        checkpoint_path: The metrics file in the checkpoint, which supplies a step that `path` lacks.
    """

    def __init__(self, path: Path, resume_step: int = 0, checkpoint_path: Path | None = None) -> None:
        self.path = path
        self._restored: MetricsByStep = {}
        if resume_step:
            self._restored = read_metrics(checkpoint_path) if checkpoint_path else {}
            self._restored.update({step: data for step, data in read_metrics(path).items() if step <= resume_step})
        self._rewrite_file()

    def log(self, data: Mapping[str, Any], step: int) -> None:
        """Write the numbers and strings in `data` as the metrics of `step`."""
        scalars = {name: value.item() if hasattr(value, "item") else value for name, value in data.items()}
        scalars = {name: value for name, value in scalars.items() if isinstance(value, Real | str)}
        if step in self._restored:  # verl validates again at the step that it resumes from.
            self._restored[step] = {**scalars, **self._restored[step]}
            self._rewrite_file()
            return
        with self.path.open("ab") as file:
            file.write(_format_line(step, scalars))

    def _rewrite_file(self) -> None:
        atomic_write.write_file(self.path, b"".join(starmap(_format_line, sorted(self._restored.items()))))


def _format_line(step: int, data: Mapping[str, Any]) -> bytes:
    return to_json({"step": step, "data": data}, inf_nan_mode="null") + b"\n"
