"""`urlvr prepare`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from verl_urlvr.cli import flags
from verl_urlvr.errors import ConfigError
from verl_urlvr.utils.output_files import check_output_file


def _make_option(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Unlabelled text")


@flags.add_data_flags
def prepare_data(
    context: typer.Context,
    data_options: flags.DataFlags,
    source: Annotated[str, typer.Argument(help=flags.SOURCE_HELP)],
    out: Annotated[Path, typer.Option(help="The parquet file to write.")],
    val: Annotated[str | None, typer.Option(help="Validation data, to count its overlap with the source.")] = None,
    model: Annotated[str | None, typer.Option(help="The model whose tokenizer counts tokens and sets --style.")] = None,
    seed: Annotated[int, typer.Option(help="The seed of --subset, and of the split positions in text.")] = 0,
    rephrase_with: Annotated[str | None, typer.Option(help="The model that rephrases each question.")] = None,
    rephrase_url: Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint that serves it.")] = None,
    overwrite: flags.Overwrite = False,
    max_prompt_tokens: Annotated[int | None, typer.Option(help="Omit longer prompts.", rich_help_panel="Data")] = None,
    task: Annotated[str | None, _make_option("next_token, next_segment or information_gain.")] = None,
    text_column: Annotated[str | None, _make_option("The text column of a table or data set.")] = None,
    passage_chars: Annotated[int, _make_option("The maximum passage length, in characters.")] = 2000,
    per_passage: Annotated[int, _make_option("Tasks per passage.")] = 1,
    max_tasks: Annotated[int | None, _make_option("Stop reading after this many tasks.")] = None,
    min_entropy: Annotated[
        float | None, _make_option("Omit easier positions. Default for next_token: 0.5 nats.")
    ] = None,
    entropy_model: Annotated[str | None, _make_option("The model for --min-entropy. Default: --model.")] = None,
    middle_share: Annotated[
        float | None, _make_option("next_segment's share of middle sentences. Default: 0.5.")
    ] = None,
) -> None:
    """Turn a file or data set of problems, or with --task of plain text, into verl's parquet."""
    from verl_urlvr import data
    from verl_urlvr.data.parquet import check_output_path, is_prepare_output
    from verl_urlvr.tasks.corpus import CorpusOptions, prepare_corpus

    corpus_fields = {field.name for field in dataclasses.fields(CorpusOptions)}
    corpus_only_fields = corpus_fields - {field.name for field in dataclasses.fields(data_options)}
    arguments = context.params
    for flag in context.command.params:
        name = str(flag.name)
        is_corpus_argument = name in {*corpus_fields, "source", "out", "overwrite"}
        is_unused = name in corpus_only_fields if task is None else not is_corpus_argument
        if is_unused and arguments[name] not in (flag.default, [], ()):
            hint = "is for problems, not for --task. Omit it" if task else "is for plain text. Add --task"
            raise ConfigError(f"{flag.opts[0]} {hint}.")
    models = [model, entropy_model, None if rephrase_url else rephrase_with]
    output_path = check_output_path(out, source, val)
    check_output_file("--out", output_path, is_prepare_output, overwrite=overwrite, inputs=models)
    if task is not None:
        lines = prepare_corpus(source, out, CorpusOptions(**{name: arguments[name] for name in corpus_fields}))
        typer.echo("\n".join(lines))
        return
    rephraser = None
    if rephrase_with or rephrase_url:
        from verl_urlvr.scoring.rephrasing import Rephraser

        rephraser = Rephraser(rephrase_with, rephrase_url, seed)
    report = data.prepare(source, out, data_options, validation=val)
    if rephraser:
        rephraser.add_rephrasings(report, typer.echo)
    typer.echo("\n".join(report.format_lines()))
