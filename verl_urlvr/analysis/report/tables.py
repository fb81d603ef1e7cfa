"""The report's tables, independent of their file format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from verl_urlvr.analysis.report.comparisons import Comparison
from verl_urlvr.analysis.report.run_groups import RunGroup
from verl_urlvr.analysis.report.runs import Run

MISSING = "–"

# Below this gain at the peak, the share that was kept is mostly noise.
_MIN_GAIN = 0.01
_SCOPE_MARKS = {"seeds and problems": "", "problems": "†", "seeds": "‡"}
_NOTES_BY_MARK = {
    "†": "† Over problems only: other seeds may differ by more.",
    "‡": "‡ Over seeds only: other problems may differ by more.",
}
_ESTIMATE_NOTE = "Estimated token counts are derived from other metrics, and omit rollouts that a reward generated."


@dataclass(frozen=True)
class Cell:
    """Store a cell's text, its secondary text, and its unrounded values by CSV column."""

    text: str
    note: str = ""
    values: Mapping[str, str | float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """Store a table. Each row maps the same headings to its cells."""

    title: str
    note: str
    rows: Sequence[Mapping[str, Cell]]

    @property
    def headings(self) -> list[str]:
        """The headings of the columns that have a value in some row."""
        headings = self.rows[0] if self.rows else ()
        return [heading for heading in headings if any(row[heading].text != MISSING for row in self.rows)]


def build_comparison_table(comparisons: Sequence[Comparison], budget: float | None = None) -> Table:
    """Return one row per comparison. `budget` is the token count at which they were made, if any."""
    rows = [_build_comparison_row(comparison, budget) for comparison in comparisons]
    notes = ["Validation accuracy in percent. Differences are paired by seed and by problem, with 95% intervals."]
    notes += [note for mark, note in _NOTES_BY_MARK.items() if any(mark in r["95% interval"].text for r in rows)]
    if any(comparison.interval and comparison.interval.scope != "problems" for comparison in comparisons):
        notes.append("Seeds are assumed to vary normally.")
    if budget is None:
        notes.append("Two runs are compared at the last step at which both were validated.")
        return Table("Differences at the last step", " ".join(notes), rows)
    notes.append("Accuracy is interpolated between validations.")
    notes += [_ESTIMATE_NOTE] * any(run.tokens.is_estimate for c in comparisons for run in c.group.runs)
    return Table(f"Differences at {budget:,.0f} sampled tokens", " ".join(notes), rows)


def build_run_table(groups: Sequence[RunGroup]) -> Table:
    """Return one row per run."""
    rows = [
        {"Method": _build_cell("method", group.name), **build_run_row(run)} for group in groups for run in group.runs
    ]
    notes = [
        "Validation accuracy in percent. The peak is chosen with labels, on the problems that it is reported on.",
        "Gain kept is the handed-over model's share of the gain from step 0 to the peak.",
        *[_ESTIMATE_NOTE] * any(run.tokens.is_estimate for group in groups for run in group.runs),
    ]
    return Table("Runs", " ".join(notes), rows)


def build_run_row(run: Run) -> dict[str, Cell]:
    """Return the cells that describe `run`, by heading."""
    curve, selection, tokens, step_count = run.validation_curve, run.selection, run.tokens, max(run.steps, default=0)
    final_step, criterion = (selection.step, selection.criterion) if selection else (None, None)
    final = _build_accuracy_cell(run, "handed_over", final_step)
    final_note = final.note + ", chosen with labels" * (criterion == "labels")
    gain = max(curve.values()) - curve[0] if 0 in curve else 0
    kept_share = (curve[final_step] - curve[0]) / gain if gain >= _MIN_GAIN and final_step in curve else None
    alarm_step = min(run.alarms.values(), default=None)
    alarms = ", ".join(f"{name} at {step}" for name, step in run.alarms.items())
    status = "stopped" if run.stop_record else "" if run.is_finished else "unfinished"
    return {
        "Seed": _build_cell("seed", run.seed),
        "Steps": Cell(str(step_count), status, {"steps": step_count, "status": status or "finished"}),
        "Step 0": _build_cell("initial_accuracy", curve.get(0), _format_percent),
        "Peak": _build_accuracy_cell(run, "peak", run.best_step),
        "Last": _build_accuracy_cell(run, "last", max(curve, default=0) or None),
        "Alarms": Cell(alarms or MISSING, values={"alarm_step": alarm_step, "alarms": alarms}),
        "Kept by the guard": _build_accuracy_cell(run, "guard_kept", None if run.stored_selection else run.kept_step),
        "Handed over": Cell(final.text, final_note, {**final.values, "handed_over_criterion": criterion}),
        "Gain kept": _build_cell("gain_kept", kept_share, "{:.0%}".format),
        "Collapse step": _build_cell("collapse_step", run.collapse_step),
        "Sampled tokens": Cell(
            MISSING if tokens.total is None else f"{tokens.total:,.0f}",
            "estimated" * tokens.is_estimate,
            {"sampled_tokens": tokens.total, "tokens_are_estimated": tokens.is_estimate},
        ),
        "Guard's tokens": _build_cell("guard_token_share", tokens.guard_share, "{:.1%}".format),
    }


def _format_percent(value: float) -> str:
    return f"{100 * value:.1f}"


def _format_points(value: float) -> str:
    return f"{100 * value:+z.1f}"


def _build_cell(column: str, value: Any, format_value: Callable[[Any], str] = str) -> Cell:
    return Cell(MISSING if value is None else format_value(value), values={column: value})


def _build_accuracy_cell(run: Run, prefix: str, step: int | None) -> Cell:
    accuracy = None if step is None else run.validation_curve.get(step)
    values = {f"{prefix}_accuracy": accuracy, f"{prefix}_step": step}
    if step is None:
        return Cell(MISSING, values=values)
    return Cell("not validated" if accuracy is None else _format_percent(accuracy), f"step {step}", values)


def _build_comparison_row(comparison: Comparison, budget: float | None) -> dict[str, Cell]:
    interval, first_step, last_step = comparison.interval, min(comparison.steps), max(comparison.steps)
    steps = "–".join(dict.fromkeys(f"{step:.1f}".removesuffix(".0") for step in (first_step, last_step)))
    interval_cell = Cell("too few seeds and problems", values=dict.fromkeys(["low", "high", "interval_scope"]))
    if interval:
        text = f"[{_format_points(interval.low)}, {_format_points(interval.high)}]{_SCOPE_MARKS[interval.scope]}"
        interval_cell = Cell(
            text, values={"low": interval.low, "high": interval.high, "interval_scope": interval.scope}
        )
    return {
        "Method": _build_cell("method", comparison.group.name),
        "Reference": _build_cell("reference", comparison.reference.name if comparison.reference else "step 0"),
        "Seeds": _build_cell("seeds", len(comparison.steps)),
        "Step": Cell(steps, values={"min_step": first_step, "max_step": last_step, "token_budget": budget}),
        "Accuracy": _build_cell("accuracy", comparison.accuracy, _format_percent),
        "Reference accuracy": _build_cell("reference_accuracy", comparison.reference_accuracy, _format_percent),
        "Difference": _build_cell("difference", comparison.difference, _format_points),
        "95% interval": interval_cell,
    }
