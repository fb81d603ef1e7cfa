"""Write a file or a directory atomically."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temp_path
        # Without this, a power failure after the rename can leave an empty or truncated file.
        with temp_path.open("rb") as file:
            os.fsync(file.fileno())
        os.replace(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Write `content` to `path` atomically. Text is encoded as UTF-8."""
    with replace_file(path) as temp_path:
        temp_path.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def replace_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and replace the directory `path` with it if the block succeeds.

    The temporary names are fixed, so that the next call removes what a killed process left.
    """
    temp_path, old_path = path.with_name(f".{path.name}.partial"), path.with_name(f".{path.name}.old")
    shutil.rmtree(temp_path, ignore_errors=True)
    yield temp_path
    shutil.rmtree(old_path, ignore_errors=True)
    if path.exists():
        os.replace(path, old_path)
    os.replace(temp_path, path)
    shutil.rmtree(old_path, ignore_errors=True)
