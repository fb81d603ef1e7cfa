"""`urlvr report`."""

from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags

# `urlvr sweep` has these flags too.
Title = Annotated[str, typer.Option(help="The page's heading.", rich_help_panel="Report")]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric",
        help="A panel: accuracy, accuracy_by_tokens or any logged metric. May be repeated.",
        rich_help_panel="Report",
    ),
]
Baseline = Annotated[
    str | None, typer.Option(help="An arm or a method to compare the others with.", rich_help_panel="Report")
]
TokenBudget = Annotated[
    int | None,
    typer.Option(
        min=1, help="Compare at this many sampled tokens; by default the smallest run's.", rich_help_panel="Report"
    ),
]
PerSeed = Annotated[
    bool, typer.Option("--per-seed", help="Draw a line per seed instead of their mean.", rich_help_panel="Report")
]


def create_report(
    directories: Annotated[list[Path], typer.Argument(help="Directories of runs or evaluations, or their parents.")],
    out: Annotated[Path, typer.Option(help="A page (.html), a figure (.pdf, .svg, .png) or tables (.csv, .md, .tex).")],
    table: Annotated[
        list[str] | None, typer.Option(help="For tables: comparisons, budget or runs. May be repeated.")
    ] = None,
    title: Title = "Training report",
    metrics: Metrics = None,
    baseline: Baseline = None,
    token_budget: TokenBudget = None,
    per_seed: PerSeed = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Compare one or many runs, as a self-contained page, a figure or tables."""
    from verl_urlvr.analysis.report.page import ReportOptions
    from verl_urlvr.analysis.report.writer import write_report

    options = ReportOptions(title, metrics or (), baseline, token_budget, per_seed)
    typer.echo(f"Wrote {write_report(directories, out, options, table or (), overwrite=overwrite)}")
