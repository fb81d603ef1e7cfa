"""`urlvr sweep`."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from verl_urlvr.cli import flags, report, train
from verl_urlvr.errors import ConfigError, RunError, UrlvrError
from verl_urlvr.runs.requirements import require_training_environment

# Flags of `urlvr train` pass through to `arguments`.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}


def run_sweep(
    out: Annotated[Path, typer.Option(help="The directory of the runs and the report. The same command resumes it.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(help="Flags and overrides of `urlvr train`, for every run. KEY=A,B runs each of the values."),
    ] = None,
    method: Annotated[list[str] | None, typer.Option(help="A reward or a preset to run. May be repeated.")] = None,
    control: Annotated[list[str] | None, typer.Option(help="ground_truth, random or format. May be repeated.")] = None,
    arm: Annotated[
        list[str] | None, typer.Option(help="A name, then its own arguments, in one string. May be repeated.")
    ] = None,
    arms: Annotated[Path | None, typer.Option(help="A YAML file of named arms.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="A seed to run each arm with. May be repeated.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Concurrent runs, which divide the GPUs or the cores.")] = 1,
    title: report.Title = "Sweep report",
    metrics: report.Metrics = None,
    baseline: report.Baseline = None,
    token_budget: report.TokenBudget = None,
    per_seed: report.PerSeed = False,
    dry_run: flags.DryRun = False,
) -> None:
    """Train methods x seeds x overrides with controls, and write a report that compares them."""
    require_training_environment()
    from verl_urlvr.analysis.report.page import ReportOptions
    from verl_urlvr.runs import sweep_plan, sweep_report
    from verl_urlvr.runs.sweep import Sweep
    from verl_urlvr.runs.train_arguments import TrainArguments

    flag_table = get_train_flags()
    request = sweep_plan.SweepRequest(
        out=out,
        shared=TrainArguments.parse_words(arguments or (), flag_table),
        methods=method or (),
        controls=control or (),
        arms=[
            *(sweep_plan.read_arms(arms, flag_table) if arms else ()),
            *(sweep_plan.parse_arm(text, flag_table) for text in arm or ()),
        ],
        seeds=seed or (0,),
    )
    sweep = Sweep(sweep_plan.plan_sweep(request), jobs)
    options = ReportOptions(title, metrics or (), baseline, token_budget, per_seed)
    sweep_report.check_report(out, sweep.runs, options)
    commands = sweep.validate_runs(_format_dry_run)
    if dry_run:
        typer.echo("\n".join(commands))
        return
    failures = sweep.train_runs([sys.executable, "-m", "verl_urlvr.cli", "train"])
    errors = [f"{name}:\n{output}" for name, output in failures.items()]
    if failures:
        errors.insert(0, f"{len(failures)} of {len(sweep.runs)} runs failed. The same command retries them.")
    if len(failures) < len(sweep.runs):
        try:
            typer.echo(sweep_report.write_report_files(out, options))
        except UrlvrError as error:
            errors.append(f"The report was not written: {error} The same command skips the finished runs.")
    if errors:
        raise RunError("\n\n".join(errors))


def get_train_flags() -> dict[str, bool]:
    """Return each flag of `urlvr train` that a sweep passes on, and whether it takes a value."""
    options = (option for option in _build_train_command().params if option.name not in ("overrides", "out", "dry_run"))
    return {flag: not option.is_flag for option in options for flag in option.opts}


def _build_train_command() -> Any:
    app = typer.Typer(add_completion=False)
    app.command()(train.train_model)
    return typer.main.get_command(app)


def _format_dry_run(words: list[str]) -> str:
    try:
        with redirect_stdout(io.StringIO()) as output:
            _build_train_command().main([*words, "--dry-run"], standalone_mode=False)
    except typer.BadParameter as error:
        raise ConfigError(error.format_message()) from None
    except UrlvrError as error:
        raise ConfigError(str(error)) from None
    return output.getvalue()
