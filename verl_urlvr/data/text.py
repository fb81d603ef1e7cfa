"""Stream unlabelled text as passages. Memory use does not depend on the file size or the number of rows."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from verl_urlvr.data.columns import find_column, find_column_by_name
from verl_urlvr.data.files import PathLike, get_format_suffix
from verl_urlvr.data.options import DataOptions
from verl_urlvr.data.sources import open_source
from verl_urlvr.data.splits import list_data_files, list_files
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.utils.logs import logger
from verl_urlvr.utils.text_io import open_text

TEXT_TIERS = (("text",), ("content", "document", "body", "article"))

_TEXT_SUFFIXES = (".txt", ".md", ".tex", ".rst")
_BLOCK_CHARS = 1 << 16
# Passage boundaries in order of preference, with the offset of the split. Whitespace belongs to the next token.
_BOUNDARIES = (("\n\n", 0), (". ", 1), (".\n", 1), ("。", 1), ("\n", 0), (" ", 0))


def read_documents(source: PathLike, *, column: str | None = None, split: str | None = None) -> Iterator[Iterable[str]]:
    """Yield each document as an iterable of chunks. A document is a text file, or a row of a table or dataset.

    Raises:
        ConfigError: `column` or `split` is given for plain text.
        DataError: The source is unreadable, or a row has no text column.
    """
    path = Path(source).expanduser()
    if files := _list_text_files(path):
        if column or split:
            raise ConfigError(f"{path} is plain text, with no columns or splits. Omit --text-column and --split.")
        if path.is_dir():
            _check_no_tables(path, files)
        yield from map(_read_blocks, files)
        return
    opened = open_source(source, DataOptions(split=split, question_column=column or "text"), streaming=True)
    if opened.skipped_parts:
        logger.warning(f"{os.fspath(source)}: not read: {opened.skipped_parts!r:.500}")
    for row_number, record in enumerate(opened.read_records(), 1):
        # A bare JSON string is read as a row with only `question`.
        tiers = (*TEXT_TIERS, ("question",)) if len(record) == 1 else TEXT_TIERS
        name = find_column_by_name(record, column) if column else find_column(record, tiers, "--text-column")
        if name is None or not isinstance(text := record[name], str | None):
            raise DataError(
                f"{os.fspath(source)}, {opened.format_location(row_number)}: "
                f"no text in {repr(name or column) if name or column else 'a default column'}. "
                f"Name one of {list(record)!r:.300} with --text-column."
            )
        yield [text or ""]


def split_passages(chunks: Iterable[str], max_chars: int, separator: re.Pattern[str]) -> Iterator[str]:
    """Yield disjoint passages of at most `max_chars` characters. None contains or spans a match of `separator`."""
    remainder = ""
    for chunk in chunks:
        text, start = remainder + chunk, 0
        while len(text) - start > max_chars:
            end = _find_passage_end(text, start, max_chars, separator)
            yield from filter(None, map(str.strip, separator.split(text[start:end])))
            start = end
        remainder = text[start:]
    yield from filter(None, map(str.strip, separator.split(remainder)))


def _find_passage_end(text: str, start: int, max_chars: int, separator: re.Pattern[str]) -> int:
    if match := separator.search(text, start, start + max_chars):
        return match.end()
    for boundary, offset in _BOUNDARIES:
        if (index := text.rfind(boundary, start + max_chars // 2, start + max_chars)) >= 0:
            return index + offset
    return start + max_chars


def _list_text_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if get_format_suffix(path) in (None, ".txt") else []
    files = list_files(path) if path.is_dir() else []
    # The README and the license of a dataset's directory are not part of the corpus.
    return [
        file for file in files if _is_text_file(file.name) and not file.name.lower().startswith(("readme.", "license."))
    ]


def _check_no_tables(directory: Path, text_files: list[Path]) -> None:
    """Raise DataError if the text files are the smaller part of `directory`, such as the notes beside a data set."""
    tables = [name for name in list_data_files(directory)[0] if not _is_text_file(name)]
    if sum((directory / name).stat().st_size for name in tables) > sum(file.stat().st_size for file in text_files):
        raise DataError(f"{directory} has both text files and the tables {tables!r:.300}. Move one kind elsewhere.")
    if tables:
        logger.warning(f"{directory}: not read: {tables!r:.500}")


def _is_text_file(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_TEXT_SUFFIXES)


def _read_blocks(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        while block := file.read(_BLOCK_CHARS):
            yield block
