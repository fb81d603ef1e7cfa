"""Draw charts. They contain only numbers: names go in the page or the figure, which escapes them."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from verl_urlvr.analysis.report.runs import Curve

ALARM_COLOR, COLLAPSE_COLOR, AXIS_COLOR = "#b45309", "#b91c1c", "#4b5563"
LINE_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7e3ff2", "#8c564b", "#a3a500"]
LINE_STYLES: dict[str, Any] = {"solid": "-", "dashed": (0, (4, 2)), "dotted": (0, (1, 1.5))}

# A longer curve is drawn as means over adjacent steps.
MAX_POINTS = 150
_MAX_MARKED_POINTS = 30
_MIN_RELATIVE_SPAN, _MIN_RATE_SPAN = 0.2, 0.1

POINT_STYLE: dict[str, Any] = {"color": "black", "linestyle": "none", "markersize": 5, "zorder": 3}
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "urlvr",
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    **dict.fromkeys(["axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], AXIS_COLOR),
}


@dataclass(frozen=True)
class Point:
    """Describe a marker on a line."""

    name: str
    marker: str
    step: int
    value: float


@dataclass(frozen=True)
class Line:
    """Describe one line of a chart, with one curve per seed. `is_per_seed` draws them instead of their mean."""

    name: str
    color: str
    curves: Sequence[Curve]
    style_name: str = "solid"
    is_on_right_axis: bool = False
    is_per_seed: bool = False
    points: Sequence[Point] = ()


@dataclass(frozen=True)
class Chart:
    """Describe one chart. `baseline` is the value of a horizontal line. `is_by_tokens` makes the x-axis tokens."""

    title: str
    lines: Sequence[Line]
    baseline: float | None = None
    alarm_steps: Sequence[int] = ()
    collapse_steps: Sequence[int] = ()
    is_percent: bool = False
    is_by_tokens: bool = False

    @property
    def visible_lines(self) -> list[Line]:
        return [line for line in self.lines if any(line.curves)]

    def render_data_url(self) -> str:
        """Render the chart as a data URL. An SVG in an image element can neither run scripts nor fetch resources."""
        with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
            figure = Figure(figsize=(4.8, 2.8))
            has_right_axis = any(line.is_on_right_axis for line in self.visible_lines)
            self.draw_chart(figure.add_axes((0.125, 0.155, 0.755 if has_right_axis else 0.845, 0.785)))
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

    def draw_chart(self, axes: Axes) -> None:
        """Draw the chart on `axes`, without its title and legend."""
        right_axes = axes.twinx() if any(line.is_on_right_axis for line in self.visible_lines) else axes
        for line in self.visible_lines:
            _draw_line(right_axes if line.is_on_right_axis else axes, line, self.is_by_tokens)
            if line.is_on_right_axis:
                right_axes.spines.right.set(visible=True, color=line.color)
                right_axes.tick_params(colors=line.color)
        if self.baseline is not None:
            axes.axhline(self.baseline, color=AXIS_COLOR, linewidth=0.8, linestyle=LINE_STYLES["dotted"])
        for each_axes in {axes, right_axes}:
            _widen_value_axis(each_axes, self.is_percent)
        markers = (self.alarm_steps, ALARM_COLOR, "v"), (self.collapse_steps, COLLAPSE_COLOR, "X")
        for steps, color, marker in markers:
            for step in set(steps):
                axes.axvline(step, color=color, linewidth=0.8, alpha=0.6)
                axes.plot(step, 1, marker, color=color, transform=axes.get_xaxis_transform(), clip_on=False)
        axes.set_xlabel("sampled tokens" if self.is_by_tokens else "step", labelpad=2)
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        if self.is_by_tokens:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if self.is_percent:
            axes.yaxis.set_major_formatter(lambda value, _: f"{round(100 * value, 6):g}%")
        axes.grid(axis="y", color="#e5e7eb", linewidth=0.6)


def _widen_value_axis(axes: Axes, is_percent: bool) -> None:
    """Give the y-axis a minimum span, so that a nearly constant value does not fill the chart with its noise."""
    low, high = axes.dataLim.intervaly
    span = _MIN_RATE_SPAN if is_percent else _MIN_RELATIVE_SPAN * max(abs(low), abs(high)) or 1
    if high - low < span:
        bottom = (low + high - span) / 2
        bottom = max(bottom, 0) if low >= 0 else bottom
        bottom = min(bottom, 1 - span) if is_percent else bottom
        axes.set_ylim(bottom - 0.05 * span, bottom + 1.05 * span)


def align_curves(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps that all `curves` have, and one row of values per curve.

    A mean over the remaining seeds would jump upwards wherever a failing seed stops.
    """
    steps = sorted(set.intersection(*map(set, curves)))
    return np.array(steps, float), np.array([[curve[step] for step in steps] for curve in curves])


def downsample_curve(values: np.ndarray) -> np.ndarray:
    """Reduce the last axis to at most `MAX_POINTS` means of adjacent values."""
    if values.shape[-1] <= MAX_POINTS:
        return values
    return np.stack([part.mean(-1) for part in np.array_split(values, MAX_POINTS, axis=-1)], -1)


def _interpolate_curves(curves: Sequence[Curve]) -> list[Curve]:
    """Return `curves` with values at common positions, up to the end of the shortest. Seeds differ in their tokens."""
    start, end = max(map(min, curves)), min(map(max, curves))
    positions = sorted({position for curve in curves for position in curve if start <= position <= end})
    return [
        dict(zip(positions, np.interp(positions, list(curve), list(curve.values())), strict=True))
        | {position: value for position, value in curve.items() if position > end}
        for curve in curves
    ]


def _draw_line(axes: Axes, line: Line, should_interpolate: bool) -> None:
    curves = [curve for curve in line.curves if curve]
    style: dict = {"color": line.color, "linestyle": LINE_STYLES[line.style_name]}
    for point in line.points:
        axes.plot(point.step, point.value, marker=point.marker, **POINT_STYLE)
    if line.is_per_seed:
        for curve in curves:
            marker = "o" if len(curve) == 1 else None
            axes.plot(*downsample_curve(np.array(list(curve.items())).T), linewidth=1.1, marker=marker, **style)
        return
    has_markers = line.style_name == "solid" and not (should_interpolate and len(curves) > 1)
    curves = _interpolate_curves(curves) if should_interpolate else curves
    steps, values = align_curves(curves)
    if len(steps):
        x, y = downsample_curve(steps), downsample_curve(values)
        marker = "o" if len(x) == 1 or (len(x) <= _MAX_MARKED_POINTS and has_markers) else None
        axes.plot(x, y.mean(0), linewidth=1.6, marker=marker, markersize=2.5, **style)
        if len(curves) > 1:
            axes.fill_between(x, y.min(0), y.max(0), color=line.color, alpha=0.15, linewidth=0)
    for curve in curves:
        tail = np.array([point for point in curve.items() if not len(steps) or point[0] >= steps[-1]])
        if len(tail) > 1:
            axes.plot(*downsample_curve(tail.T), linewidth=0.7, **style)
