"""Read a run's data sources, and write them as parquet files for verl."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from verl_urlvr import data
from verl_urlvr.checkers.correctness import is_gradable
from verl_urlvr.errors import DataError
from verl_urlvr.runs.command import Command
from verl_urlvr.runs.training_sources import open_training_source

_LABEL_HINT = "Add labels, or name their column with --answer-column"
_NO_LABELS_HINT = "Without labels, remove --val, and use `urlvr answer` or `urlvr eval`"


@dataclass(frozen=True)
class PreparedData:
    """A training run's data files in a temporary directory, and the summary to print about them."""

    train_file: Path
    validation_files: list[Path]
    report: data.Report
    summary_lines: list[str]

    def move_files(self, directory: Path) -> None:
        """Move the data files into `directory`, creating it if needed."""
        directory.mkdir(parents=True, exist_ok=True)
        for file in {self.train_file, *self.validation_files}:
            shutil.move(file, directory / file.name)


def get_cache_directory() -> Path:
    """Return the directory for the data files of dry runs, which must not write to `--out`."""
    return platformdirs.user_cache_path("urlvr")


def write_hashed_file(problems: list[data.Problem], directory: Path, prefix: str) -> tuple[Path, str]:
    """Write `problems` to a file that is named by its content hash, and return the path and the hash."""
    digest = data.write_problems(problems, temp_path := directory / "pending.parquet")
    return temp_path.rename(directory / f"{prefix}-{digest[:16]}.parquet"), digest


def _read_gradable_problems(loader: data.Loader, source: str) -> tuple[list[data.Problem], int]:
    """Return the problems of a validation source that have a label or a checker, and the number of other problems."""
    problems = loader.read_problems()
    gradable = [problem for problem in problems if is_gradable(problem.label, problem.extra)]
    if not gradable:
        raise DataError(f"--val {source} has no labels to measure accuracy with. {_LABEL_HINT}. {_NO_LABELS_HINT}.")
    return gradable, len(problems) - len(gradable)


def _check_training_labels(command: Command, problems: list[data.Problem]) -> None:
    request, method = command.request, command.method
    if method.trains_on_labels and (count := sum(problem.label is None for problem in problems)):
        raise DataError(
            f"{method.name} trains on labels, and {count:,} problems of {request.data} have none. {_LABEL_HINT}, or "
            "use a label-free reward."
        )
    if request.labelled_metric and (count := sum(not is_gradable(row.label, row.extra) for row in problems)):
        raise DataError(
            f"{request.labelled_metric} requires labels, and {count:,} problems of {request.data} have none. "
            f"{_LABEL_HINT}."
        )


def _open_if_unlabelled(loader: data.Loader) -> data.Loader | None:
    """If the first rows of its source have no label column, return a copy of `loader` that needs no tokenizer."""
    if any(
        layout.answers or layout.option_answers or layout.correct_option for layout in loader.reader.layouts.values()
    ):
        return None
    return data.Loader(loader.report.source, replace(loader.options, model=None, max_prompt_tokens=None))


def format_counts(heading: str, counts: Mapping[str, int]) -> str:
    """Return one line with `heading` and each nonzero count, followed by its description."""
    return "; ".join([heading, *(f"{count:,} {description}" for description, count in counts.items() if count)])


def prepare_training_data(command: Command, temp_directory: Path) -> PreparedData:
    """Read the training and validation sources of `command`, and write them to `temp_directory`.

    Raises:
        DataError: A source is unreadable, or lacks a column or labels that the run requires.
    """
    request, method, options = command.request, command.method, command.resolve_data_options()
    # Opening a source validates it cheaply, so all are opened before any is read.
    training_source = open_training_source(command, options, temp_directory)
    loader, validation_loaders = training_source.loader, list(training_source.validation_loaders)
    validation_loaders += [(source, data.Loader(source, options.get_validation_options())) for source in request.val]
    # Loading a tokenizer takes seconds, so missing labels are reported before that.
    if (method.trains_on_labels or request.labelled_metric) and (unlabelled := _open_if_unlabelled(loader)):
        _check_training_labels(command, unlabelled.read_problems())
    for source, validation_loader in validation_loaders:
        if unlabelled := _open_if_unlabelled(validation_loader):
            _read_gradable_problems(unlabelled, source)
    problems, report = loader.read_problems(), loader.report
    _check_training_labels(command, problems)
    train_file, report.content_hash = write_hashed_file(problems, temp_directory, "train")
    lines, validation_files = report.format_lines()[:-2], []
    lines.append(f"Training on {report.written:,} problems, {report.labelled:,} with a label for metrics")
    lines = [training_source.summary] if training_source.summary else lines
    for source, validation_loader in validation_loaders:
        gradable, unlabelled_count = _read_gradable_problems(validation_loader, source)
        validation_files.append(write_hashed_file(gradable, temp_directory, "val")[0])
        counts = {
            "also in the training data": 0 if method.options.task_names else len(data.find_overlap(problems, gradable)),
            "left out for having no label": unlabelled_count,
            "files or sheets not read": len(validation_loader.report.skipped_parts),
            "left out as too long": validation_loader.report.overlong,
        }
        lines.append(format_counts(f"Validating on {len(gradable):,} problems of {source}", counts))
    return PreparedData(train_file, validation_files, report, lines)
