"""Read the rows of a file as dictionaries."""

import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Any

from verl_urlvr.data import limits
from verl_urlvr.data.arrow_rows import read_parquet
from verl_urlvr.data.columns import KNOWN_COLUMNS, is_label_column, normalize_name
from verl_urlvr.data.passages import find_context_columns
from verl_urlvr.data.plain_text import split_questions
from verl_urlvr.data.problem import Record
from verl_urlvr.data.spreadsheets import read_sheets
from verl_urlvr.data.tables import CODE_FENCE, DELIMITERS, HEADER_SEARCH_ROWS, count_known_columns, read_delimited
from verl_urlvr.errors import DataError
from verl_urlvr.utils.text_io import open_binary, open_text

PathLike = str | os.PathLike[str]
_BLOCK_SIZE = 1 << 20
_LIST_KEYS = ("questions", "problems", "prompts")
# What may surround a JSON value: whitespace, and a Markdown code fence.
_PADDING = re.compile(r"\s*(?:```\w*\s*)?")
_JSON_START = re.compile(r'''\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*"''')


def read_records(path: PathLike, *, columns: Collection[str] = (), streaming: bool = False) -> Iterator[Record]:
    """Yield the rows of a parquet, JSON, JSONL, CSV, TSV, xlsx or text file, any of which may be gzipped.

    Cells of CSV and TSV remain strings. A question in plain text, or a bare JSON string, becomes `{"question": text}`.
    A workbook yields the rows of every visible sheet that has questions.

    Args:
        columns: Further column names by which to recognize a header below a title.
        streaming: Whether the caller discards the rows, which removes the limits on their number and total size.

    Raises:
        DataError: The file is missing, malformed or over a limit. It is raised during iteration.
    """
    path = Path(path).expanduser()
    suffix = get_format_suffix(path)
    if not path.is_file():
        raise DataError(f"{path}: no such file.")
    if suffix is None:
        raise DataError(f"{path}: the file's type is unknown. Save it as one of {', '.join(_SUFFIXES)}, or gzip that.")
    known_columns = KNOWN_COLUMNS.union(map(normalize_name, columns))
    if suffix == ".xlsx":
        yield from itertools.chain.from_iterable(read_sheets(path, columns)[0].values())
        return
    if suffix == ".parquet":
        with open_binary(path) as binary_file:
            yield from read_parquet(binary_file, streaming=streaming)
        return
    try:
        with open_text(path) as file:
            if not streaming:
                _check_size_limits(file.buffer, path.stat().st_size, count_lines=suffix != ".json")
            for count, record in enumerate(_TEXT_READERS[suffix](file, known_columns), 1):
                if not streaming:
                    limits.check_row_count(count)
                yield record
    except RecursionError as error:
        raise DataError(f"{path}: its values are nested beyond the recursion limit. Flatten them.") from error


def get_format_suffix(path: Path) -> str | None:
    """Return the suffix of `path` before any `.gz`, or None if that format is unsupported."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix if suffix in _SUFFIXES else None


def is_json_file(path: Path) -> bool:
    """Return whether `path` is named like a JSON or JSONL file."""
    return get_format_suffix(path) in (".json", ".jsonl", ".ndjson")


def _check_size_limits(file: IO[bytes], file_size: int, *, count_lines: bool) -> None:
    """Scan the bytes of `file`, so that a file over a limit is rejected before it is parsed."""
    limits.check_decoded_size(file_size)
    byte_count = line_count = 0
    while block := file.read(_BLOCK_SIZE):
        limits.check_decoded_size(byte_count := byte_count + len(block))
        line_count += block.count(b"\n") if count_lines else 0
        limits.check_row_count(line_count)
    file.seek(0)


def _read_chunks(file: IO[str], *, by_line: bool = True) -> Iterator[str]:
    """Yield each line or the whole text. It is read in blocks, so that a chunk over a limit is rejected early."""
    read = file.readline if by_line else file.read
    while block := read(_BLOCK_SIZE):
        if len(block) < _BLOCK_SIZE:
            yield block
            continue
        blocks, char_count, value_count = [], 0, 0
        while block:
            blocks.append(block)
            char_count += len(block)
            value_count += sum(map(block.count, ",[{"))
            if char_count > limits.MAX_CHUNK_CHARS or value_count > limits.MAX_CHUNK_VALUES:
                raise DataError(
                    f"a line or .json file exceeds {limits.MAX_CHUNK_CHARS:,} characters or "
                    f"{limits.MAX_CHUNK_VALUES:,} commas and opening brackets, the limits. Use smaller .jsonl rows."
                )
            block = "" if by_line and block.endswith("\n") else read(_BLOCK_SIZE)
        blocks = ["".join(blocks)]
        yield blocks.pop()


def _read_text(file: IO[str], known_columns: Collection[str]) -> Iterator[Record]:
    """Read a .txt file. If it holds JSON or a table, each of its lines would be a question that includes its answer."""
    lines = list(_read_chunks(file))
    fences = [index for index, line in enumerate(lines) if "```" in line and CODE_FENCE.fullmatch(line)]
    if len(fences) == 2 and not any(map(str.strip, lines[: fences[0]] + lines[fences[1] + 1 :])):
        lines[fences[0]] = lines[fences[1]] = "\n"
    head = list(itertools.islice(filter(str.strip, lines), HEADER_SEARCH_ROWS))
    if _JSON_START.match("".join(head[:3])):
        file.seek(0)
        return _read_json(file, known_columns)
    for (index, line), delimiter in itertools.product(enumerate(head), DELIMITERS):
        # A question such as "Given the input, find x" does not name a column, and "Problem, in short" names only one.
        min_count = 1 if delimiter == "\t" or (index == 0 and f"{delimiter} " not in line) else 2
        if delimiter in line and count_known_columns(line.split(delimiter), known_columns) >= min_count:
            return read_delimited(iter(lines), known_columns, delimiter)
    if head and count_known_columns(head[:1], known_columns):
        lines.remove(head[0])
    return ({"question": question} for question in split_questions(lines))


def _read_json(file: IO[str], known_columns: Collection[str]) -> Iterator[Record]:
    for text in _read_chunks(file, by_line=False):
        for value in _parse_json_values(text, 1):
            yield from _json_to_records(_unwrap_rows(value, known_columns))


def _read_jsonl(file: IO[str], known_columns: Collection[str]) -> Iterator[Record]:
    for line_number, line in enumerate(_read_chunks(file), 1):
        for value in _parse_json_values(line.rstrip(), line_number):
            if isinstance(value, list) and not all(isinstance(row, dict) for row in value):
                raise DataError(f"line {line_number} is a list, which has no column names. Make each line an object.")
            yield from _json_to_records(value)


def _parse_json_values(text: str, first_line: int) -> Iterator[Any]:
    """Yield every value in `text`, since `datasets` and pandas write JSONL to files named .json."""
    end = 0
    while (start := _PADDING.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            # Not orjson, which rounds long integers and rejects the NaN that Python writes for a missing label.
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            excerpt = text[max(0, error.pos - 20) : error.pos + 20]
            raise DataError(
                f"line {first_line + error.lineno - 1} is not valid JSON near {excerpt!r} ({error.msg}). Remove any "
                "comment or trailing comma, and double each backslash of LaTeX. "
                "If rows span several lines, name the file .json."
            ) from error
        yield value


def _json_to_records(value: Any) -> Iterator[Record]:
    rows = value if isinstance(value, list) else [value]
    limits.check_row_count(len(rows))
    for row in rows:
        if isinstance(row, str):
            yield {"question": row}
        elif isinstance(row, dict):
            yield row
        elif row is not None:
            raise DataError(f"a row is {row!r:.60}, but each row must be an object or a string.")


def _unwrap_rows(value: Any, known_columns: Collection[str]) -> Any:
    """Return the list in a wrapper such as {"version": 1, "data": [...]}. A row that contains a list is unchanged."""
    if not isinstance(value, dict):
        return value
    if any(name in known_columns and name not in _LIST_KEYS for name in map(normalize_name, value)):
        return value
    keys = [key for key, item in value.items() if isinstance(item, list) and item]
    if len(keys) != 1 or is_label_column(keys[0]):
        return value
    rows = value[keys[0]]
    if not (len(value) == 1 or normalize_name(keys[0]) in _LIST_KEYS or isinstance(rows[0], dict)):
        return value
    # A passage beside the list belongs to each of its questions.
    shared = {key: value[key] for key in find_context_columns(value, None) if isinstance(value[key], str)}
    return [shared | record for record in _json_to_records(rows)] if shared else rows


_DECODER = json.JSONDecoder()
_TEXT_READERS: dict[str, Callable[[IO[str], Collection[str]], Iterator[Record]]] = {
    ".json": _read_json,
    ".jsonl": _read_jsonl,
    ".ndjson": _read_jsonl,
    ".csv": lambda file, known_columns: read_delimited(_read_chunks(file), known_columns, DELIMITERS),
    ".tsv": lambda file, known_columns: read_delimited(_read_chunks(file), known_columns, "\t,;|"),
    ".txt": _read_text,
}
_SUFFIXES = (".parquet", ".xlsx", *_TEXT_READERS)
