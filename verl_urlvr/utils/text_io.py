"""Open users' files."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from verl_urlvr.errors import DataError


@contextmanager
def open_binary(path: Path) -> Iterator[Any]:
    """Open `path` as a buffered binary file, and decompress it if its name ends in `.gz`.

    Raises:
        DataError: Reading, decoding or parsing fails within the block. The message starts with `path`.
    """
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            yield file
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from error
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"{path}: {error}") from error


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open `path` like `open_binary`, as UTF-8 text with an optional byte order mark."""
    with open_binary(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig") as text_file:
        # ASCII text in UTF-16 is valid UTF-8, with a NUL beside each character.
        if b"\0" in file.peek(64)[:64]:
            raise UnicodeError
        yield text_file
