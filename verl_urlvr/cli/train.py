"""`urlvr train`."""

from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags


@flags.add_run_flags
def train_model(
    arguments: flags.RunArguments,
    method: flags.Method,
    model: Annotated[list[str], typer.Option(help="A model directory or Hugging Face name. rlccf takes several.")],
    out: Annotated[Path, typer.Option(help="The run directory. The same command resumes it.")],
    data: Annotated[str | None, typer.Option(help=flags.SOURCE_HELP)] = None,
    topic: Annotated[
        list[str] | None,
        typer.Option(help="For self-play without data, instead of --data: the topic of the questions."),
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(help=f"Instead of --data: {flags.TASK_HELP} May be repeated.")
    ] = None,
    text_column: Annotated[str | None, typer.Option(help="For spice: the text column of a table or data set.")] = None,
    val: Annotated[list[str] | None, typer.Option(help="Labelled validation data. May be repeated.")] = None,
    steps: flags.Steps = None,
    epochs: flags.Epochs = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete the run in --out if this command cannot resume it.")
    ] = False,
) -> None:
    """Train a model through verl."""
    from verl_urlvr.runs.dispatch import start_training
    from verl_urlvr.runs.request import TrainRequest

    request = arguments.build_request(TrainRequest, model=model[0], data=data or "")
    if commands := start_training(request, model, topic or (), task or (), dry_run=arguments.is_dry_run):
        typer.echo(commands)
