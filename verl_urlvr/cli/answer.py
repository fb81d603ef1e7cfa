"""`urlvr answer`."""

from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags


@flags.add_run_flags
def answer_questions(
    arguments: flags.RunArguments,
    model: flags.Model,
    data: Annotated[str, typer.Option(help=flags.SOURCE_HELP)],
    out: Annotated[Path, typer.Option(help="A .csv, .tsv, .jsonl, .parquet or .xlsx file. The same command resumes.")],
    samples: Annotated[int, typer.Option("--samples", "-k", help="The maximum number of votes per question.")] = 32,
    temperature: flags.Temperature = 0.6,
    top_p: flags.TopP = 0.95,
    train: Annotated[bool, typer.Option("--train", help="Train on the questions, then answer them again.")] = False,
    method: Annotated[str | None, typer.Option(help="The method of --train; by default recommended.")] = None,
    steps: flags.Steps = None,
    epochs: flags.Epochs = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace --out, and any saved work that this command cannot resume.")
    ] = False,
) -> None:
    """Answer each row of a table by majority vote, optionally after test-time training. No labels are needed."""
    from verl_urlvr.runs.answering import AnswerRequest, format_dry_run, write_answers

    arguments.execute_request(arguments.build_request(AnswerRequest), write_answers, format_dry_run)
