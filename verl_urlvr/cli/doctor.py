"""`urlvr doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags
from verl_urlvr.runs.requirements import require_training_environment


def check_installation(
    overrides: flags.Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="A new directory in which to keep the run and its log. Every node must see it.")
    ] = None,
    cpu: flags.Cpu = False,
) -> None:
    """Train a tiny model on this hardware, and check its rewards and gradients. Downloads nothing."""
    require_training_environment()
    from rich.console import Console

    from verl_urlvr.runs.doctor.diagnosis import diagnose_installation
    from verl_urlvr.runs.doctor.table import format_table

    directory = out and out.expanduser()
    rows = diagnose_installation(overrides or (), cpu=cpu, output_directory=directory, console=Console(stderr=True))
    typer.echo(format_table(rows))
    if failed := [row.name for row in rows if row.status == "FAIL"]:
        typer.echo(f"\nFailed: {', '.join(failed)}." + ("" if out else " Add --out DIRECTORY to keep verl's log."))
        raise typer.Exit(1)
    typer.echo("\nAll checks passed.")
