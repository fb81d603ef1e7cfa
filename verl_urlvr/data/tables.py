"""Find the header of a table, and read delimited text."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from verl_urlvr.data import limits
from verl_urlvr.data.columns import normalize_name
from verl_urlvr.data.problem import Record
from verl_urlvr.errors import DataError

HEADER_SEARCH_ROWS = 50
DELIMITERS = ",;\t|"
CODE_FENCE = re.compile(r"\s*```\w*\s*")


def count_known_columns(cells: Iterable[Any], known_columns: Collection[str]) -> int:
    """Return how many of `known_columns` are named in `cells`."""
    names = {normalize_name(cell) for cell in cells if isinstance(cell, str) and len(cell) < 100}
    return len(names.intersection(known_columns))


def score_header(cells: Sequence[Any], known_columns: Collection[str]) -> tuple[int, bool]:
    """Return a key by which the header is the first greatest row. A title has one cell, even if it is a known name."""
    count = count_known_columns(cells, known_columns)
    return count, count > 0 and sum(cell != "" for cell in cells) > 1


def build_records(header: Sequence[Any], rows: Iterable[list[Any]]) -> Iterator[Record]:
    """Yield each row that is neither empty nor a repeated header. An empty cell is the empty string."""
    names = [str(cell).strip() for cell in header]
    if repeated := [name for name, next_name in itertools.pairwise(sorted(names)) if name and name == next_name]:
        raise DataError(f"two columns are named {repeated[0]!r}. Rename one.")
    for cells in rows:
        if cells.count("") < len(cells) and cells != names:
            pairs = enumerate(itertools.zip_longest(names, cells, fillvalue=""))
            yield {name or f"Unnamed: {index}": cell for index, (name, cell) in pairs if name or cell != ""}


def read_delimited(lines: Iterator[str], known_columns: Collection[str], delimiters: str) -> Iterator[Record]:
    """Yield the rows below the header, under whichever of `delimiters` gives the most known column names."""
    csv.field_size_limit(limits.MAX_CHUNK_CHARS)
    head = list(itertools.islice(lines, HEADER_SEARCH_ROWS))
    indices = [index for index, line in enumerate(head) if line.strip() and not CODE_FENCE.fullmatch(line)]
    if not indices:
        return

    def score_candidate(candidate: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, delimiter = candidate
        cells = next(csv.reader([head[index]], delimiter=delimiter))
        return *score_header(cells, known_columns), -index, len(cells)

    start, delimiter = max(itertools.product(indices, delimiters), key=score_candidate)
    is_fenced = any(map(CODE_FENCE.fullmatch, head[:start]))
    rows = _parse_rows(itertools.chain(head[start:], lines), delimiter, start, is_fenced)
    yield from build_records(next(rows), rows)


def _parse_rows(lines: Iterable[str], delimiter: str, start: int, is_fenced: bool) -> Iterator[list[str]]:
    """Yield the header, which follows `start` lines of the file, and then each row."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    line_number, width = start + 1, None
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            width = width or len(cells)
            if is_fenced and cells == ["```"]:
                if any(map(any, reader)):
                    raise DataError(
                        f"text follows the code fence on line {line_number}. Remove the fence and the text."
                    )
                return
            if any(cells[width:]):
                raise DataError(
                    f"line {line_number} has {len(cells)} cells, but the header on line {start + 1} has {width}. "
                    f"Put double quotes around text that contains {delimiter!r}, and name the columns in the header."
                )
            yield cells
            line_number = start + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"line {line_number} has a misplaced or unclosed quote ({error}). Quote the cell and double inner quotes."
        ) from error
