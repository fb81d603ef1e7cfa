"""Write a command's JSONL output."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from verl_urlvr.errors import ConfigError
from verl_urlvr.utils import atomic_write


@contextmanager
def open_jsonl_writer(flag: str, path: Path) -> Iterator[Callable[[object], object]]:
    """Yield a function that writes one row. `path` is replaced only if the block succeeds.

    Raises:
        ConfigError: `path`, the value of `flag`, cannot be written.
    """
    try:
        with atomic_write.replace_file(path) as temp_path, temp_path.open("w", encoding="utf-8") as file:
            yield lambda row: file.write(json.dumps(row) + "\n")
    except OSError as error:
        raise ConfigError(f"{flag} {path} cannot be written ({error}). Choose another file.") from None
