"""Read the sheets of an .xlsx workbook."""

import datetime
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

from verl_urlvr.data import limits
from verl_urlvr.data.columns import KNOWN_COLUMNS, QUESTION_COLUMNS, is_label_column, normalize_name
from verl_urlvr.data.problem import Record
from verl_urlvr.data.tables import HEADER_SEARCH_ROWS, build_records, score_header
from verl_urlvr.errors import DataError
from verl_urlvr.utils.text_io import open_binary

_MERGED_RANGE = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_sheets(path: Path, columns: Collection[str]) -> tuple[dict[str, list[Record]], list[str]]:
    """Return the rows of each visible sheet that has questions, and the names of the other sheets that have content.

    If no sheet has a question column, the first counts as having one.

    Args:
        columns: Further column names by which to recognize a header and a sheet of questions.

    Raises:
        DataError: The file is not a workbook, is malformed or is over a limit.
    """
    with open_binary(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns of styles and extensions that it does not support.
        try:
            sheets, hidden_names = _read_workbook(file, KNOWN_COLUMNS.union(map(normalize_name, columns)))
        except DataError:
            raise
        except Exception as error:  # zipfile, openpyxl and the XML parser share no base class
            raise DataError(f"not a readable workbook ({error}). Save it as .xlsx, without a password.") from error
    names = QUESTION_COLUMNS.union(map(normalize_name, columns))

    def has_questions(records: list[Record]) -> bool:
        # In a sheet of answers, the question column holds numbers.
        cells = (cell for record in records for name, cell in record.items() if normalize_name(name) in names)
        return any(isinstance(cell, str) and cell and not cell.isdigit() for cell in cells)

    selected = [name for name, records in sheets.items() if has_questions(records)] or list(sheets)[:1]
    return {name: sheets[name] for name in selected}, [name for name in sheets if name not in selected] + hidden_names


def _read_workbook(file: IO[bytes], known_columns: Collection[str]) -> tuple[dict[str, list[Record]], list[str]]:
    import pandas as pd

    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            limit = limits.MAX_WORKBOOK_BYTES >> 20
            raise DataError(f"more than {limit} MiB when decompressed, which is the limit. Save it as CSV.")
    sheets, hidden_names, counts = {}, [], Counter[str]()
    # Not ExcelFile.parse, which discards number formats and pads every row to the width of the widest.
    with pd.ExcelFile(file, engine="openpyxl") as workbook:
        for sheet in workbook.book.worksheets:
            if sheet.sheet_state != "visible":
                hidden_names.append(sheet.title)
            elif rows := list(_read_rows(sheet, counts)):
                head = rows[:HEADER_SEARCH_ROWS]
                start = head.index(max(head, key=lambda cells: score_header(cells, known_columns)))
                sheets[sheet.title] = records = list(build_records(rows[start], rows[start + 1 :]))
                _check_labels(sheet.title, records)
    return sheets, hidden_names


def _read_rows(sheet: Any, counts: Counter[str]) -> Iterator[list[Any]]:
    """Yield the non-empty rows. A cell that is merged across rows, such as a shared passage, is repeated in each."""
    from openpyxl.utils import range_boundaries

    # A read-only sheet has no `merged_cells`, and a writable one creates an object for each cell of each range.
    with sheet._get_source() as source:
        ranges = [range_boundaries(match.decode()) for match in _MERGED_RANGE.findall(source.read())]
    last_rows = {(first_row, column - 1): last_row for column, first_row, _, last_row in ranges}
    merged: dict[int, tuple[int, Any]] = {}
    sheet.reset_dimensions()  # The stored dimensions may be wrong.
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        cells = ["" if cell.value is None else _convert_cell(cell) for cell in row]
        if cells.count("") < len(cells):
            cells += [""] * (max(merged, default=-1) + 1 - len(cells))
            for index, cell in enumerate(cells):
                if (row_number, index) in last_rows:
                    merged[index] = last_rows[row_number, index], cell
                elif index in merged and row_number <= merged[index][0]:
                    cells[index] = merged[index][1]
            # Any number of cells can refer to one shared string.
            counts["characters"] += sum(len(cell) for cell in cells if isinstance(cell, str))
            limits.check_decoded_size(counts["characters"])
            yield cells
        counts["cells"] += len(cells) or 1
        if counts["cells"] > limits.MAX_WORKBOOK_CELLS or any(cell != "" for cell in cells[limits.MAX_COLUMNS :]):
            raise DataError(
                f"sheet {sheet.title!r} exceeds {limits.MAX_COLUMNS:,} columns or {limits.MAX_WORKBOOK_CELLS:,} cells, "
                "empty ones included, which are the limits. Copy the table to a new workbook."
            )


class _PartialDate(str):
    """A date that is shown without its year or day, as Excel shows the typed text `1/2`."""


def _convert_cell(cell: Any) -> Any:
    """Return a cell's value, as text where its number format changes what it means."""
    value = cell.value
    if isinstance(value, str):
        return "" if cell.data_type == "e" else value.strip()
    number_format = re.sub(r'"[^"]*"|\\.|\[[^]]*]', "", cell.number_format or "").lower()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        is_complete = "y" in number_format and "d" in number_format
        return value.date() if is_complete else _PartialDate(value.date())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if "%" in number_format:
        return f"{value * 100:.15g}%"
    if "?/" in number_format:
        return str(Fraction(value).limit_denominator(9999))
    if re.fullmatch("00+", number_format) and value == int(value):
        return f"{int(value):0{len(number_format)}}"
    # Excel shows 15 digits, which hides the rounding error of a formula.
    value = value if isinstance(value, int) else float(f"{value:.15g}")
    return int(value) if value == int(value) else value


def _check_labels(sheet_name: str, records: list[Record]) -> None:
    for record in records:
        for name, cell in record.items():
            if isinstance(cell, _PartialDate) and is_label_column(name):
                raise DataError(
                    f"sheet {sheet_name!r}: the column {name!r} has the date {cell}, shown without its year or day, as "
                    "when a typed fraction is converted. Format the column as text, and enter the value again."
                )
