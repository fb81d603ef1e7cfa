"""The runs of a recorded `urlvr sweep` command line."""

from pathlib import Path

import typer

from verl_urlvr.cli import app
from verl_urlvr.cli.sweep import get_train_flags
from verl_urlvr.runs.sweep_plan import SweepRequest, parse_arm, plan_sweep
from verl_urlvr.runs.train_arguments import TrainArguments


def plan_runs(arguments):
    """Return the runs of a sweep that names each of its arms with --arm."""
    values, flags = (
        typer.main.get_command(app).commands["sweep"].make_context("sweep", arguments).params,
        get_train_flags(),
    )
    shared, arms = (
        TrainArguments.parse_words(values["arguments"], flags),
        [parse_arm(text, flags) for text in values["arm"]],
    )
    return plan_sweep(SweepRequest(out=Path(values["out"]), shared=shared, arms=arms, seeds=values["seed"]))
