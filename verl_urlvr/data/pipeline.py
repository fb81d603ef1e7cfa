"""Prepare a source: read it, drop duplicates and overlong prompts, select the subset and write the file."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace

from verl_urlvr.data.cells import format_encode_error
from verl_urlvr.data.chat import count_tokens, get_chat_template, load_tokenizer
from verl_urlvr.data.columns import find_column_by_name
from verl_urlvr.data.files import PathLike
from verl_urlvr.data.label_reader import LabelReader
from verl_urlvr.data.limits import check_row_count
from verl_urlvr.data.options import NO_COLUMN, DataOptions
from verl_urlvr.data.parquet import check_output_path, list_extra_fields, write_problems
from verl_urlvr.data.problem import Problem, Record, RowError, find_overlap
from verl_urlvr.data.report import Report
from verl_urlvr.data.rows import RowReader
from verl_urlvr.data.sources import open_source
from verl_urlvr.errors import DataError

# A column that a flag names must appear within this many rows, so that a typo fails quickly in a large file.
HEAD_ROWS = 20_000
# A label column that is empty in this many first rows yields to the next one.
LABEL_SEARCH_ROWS = 100
_ROW_ERRORS = (DataError, UnicodeEncodeError, RecursionError)


class MissingColumnError(DataError):
    """Report that the source lacks `column`, which is one of `DataOptions.keep_columns`."""

    def __init__(self, message: str, column: str = "") -> None:
        # Unpickling passes only `message`, and then restores `column` as an attribute.
        super().__init__(message)
        self.column = column


def load_problems(source: PathLike, options: DataOptions | None = None) -> list[Problem]:
    """Return the problems that `prepare` would write.

    Args:
        source: A file, a named source or a Hugging Face dataset.

    Raises:
        ConfigError: `options` do not apply to `source`, or the tokenizer cannot be loaded.
        DataError: `source` is unreadable, has a malformed row or has no usable problem.
    """
    return Loader(source, options or DataOptions()).read_problems()


def load_rows(source: PathLike, options: DataOptions | None = None) -> list[tuple[Record, Problem | None]]:
    """Return every non-empty row of `source` in order, with its problem, or with None if it has no question.

    No row is dropped: duplicates share a problem id, and `subset` and `max_prompt_tokens` do not apply.

    Raises:
        ConfigError: `options` do not apply to `source`, or the tokenizer cannot be loaded.
        DataError: `source` is unreadable, has a malformed row or has no usable problem.
    """
    loader = Loader(source, replace(options or DataOptions(), keep_duplicates=True))
    records = list(loader.records)
    loader.records = iter(records)
    problems = loader.read_all_problems()
    return [
        (record, problems.get(row_number))
        for row_number, record in enumerate(records, 1)
        if any(value not in (None, "") for value in record.values())
    ]


def prepare(
    source: PathLike, out: PathLike, options: DataOptions | None = None, *, validation: PathLike | None = None
) -> Report:
    """Write the problems of `source` to `out` as verl's parquet.

    Args:
        validation: A source that is read only to count its overlap with `source`.

    Raises:
        ConfigError: `out` is not a .parquet path or is an input, or `options` do not apply to `source`.
        DataError: A source is unreadable, has a malformed row or has no usable problem.
    """
    options, path = options or DataOptions(), check_output_path(out, source, validation)
    loader = Loader(source, options)
    val_problems = [] if validation is None else load_problems(validation, options.get_validation_options())
    problems, report = loader.read_problems(), loader.report
    if val_problems:
        report.overlap, report.validation_size = len(find_overlap(problems, val_problems)), len(val_problems)
    report.out, report.content_hash = path, write_problems(problems, path)
    return report


class Loader:
    """Load one source. The constructor checks it and its columns, which is fast; `read_problems` reads all rows.

    Raises:
        MissingColumnError: One of `options.keep_columns` is not in the first `HEAD_ROWS` rows.
        DataError: The source is unreadable, or lacks the question column or `options.answer_column`.
    """

    def __init__(self, source: PathLike, options: DataOptions) -> None:
        self.options = options
        self.report = Report(os.fspath(source), duplicates_kept=options.keep_duplicates)
        self.source = open_source(source, options)
        self.report.skipped_parts = self.source.skipped_parts
        self.reader = RowReader(
            options, self.source.name, is_prepared=self.source.is_prepared_file, is_json=self.source.has_json_files
        )
        records = self.source.read_records()
        head: list[Record] = []
        for record in records:
            head.append(record)
            try:
                if record:
                    self.reader.get_layout(record)
            except _ROW_ERRORS as error:
                raise self._build_row_error(len(head), error) from error
            if len(head) == HEAD_ROWS or (len(head) >= LABEL_SEARCH_ROWS and not self._find_missing_column()):
                break
        if head and (missing := self._find_missing_column()):
            option, column = missing
            message = f"{option}={column!r} is not in {source}. Use one of {list(self.reader.columns)!r:.300}."
            raise MissingColumnError(message, column) if option == "keep_columns" else DataError(message)
        self.label_reader = LabelReader(options, head[:LABEL_SEARCH_ROWS], is_prepared=self.source.is_prepared_file)
        self.records: Iterator[Record] = itertools.chain(head, records)

    def _find_missing_column(self) -> tuple[str, str] | None:
        """Return the option and the name of the first required column that no row has had so far."""
        options = self.options
        names_by_option = {
            "keep_columns": options.keep_columns,
            "answer_column": (options.answer_column,),
            "options_columns": options.options_columns,
            "context_columns": options.context_columns,
        }
        required = [
            (option, name) for option, names in names_by_option.items() for name in names if name and name != NO_COLUMN
        ]
        missing = ((option, name) for option, name in required if not find_column_by_name(self.reader.columns, name))
        return None if self.options.held_out else next(missing, None)

    def _build_row_error(self, row_number: int, error: Exception) -> DataError:
        cause = str(error)
        if isinstance(error, UnicodeEncodeError):
            cause = format_encode_error(error)
        elif isinstance(error, RecursionError):
            cause = "a value is nested beyond the recursion limit. Flatten it."
        return DataError(f"{self.report.source}, {self.source.format_location(row_number)}: {cause}")

    def read_problems(self) -> list[Problem]:
        """Return the selected problems, and record the counts in `report`. Call it only once."""
        reader, report = self.reader, self.report
        problems = self._select_problems(list(self.read_all_problems().values()))
        layouts = reader.layouts.values()
        report.question_columns = sorted({layout.question or "nums and target" for layout in layouts})
        report.answer_columns, report.latex_repairs = sorted(self.label_reader.columns), reader.latex_repair_count
        report.option_columns, report.context_columns = list(reader.option_columns), list(reader.context_columns)
        report.extra_columns = list_extra_fields(problems)
        used_columns = {*report.answer_columns, *report.option_columns, *report.context_columns}
        report.withheld_columns = [column for column in reader.withheld_columns if column not in used_columns]
        report.written, report.labelled = len(problems), sum(problem.label is not None for problem in problems)
        return problems

    def read_all_problems(self) -> dict[int, Problem]:
        """Return the problems by row number, before `subset` and `max_prompt_tokens` apply. Call it only once."""
        options, reader, report = self.options, self.reader, self.report
        if options.model is not None or options.style == "base":
            report.chat_template = get_chat_template(options.model, options.style)
        problems: dict[int, Problem] = {}
        row_by_hash: dict[bytes, int] = {}
        # The row of the first occurrence, for each duplicate whose label is deferred.
        first_rows: dict[int, int] = {}
        is_base_model = report.chat_template is not None

        def merge_label(first_row: int, label: str | None) -> None:
            first_label = problems[first_row].label
            if label is not None and first_label is None:
                problems[first_row] = replace(problems[first_row], label=label)
            report.label_conflicts += label is not None and first_label not in (None, label)

        for row_number, raw_record in enumerate(self.records, 1):
            report.rows_read = row_number
            try:
                check_row_count(row_number)
                record, layout = reader.normalize_record(raw_record) if raw_record else (raw_record, None)
                prompt = reader.read_prompt(record, layout, is_base_model=is_base_model) if layout else None
                if layout is None or prompt is None:
                    report.empty += 1
                    continue
                label = self.label_reader.read_label(row_number, record, layout, prompt.choices)
                text = "\0".join(f"{turn['role']}\0{' '.join(turn['content'].split())}" for turn in prompt.messages)
                first_row = row_by_hash.setdefault(hashlib.sha256(text.encode()).digest(), row_number)
                if first_row < row_number:
                    report.duplicates += 1
                    merge_label(first_row, label)
                    if prompt.choices:
                        first_rows[row_number] = first_row
                    if not options.keep_duplicates:
                        continue
                problems[row_number] = reader.build_problem(record, layout, prompt, label)
                problems[row_number].extra.setdefault("split", self.source.split)
            except _ROW_ERRORS as error:
                raise self._build_row_error(row_number, error) from error
        try:
            labels = self.label_reader.resolve_deferred_labels()
        except RowError as error:
            raise self._build_row_error(error.row_number, error) from error
        for row_number, label in sorted(labels.items()):
            if row_number in problems:
                problems[row_number] = replace(problems[row_number], label=label)
            if row_number in first_rows:
                merge_label(first_rows[row_number], label)
        if not problems:
            raise DataError(f"{report.source} has no questions: none of its {report.rows_read} rows contains text.")
        return problems

    def _select_problems(self, problems: list[Problem]) -> list[Problem]:
        """Select the subset among prompts within `max_prompt_tokens`. Tokenization stops once the subset is full."""
        options, report = self.options, self.report
        order = list(range(len(problems)))
        if options.subset is not None:
            # Sorted by hash, a subset is independent of row order and Python version, and is part of any larger one.
            order.sort(key=lambda index: hashlib.sha256(f"{options.seed} {problems[index].id}".encode()).digest())
        selected = order[: options.subset]
        if options.model is not None:
            template_kwargs = {"chat_template": report.chat_template, **options.chat_template_kwargs}
            prompts = (problems[index].messages for index in order)
            lengths = count_tokens(load_tokenizer(options.model), prompts, **template_kwargs)
            selected, overlong_lengths = [], []
            for index, length in zip(order, lengths, strict=True):
                if length > (options.max_prompt_tokens or length):
                    overlong_lengths.append(length)
                    continue
                selected.append(index)
                report.longest_prompt = max(length, report.longest_prompt or 0)
                if len(selected) == options.subset:
                    break
            if not selected:
                raise DataError(
                    f"max_prompt_tokens={options.max_prompt_tokens}, but the shortest prompt of {report.source} "
                    f"has {min(overlong_lengths)} tokens. Increase max_prompt_tokens."
                )
            report.overlong = len(overlong_lengths)
        report.outside_subset = len(problems) - len(selected) - report.overlong
        return [problems[index] for index in sorted(selected)]
