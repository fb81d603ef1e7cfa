"""`urlvr generate`."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags
from verl_urlvr.cli.jsonl_output import open_jsonl_writer
from verl_urlvr.errors import ConfigError
from verl_urlvr.utils.output_files import check_output_file


def generate_problems(
    task: Annotated[str, typer.Argument(help=flags.TASK_HELP)],
    out: Annotated[Path, typer.Option(help="The JSONL file to write, which --data and --val read.")],
    count: Annotated[int, typer.Option(help="The number of distinct problems.")] = 1000,
    difficulty: Annotated[int | None, typer.Option(help="From 1 to 5 for built-in tasks. Default: 3.")] = None,
    split: Annotated[str, typer.Option(help="train, val or test. Splits are disjoint for all seeds.")] = "train",
    seed: Annotated[int, typer.Option(help="The seed of the problems.")] = 0,
    file: Annotated[str | None, typer.Option(help="A Python file with your @generator and its @checker.")] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Generate solvable problems that have an exact checker and no label."""
    from verl_urlvr.rewards import registry
    from verl_urlvr.tasks import generation

    if file:
        registry.load_file(file)
    rows = generation.generate_problems(task, count, difficulty=difficulty, split=split, seed=seed)
    out = out.expanduser()
    if out.suffix != ".jsonl":
        raise ConfigError(f"--out {out} does not end in .jsonl. Rename it; `urlvr prepare` makes parquet from that.")
    first_row = next(rows)
    check_output_file("--out", out, partial(generation.is_generated_file, example=first_row), overwrite=overwrite)
    with open_jsonl_writer("--out", out) as write_row:
        for row in chain([first_row], rows):
            write_row(row)
    typer.echo(f"Wrote {count:,} {task} problems of the {split} split to {out}")
