"""`urlvr probe`."""

from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags


@flags.add_run_flags
def probe_models(
    arguments: flags.RunArguments,
    model: Annotated[list[str], typer.Option(help="A model directory or Hugging Face name. May be repeated.")],
    data: Annotated[str, typer.Option(help=f"{flags.SOURCE_HELP} It needs labels.")],
    out: Annotated[Path, typer.Option(help="The directory for one run per model. The same command resumes it.")],
    steps: Annotated[int, typer.Option(help="The maximum number of steps per model.")] = 400,
    supervised: Annotated[
        list[Path] | None, typer.Option(help="A directory of the models' ground_truth runs. May be repeated.")
    ] = None,
    evaluation: Annotated[
        list[Path] | None, typer.Option(help="A directory of the models' evaluations, for pass@k. May be repeated.")
    ] = None,
) -> None:
    """Rank models by their Model Collapse Step: the steps until collapse under aggressive majority voting."""
    from verl_urlvr.runs.probe import ProbeRequest, format_dry_run, run_probe

    arguments.execute_request(arguments.build_request(ProbeRequest, models=model), run_probe, format_dry_run)
