"""Write rows as CSV, TSV, JSONL, parquet or xlsx."""

import csv
import datetime
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from verl_urlvr.data.cells import format_encode_error
from verl_urlvr.data.files import PathLike
from verl_urlvr.data.parquet import build_column
from verl_urlvr.data.problem import Record
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.utils import atomic_write

XLSX_MAX_ROWS = 1_048_575  # below the header
XLSX_MAX_CELL_CHARS = 32_767
TRUNCATION_MARKER = " [truncated]"

# A signed number or fraction cannot call a function or refer to a cell.
_FORMULA_START = re.compile(r"(?![-+][\d.,/]*(?:\d[eE][-+]?\d+)?%?\Z)(?:\s*[-+=@]|[\t\r])")
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_table_path(path: PathLike) -> Path:
    """Return `path` with `~` expanded. Nothing is created.

    Raises:
        ConfigError: The extension is unsupported, or the path cannot be written.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in _WRITERS:
        raise ConfigError(f"{path} has an unsupported extension. Use one of {', '.join(_WRITERS)}.")
    if os.path.exists(path) and not path.is_file():
        raise ConfigError(f"{path} is not a regular file. Choose another path.")
    directory = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
        raise ConfigError(f"{path} cannot be written, since {directory} is not a writable directory. Choose another.")
    return path


def write_table(rows: list[Record], path: PathLike) -> None:
    """Write `rows` atomically, in the format of the extension. Columns are in order of first appearance.

    In CSV and TSV, text that a spreadsheet would evaluate gets a leading apostrophe; `-5` and `-1/2` do not. In xlsx,
    text is stored as text, characters that XML forbids become U+FFFD, and a cell over 32,767 characters ends in
    `TRUNCATION_MARKER`. In parquet, a column of mixed types becomes text.

    Raises:
        ConfigError: `check_table_path` rejects `path`.
        DataError: The file cannot be written.
    """
    path = check_table_path(path)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    try:
        with atomic_write.replace_file(path) as temp_path:
            _WRITERS[path.suffix.lower()](rows, columns, temp_path)
    except OSError as error:
        raise DataError(f"{path} cannot be written ({error}). Choose another path.") from error
    except UnicodeEncodeError as error:
        raise DataError(f"{path} cannot be written: {format_encode_error(error)}") from error


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value)


def _write_delimited(rows: list[Record], columns: list[str], path: Path, delimiter: str) -> None:
    def format_cell(value: Any) -> str:
        text = _format_value(value)
        return f"'{text}" if isinstance(value, str) and _FORMULA_START.match(text) else text

    # Excel needs the byte order mark to detect UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(format_cell, columns))
        writer.writerows([format_cell(row.get(name)) for name in columns] for row in rows)


def _write_jsonl(rows: list[Record], columns: list[str], path: Path) -> None:
    # For an unpaired surrogate, backslashreplace writes the JSON escape.
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row in rows:
            values = {name: value if value == value else None for name, value in row.items()}
            file.write(json.dumps(values, ensure_ascii=False, default=str) + "\n")


def _write_parquet(rows: list[Record], columns: list[str], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def build_storable_column(values: list[Any]) -> Any:
        column = build_column(values)
        # Parquet has no type for an object without keys.
        has_empty_struct = "struct<>" in str(column.type)
        return pa.array([_format_value(value) or None for value in values]) if has_empty_struct else column

    pq.write_table(pa.table({name: build_storable_column([row.get(name) for row in rows]) for name in columns}), path)


def _write_xlsx(rows: list[Record], columns: list[str], path: Path) -> None:
    """Write through openpyxl, since pandas cannot set a cell's type and stores `=1+1` as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(rows) > XLSX_MAX_ROWS:
        raise DataError(f"{len(rows):,} rows exceed the {XLSX_MAX_ROWS:,} of an .xlsx sheet. Use .csv or .parquet.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def build_cell(value: Any) -> Any:
        # Excel keeps 15 digits of a number, and has no time zones.
        is_number = isinstance(value, int | float) and abs(value) < 1e15
        if is_number or (isinstance(value, datetime.date | datetime.time) and not getattr(value, "tzinfo", None)):
            return value
        text = _INVALID_XML_CHARACTER.sub("\ufffd", _format_value(value))
        # Excel counts UTF-16 code units.
        if len(encoded := text.encode("utf-16-le")) > 2 * XLSX_MAX_CELL_CHARS:
            byte_count = 2 * (XLSX_MAX_CELL_CHARS - len(TRUNCATION_MARKER))
            text = encoded[:byte_count].decode("utf-16-le", "ignore") + TRUNCATION_MARKER
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell if text else None

    sheet.append(list(map(build_cell, columns)))
    for row in rows:
        sheet.append([build_cell(row.get(name)) for name in columns])
    workbook.save(path)


_WRITERS: dict[str, Callable[[list[Record], list[str], Path], None]] = {
    ".csv": lambda rows, columns, path: _write_delimited(rows, columns, path, ","),
    ".tsv": lambda rows, columns, path: _write_delimited(rows, columns, path, "\t"),
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
