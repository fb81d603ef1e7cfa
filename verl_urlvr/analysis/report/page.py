"""Compute the tables and charts of a set of runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, product
from statistics import fmean

import numpy as np

from verl_urlvr.analysis.probe_results import Ranking
from verl_urlvr.analysis.report import charts, comparisons, metric_names
from verl_urlvr.analysis.report.charts import Chart, Line, Point
from verl_urlvr.analysis.report.metric_names import ACCURACY, ACCURACY_BY_TOKENS
from verl_urlvr.analysis.report.run_groups import CONTROLS, RunGroup, group_runs, shorten_paths
from verl_urlvr.analysis.report.runs import Curve, Run, get_validation_source, handle_read_errors, log_skipped_file
from verl_urlvr.analysis.report.tables import Cell, Table, build_comparison_table, build_run_row, build_run_table
from verl_urlvr.analysis.sharpening import count_outcomes
from verl_urlvr.errors import ConfigError, suggest_name
from verl_urlvr.monitor.metrics_file import get_validation_accuracy
from verl_urlvr.utils.json_io import read_json

MAX_REWARD_CHARTS = 24

_MAX_FIGURE_REWARD_CHARTS = 5
_CONTROL_COLORS = dict(zip(CONTROLS, ["#111827", "#8b929e", "#b39b7d"], strict=True))
_ACCURACIES = (ACCURACY, ACCURACY_BY_TOKENS)
_REWARD_METRICS = ("urlvr/reward", "urlvr/ground_truth_reward")


@dataclass(frozen=True)
class ReportOptions:
    """Each field is the flag of `urlvr report` with the same name."""

    title: str = "Training report"
    metrics: Sequence[str] = ()
    baseline: str | None = None
    token_budget: float | None = None
    per_seed: bool = False


@dataclass(frozen=True)
class SeedRange:
    """Store the mean, minimum and maximum of a value over seeds."""

    mean: float
    low: float
    high: float


def _get_source_curve(source: str, run: Run) -> Curve:
    def get_source_accuracy(data: Mapping[str, float]) -> float | None:
        return get_validation_accuracy({name: data[name] for name in data if get_validation_source(name) == source})

    return run.get_curve(get_source_accuracy)


def _get_metric_curve(name: str, run: Run) -> Curve:
    if name in _ACCURACIES:
        return run.validation_curve if name == ACCURACY else run.accuracy_by_tokens
    return run.get_curve(name)


class Page:
    """Provide the tables and charts of `runs`."""

    def __init__(self, runs: Sequence[Run], options: ReportOptions = ReportOptions()) -> None:
        self.options, self.groups = options, group_runs(runs)
        self.paths = dict(zip((run.path for run in runs), shorten_paths([run.path for run in runs]), strict=True))
        self.outcomes = count_outcomes(run.outcome for run in runs if run.outcome)
        self._logged_names = {name: None for run in runs for data in run.steps.values() for name in data}
        self._metrics = [f"urlvr/{name}" if f"urlvr/{name}" in self._logged_names else name for name in options.metrics]
        self.reward_metrics = list(filter(metric_names.is_reward_metric, self._logged_names))
        matches = [group for group in self.groups if options.baseline in (group.name, group.arm_name)]
        self._baseline = matches[0] if options.baseline and matches else None
        styles, control_colors = cycle(product(charts.LINE_STYLES, charts.LINE_COLORS)), dict(_CONTROL_COLORS)
        self.line_styles: dict[RunGroup, tuple[str, str]] = {}
        for group in self.groups:
            if group.method in CONTROLS:
                # Only the first group of each control method gets its reserved color.
                self.line_styles[group] = ("dashed", control_colors.pop(group.method, "") or next(styles)[1])
            else:
                self.line_styles[group] = next(styles)

    def check_options(self) -> None:
        """Raise ConfigError if the options name a metric or a baseline that the runs lack."""
        names = {name.removeprefix("urlvr/") for name in self._logged_names if not name.startswith(("val-", "timing"))}
        for name in self._metrics:
            if not self._build_metric_charts([name]):
                hint = suggest_name(name, names) if name not in _ACCURACIES else "It needs --val."
                raise ConfigError(f"--metric {name} has no values in these runs. {hint}")
        if (baseline := self.options.baseline) and not self._baseline:
            hint = suggest_name(baseline, (group.arm_name or group.name for group in self.groups))
            raise ConfigError(f"--baseline {baseline} is not an arm or a method of these runs. {hint}")

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The tables that have rows, by name."""
        tables = {"comparisons": build_comparison_table(comparisons.compare_at_last_step(self.groups, self._baseline))}
        if budget := self.options.token_budget or comparisons.find_common_budget(self.groups):
            rows = comparisons.compare_at_budget(self.groups, self._baseline, budget)
            tables["budget"] = build_comparison_table(rows, budget)
        tables["runs"] = build_run_table(self.groups)
        return {name: table for name, table in tables.items() if table.rows}

    def build_group_table(self, group: RunGroup) -> Table:
        """Return one row for each run of `group`, named by its directory."""
        rows = [{"Run": Cell(self.paths[run.path], run.outcome or ""), **build_run_row(run)} for run in group.runs]
        return Table("", "", rows)

    def summarize_accuracy(self, group: RunGroup, stage: str) -> SeedRange | None:
        """Return the validation accuracy over seeds at "start", "last" or "best", or None if no run has it."""

        def get_accuracy(run: Run) -> float | None:
            curve = run.validation_curve
            return {"start": curve.get(0), "last": run.last_accuracy, "best": max(curve.values(), default=None)}[stage]

        values = [value for value in map(get_accuracy, group.runs) if value is not None]
        return SeedRange(fmean(values), min(values), max(values)) if values else None

    def read_rankings(self) -> list[Ranking]:
        """Read each `probe.json`, which `urlvr probe` writes next to its run directories."""
        rankings = []
        for path in dict.fromkeys(run_path.parent / "probe.json" for run_path in self.paths):
            with handle_read_errors(path, log_skipped_file):
                rankings.append(read_json(path, Ranking))
        return [ranking for ranking in rankings if ranking and ranking.models]

    def build_sections(self) -> dict[str, list[Chart]]:
        """Build the charts that compare the groups, by heading."""
        sources = sorted({source for group in self.groups for source in group.sources})
        source_charts = [
            self._build_chart(f"Validation accuracy on {source}", partial(_get_source_curve, source), is_percent=True)
            for source in (sources if len(sources) > 1 else ())
        ]
        sections = {
            "Selected metrics": self._build_metric_charts(self._metrics),
            "With labels": [
                *self._build_metric_charts(_ACCURACIES),
                *source_charts,
                *self._build_metric_charts(list(metric_names.LABELLED_TITLES)),
            ],
            "Without labels": self._build_metric_charts(list(metric_names.LABEL_FREE_TITLES)),
            "Logged by the rewards": self._build_metric_charts(self.reward_metrics[:MAX_REWARD_CHARTS]),
        }
        return {heading: section for heading, section in sections.items() if section}

    def build_figure_charts(self) -> list[Chart]:
        """Build the panels of the exported figure."""
        default_names = [*metric_names.FIGURE_METRICS, *self.reward_metrics[:_MAX_FIGURE_REWARD_CHARTS]]
        return self._build_metric_charts(self._metrics or default_names)

    def build_group_charts(self, group: RunGroup) -> list[Chart]:
        """Build the charts of one group: validation accuracy against its controls, and proxy against true reward."""
        alarm_steps = [min(run.alarms.values()) for run in group.runs if run.alarms]
        collapse_steps = [run.collapse_step for run in group.runs if run.collapse_step is not None]
        build_chart = partial(Chart, alarm_steps=alarm_steps, collapse_steps=collapse_steps)
        start, group_charts = self.summarize_accuracy(group, "start"), []
        if group.sources:
            compared = (group, *group.find_controls(self.groups))
            lines = [self._build_line(other, partial(_get_metric_curve, ACCURACY)) for other in compared]
            baseline = start.mean if start else None
            group_charts.append(build_chart("Validation accuracy", lines, baseline, is_percent=True))
        proxy_curves, true_curves = ([run.get_curve(name) for run in group.runs] for name in _REWARD_METRICS)
        values = [value for curve in proxy_curves for value in curve.values()]
        has_right_axis = any(true_curves) and bool(values) and not (min(values) >= 0 and 0.05 < max(values) <= 1)
        proxy_name = "proxy reward" + ", right axis" * has_right_axis
        lines = [
            Line("true reward", _CONTROL_COLORS["ground_truth"], true_curves),
            Line(proxy_name, "#7e3ff2", proxy_curves, is_on_right_axis=has_right_axis),
        ]
        title = "Proxy against true reward" if any(true_curves) else "Proxy reward (the true reward requires labels)"
        return [chart for chart in (*group_charts, build_chart(title, lines)) if chart.visible_lines]

    def _build_metric_charts(self, names: Sequence[str]) -> list[Chart]:
        metric_charts = []
        for name in names:
            title, is_accuracy = metric_names.TITLES.get(name, name.removeprefix("urlvr/")), name in _ACCURACIES
            title += ", mean over sources" * (name == ACCURACY and any(len(g.sources) > 1 for g in self.groups))
            is_percent = is_accuracy or name in metric_names.LABELLED_TITLES
            chart = self._build_chart(title, partial(_get_metric_curve, name), is_percent=is_percent)
            if name == ACCURACY and self.options.per_seed:
                pairs = zip(chart.lines, self.groups, strict=True)
                chart = replace(chart, lines=[replace(line, points=_find_guard_points(g)) for line, g in pairs])
            metric_charts.append(replace(chart, is_by_tokens=name == ACCURACY_BY_TOKENS))
        return [chart for chart in metric_charts if chart.visible_lines]

    def _build_chart(self, title: str, get_curve: Callable[[Run], Curve], *, is_percent: bool) -> Chart:
        return Chart(title, [self._build_line(group, get_curve) for group in self.groups], is_percent=is_percent)

    def _build_line(self, group: RunGroup, get_curve: Callable[[Run], Curve]) -> Line:
        style_name, color = self.line_styles[group]
        return Line(group.name, color, list(map(get_curve, group.runs)), style_name, is_per_seed=self.options.per_seed)


def _find_guard_points(group: RunGroup) -> list[Point]:
    """Return each run's first alarm and handed-over model, on its line of validation accuracy."""
    points = []
    for run in filter(lambda run: run.validation_curve, group.runs):
        steps = {("first alarm", "x"): min(run.alarms.values(), default=None)}
        steps["model handed over", "o"] = run.selection.step if run.selection else None
        for (name, marker), step in steps.items():
            if step is not None and step <= max(run.validation_curve):
                accuracy = np.interp(step, list(run.validation_curve), list(run.validation_curve.values()))
                points.append(Point(name, marker, step, float(accuracy)))
    return points
