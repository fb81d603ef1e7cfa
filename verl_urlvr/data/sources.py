"""Open a file, a named dataset or any Hugging Face dataset as a stream of rows."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from verl_urlvr.data.arrow_rows import MAX_BATCH_ROWS, convert_batches
from verl_urlvr.data.columns import normalize_name
from verl_urlvr.data.files import PathLike, get_format_suffix, is_json_file, read_records
from verl_urlvr.data.limits import MAX_COLUMNS, check_row_count
from verl_urlvr.data.options import DataOptions
from verl_urlvr.data.parquet import is_prepared
from verl_urlvr.data.problem import Record
from verl_urlvr.data.splits import SPLIT_NAMES, group_by_split, list_data_files, select_split
from verl_urlvr.data.spreadsheets import read_sheets
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.utils.text_io import open_text

# Each is `repository[:configuration]`.
NAMED_SOURCES = {
    "DAPO-Math-17k": "BytedTsinghua-SIA/DAPO-Math-17k",
    "AIME24": "HuggingFaceH4/aime_2024",
    "AIME25": "math-ai/aime25",
    "AMC23": "math-ai/amc23",
    "MATH-500": "HuggingFaceH4/MATH-500",
    "GSM8K": "openai/gsm8k:main",
    "Countdown": "Jiayi-Pan/Countdown-Tasks-3to4",
    "FineMath": "HuggingFaceTB/finemath:finemath-4plus",
}

_SPLITS = ("train", "test", "validation", "val", "dev")
# By default, the CSV loader of `datasets` converts the label 025 to 25, and NA to a missing value.
_CSV_AS_TEXT = {"converters": dict.fromkeys(range(MAX_COLUMNS), str), "na_filter": False}


@dataclass
class Source:
    """Describe an opened source.

    Attributes:
        name: The `data_source` of rows that have none.
        parts: The rows of each file or sheet, by its name. A source with one table has the name "".
        skipped_parts: The files or sheets that are not read.
    """

    name: str
    split: str
    parts: Mapping[str, Iterable[Record]]
    skipped_parts: list[str] = field(default_factory=list)
    is_prepared_file: bool = False
    has_json_files: bool = False
    _part_offsets: dict[str, int] = field(default_factory=dict)

    def read_records(self) -> Iterator[Record]:
        """Yield the rows of all parts. Call it only once."""
        row_count = 0
        for name, records in self.parts.items():
            self._part_offsets[name] = row_count
            for record in records:
                row_count += 1
                yield record

    def format_location(self, row_number: int) -> str:
        """Return the part and the row within it, for a row that `read_records` has yielded."""
        name, offset = next(item for item in reversed(self._part_offsets.items()) if item[1] < row_number)
        return f"{name}, row {row_number - offset}".removeprefix(", ")


def open_source(source: PathLike, options: DataOptions, *, streaming: bool = False) -> Source:
    """Open `source` for reading.

    Args:
        source: A file, or `NAME[:CONFIGURATION][@SPLIT]`, where NAME is a named source, a directory or a repository.
        streaming: Whether the caller discards the rows, which removes the limits on their number and total size.

    Raises:
        ConfigError: The split does not exist.
        DataError: The source does not exist, or cannot be loaded.
    """
    source_text = os.fspath(source)
    path = Path(source_text).expanduser()
    # `book.xlsx@Sheet2` selects a sheet.
    workbook, _, sheet_name = source_text.rpartition("@")
    if not path.exists() and get_format_suffix(Path(workbook)) == ".xlsx":
        return _open_file(Path(workbook).expanduser(), sheet_name, options, streaming)
    if path.is_file() or (get_format_suffix(path) and not path.is_dir()):
        return _open_file(path, options.split, options, streaming)
    if path.is_dir():
        return _open_dataset(str(path), "", path.resolve().name, options.split, options, streaming)

    spec, _, split = source_text.partition("@")
    repo_id, _, config_name = spec.partition(":")
    if source_name := _find_named_source(repo_id):
        repo_id, _, default_config_name = NAMED_SOURCES[source_name].partition(":")
        config_name = config_name or default_config_name
    repo_id = os.path.expanduser(repo_id)
    # If OWNER is a local directory, assume a mistyped path and skip the slow request to the hub.
    is_on_hub = source_name or (re.fullmatch(r"\w[\w.-]*/[\w.-]+", repo_id) and not Path(repo_id).parent.is_dir())
    if not is_on_hub and not os.path.isdir(repo_id):
        raise DataError(
            f"{source_text}: no such file or directory. It is also not a Hugging Face name (OWNER/NAME), "
            f"or one of {', '.join(NAMED_SOURCES)}."
        )
    name = source_name or Path(repo_id).name
    split = split or options.split or ""
    if not streaming and NAMED_SOURCES["FineMath"].startswith(f"{repo_id}:"):
        raise ConfigError(f"{source_text} is a corpus of web pages, not of problems. Use `urlvr prepare --task` on it.")
    if options.held_out and not split and repo_id == NAMED_SOURCES["Countdown"]:
        raise ConfigError(
            f"{source_text} has only training rows, so none is held out. Write disjoint splits with `urlvr generate`, "
            f"or use {source_text}@train to measure accuracy on the training rows."
        )
    return _open_dataset(repo_id, config_name, name, split or None, options, streaming)


def _list_named_columns(options: DataOptions) -> list[str]:
    return [column for column in (options.question_column, options.answer_column) if column]


def _open_file(path: Path, split: str | None, options: DataOptions, streaming: bool) -> Source:
    stem, columns = path.name.partition(".")[0], _list_named_columns(options)
    name = path.absolute().parent.name if stem.lower() in _SPLITS else stem
    default_split = "test" if options.held_out else "train"
    if get_format_suffix(path) == ".xlsx":
        sheets, skipped_names = read_sheets(path, columns)
        if split in sheets:
            selected = [str(split)]
        elif split and split not in SPLIT_NAMES:
            raise ConfigError(f"split={split!r}: the sheets with questions in {path} are {list(sheets)}. Choose one.")
        else:
            groups = group_by_split(sheets, str(path))
            selected = groups[select_split(groups, split, str(path), held_out=options.held_out)]
            skipped_names += [sheet for sheet in sheets if sheet not in selected]
        return Source(name, default_split, {f"sheet {sheet!r}": sheets[sheet] for sheet in selected}, skipped_names)
    if split is not None:
        raise ConfigError(f"split={split!r}, but {path} is a file and has no splits. Omit --split.")
    is_prepared_file = get_format_suffix(path) == ".parquet" and is_prepared(path)
    records = read_records(path, columns=columns, streaming=streaming)
    return Source(
        name, default_split, {"": records}, is_prepared_file=is_prepared_file, has_json_files=is_json_file(path)
    )


def _open_directory(path: Path, name: str, split: str | None, options: DataOptions, streaming: bool) -> Source | None:
    """Open the files of a directory, or return None if only the `datasets` library can read it."""
    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        return None
    if (path / "README.md").is_file():
        with open_text(path / "README.md") as file:
            if "configs:\n" in file:  # A dataset card assigns the files to configurations and splits.
                return None
    file_names, skipped_names = list_data_files(path)
    if not file_names:
        return None
    groups = group_by_split(file_names, str(path))
    split, columns = select_split(groups, split, name, held_out=options.held_out), _list_named_columns(options)
    parts = {file: read_records(path / file, columns=columns, streaming=streaming) for file in groups[split]}
    skipped_names += [file for file in file_names if file not in parts]
    return Source(name, split, parts, skipped_names, has_json_files=any(is_json_file(path / file) for file in parts))


def _find_named_source(name: str) -> str | None:
    """Return the key of `NAMED_SOURCES` that equals `name`, ignoring case and punctuation. Paths never match."""
    keys = {normalize_name(key).replace("_", ""): key for key in NAMED_SOURCES}
    return None if "/" in name else keys.get(normalize_name(name).replace("_", ""))


def _open_dataset(
    repo_id: str, config_name: str, name: str, split: str | None, options: DataOptions, streaming: bool
) -> Source:
    is_directory = not config_name and os.path.isdir(repo_id)
    if is_directory and (source := _open_directory(Path(repo_id), name, split, options, streaming)):
        return source
    import datasets

    try:
        if os.path.isfile(os.path.join(repo_id, "state.json")):
            splits = {"train": datasets.load_from_disk(repo_id)}
        elif os.path.isfile(os.path.join(repo_id, "dataset_dict.json")):
            splits = datasets.load_from_disk(repo_id)
        else:
            builder = datasets.load_dataset_builder(repo_id, config_name or None)
            csv_options = _CSV_AS_TEXT if builder.name == "csv" else {}
            splits = datasets.load_dataset(repo_id, config_name or None, streaming=streaming, **csv_options)
    except Exception as error:  # datasets, the hub client and the HTTP client share no base class
        raise DataError(
            f"{repo_id} is not a file, and cannot be loaded as a dataset: {error}\n"
            "Check the name and the connection, or use a file. NAME:CONFIGURATION selects a configuration."
        ) from error

    split = select_split(splits, split, name, held_out=options.held_out)
    if streaming:
        return Source(name, split, {"": _stream_records(splits[split], name)})
    check_row_count(len(splits[split]))
    batches = splits[split].with_format("arrow").iter(batch_size=MAX_BATCH_ROWS)
    return Source(name, split, {"": convert_batches(batches, splits[split].features.arrow_schema)})


def _stream_records(rows: Iterable[Record], name: str) -> Iterator[Record]:
    try:
        yield from rows
    except Exception as error:  # A stream raises the errors of _open_dataset during iteration.
        raise DataError(f"{name} cannot be read to its end: {error}") from error
