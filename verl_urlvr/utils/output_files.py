"""Decide whether a command may replace the file at its output path.

A command replaces only its own earlier output, which it recognizes by content, unless `--overwrite` is given.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from verl_urlvr.errors import ConfigError, UrlvrError

type InputPath = str | os.PathLike[str] | None

OVERWRITE_HELP = "Replace existing output files that this command did not write. Inputs are never replaced."

_MAX_LINE_BYTES = 1 << 26
# `train` and `eval` write these in the format of `prepare`, so only their location identifies them.
_RUN_DATA_FILE = re.compile(r"(questions|wrong_majority|data/(problems|\w+-[0-9a-f]{16}))\.parquet")


def check_output_file(
    flag: str, path: Path, is_own_output: Callable[[Path], bool], *, overwrite: bool, inputs: Iterable[InputPath] = ()
) -> None:
    """Raise ConfigError unless writing `path` would lose nothing but the command's earlier output.

    Args:
        flag: The command-line argument that names `path`, for messages.
        is_own_output: Returns whether the command wrote a file. Raising on malformed content counts as False.
        overwrite: Allow any regular file that is not an input.
        inputs: Files that the command reads, and directories, such as a model's, of which it may read any file.
    """
    if not os.path.lexists(path):
        return
    if path.exists() and not path.is_file():
        raise ConfigError(f"{flag} {path} is {'a directory' if path.is_dir() else 'not a regular file'}. Name a file.")
    try:
        is_replaceable = path.stat().st_size == 0 or (not _is_run_data_file(path) and is_own_output(path))
    except (OSError, ValueError, RecursionError, UrlvrError):
        is_replaceable = False
    input_paths = [os.path.expanduser(name) for name in inputs if name]
    check_not_input(f"{flag} {path}", path, [p for p in input_paths if not (is_replaceable and os.path.isdir(p))])
    if not (is_replaceable or overwrite):
        raise ConfigError(
            f"{flag} {path} exists and is not output of this command. Choose another path, or add --overwrite."
        )


def check_not_input(description: str, path: Path, inputs: Iterable[InputPath]) -> None:
    """Raise ConfigError if `path` exists and is one of `inputs`, under any name, or is inside one."""
    if not path.exists():
        return
    # A symbolic link is inside its own directory, and also inside its target's.
    directory = path.parent.resolve()
    locations = [path, directory, *directory.parents, *path.resolve().parents]
    for name in filter(None, inputs):
        input_path = os.path.expanduser(name)
        if os.path.exists(input_path) and any(location.samefile(input_path) for location in locations):
            raise ConfigError(f"{description} would overwrite the input {name}. Choose another file.")


def is_jsonl_output(
    path: Path, key_orders: Collection[tuple[str, ...]], is_valid_row: Callable[[dict[str, Any]], bool] = bool
) -> bool:
    """Return whether every line is exactly `json.dumps` of a valid object whose keys are one of `key_orders`."""
    with path.open("rb") as file:
        for line in iter(partial(file.readline, _MAX_LINE_BYTES), b""):
            row = json.loads(line)
            if not (isinstance(row, dict) and tuple(row) in key_orders and is_valid_row(row)):
                return False
            if line != f"{json.dumps(row)}\n".encode():
                return False
    return True


def is_run_directory(directory: Path) -> bool:
    """Return whether `directory` has the record of a training run or an evaluation."""
    return (directory / "run.json").exists() or (directory / "eval.json").exists()


def _is_run_data_file(path: Path) -> bool:
    path = path.resolve()
    return any(
        _RUN_DATA_FILE.fullmatch(path.relative_to(directory).as_posix()) and is_run_directory(directory)
        for directory in path.parents[:2]
    )
