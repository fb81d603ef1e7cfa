"""Open what a run trains on: a file of problems, documents, or generated tasks."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from verl_urlvr import data
from verl_urlvr.data import text
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.methods import rephrased_views
from verl_urlvr.methods.spice import SpiceOptions
from verl_urlvr.plugin.config.settings import get_setting
from verl_urlvr.runs.command import Command
from verl_urlvr.tasks.curriculum import Curriculum
from verl_urlvr.tasks.documents import iterate_passage_problems

# The generated problems that stand for the training data. The guard samples up to this many anchors from them.
_TASK_SAMPLE_SIZE = 256


@dataclass(frozen=True)
class TrainingSource:
    """An opened source.

    Attributes:
        summary: Describes the source, if `loader` reads a temporary file that was derived from it.
        validation_loaders: By name, the validation data that comes with the source.
    """

    loader: data.Loader
    summary: str | None = None
    validation_loaders: Sequence[tuple[str, data.Loader]] = field(default_factory=list)


def open_training_source(command: Command, options: data.DataOptions, temp_directory: Path) -> TrainingSource:
    """Open the training data of `command`. Documents and generated problems are written to `temp_directory` first.

    Raises:
        ConfigError: A flag does not apply to the source.
        DataError: The source is unreadable or empty, or lacks a column that the method reads.
    """
    request, method = command.request, command.method
    # For a derived file. The flags that name columns describe the user's own files.
    names = ("template", "style", "model", "seed", "subset", "max_prompt_tokens", "chat_template_kwargs")
    derived_options = data.DataOptions(**{name: getattr(options, name) for name in names})
    if not method.options.task_names and method.parts[0].reward.input_type == "documents":
        return _open_documents(command, replace(derived_options, template="auto"), temp_directory)
    if request.text_column:
        raise ConfigError(f"--text-column is for documents, and {method.name} takes none. Use --question-column.")
    if method.options.task_names:
        return _open_tasks(command, replace(derived_options, keep_duplicates=True), temp_directory)
    try:
        return TrainingSource(data.Loader(request.data, options))
    except data.MissingColumnError as error:
        if error.column not in method.columns:
            raise
        is_rephrasing = error.column == rephrased_views.COLUMN
        hint = "Write it with `urlvr prepare --rephrase-with MODEL`" if is_rephrasing else "Add it"
        cause = f"{method.name} reads the column {error.column!r}, which {request.data} lacks"
        raise DataError(f"{cause}. {hint}.") from None


def _open_documents(command: Command, options: data.DataOptions, directory: Path) -> TrainingSource:
    request, method_options = command.request, command.method.parts[0].options
    if not isinstance(method_options, SpiceOptions):  # A user's reward, whose prompts are the bare passages.
        method_options = SpiceOptions(proposer_prompt=SpiceOptions.proposer_placeholder)
    documents = text.read_documents(request.data, column=request.text_column, split=request.data_options.split)
    # Open the source before loading a tokenizer, so that an invalid name fails immediately.
    documents = chain([next(documents, [])], documents)
    problems = iterate_passage_problems(documents, method_options.build_proposer_messages, options)
    if not (passages := list(islice(problems, method_options.max_passages))):
        raise DataError(f"--data {request.data} has no text. Name a text file, a directory of them, or a table.")
    summary = f"Read {len(passages):,} passages of {request.data}"
    if next(problems, None):
        summary += f". The rest is not read: urlvr.max_passages={method_options.max_passages}"
    data.write_problems(passages, path := directory / "passages.parquet")
    return TrainingSource(data.Loader(path, options), summary)


def _open_tasks(command: Command, options: data.DataOptions, directory: Path) -> TrainingSource:
    curriculum, task_options = Curriculum(command.method, partial(get_setting, command.config)), command.method.options
    names = ", ".join(task_options.task_names)

    def open_split(split: str, count: int) -> data.Loader:
        if not (rows := curriculum.generate_fixed_rows(split, count)):
            raise DataError(
                f"--task {names} gave no problem of the {split} split, which a hash of the question selects. "
                "Generate more distinct problems."
            )
        path = directory / f"generated-{split}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return data.Loader(path, options)

    loader = open_split("train", math.ceil(_TASK_SAMPLE_SIZE / len(task_options.task_names)))
    count = 0 if command.request.val else task_options.task_val_size
    validation_loaders = [("the val split", open_split("val", count))] if count else []
    return TrainingSource(loader, f"Training on generated problems of {names}", validation_loaders)
