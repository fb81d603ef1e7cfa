"""Select the files of a directory, or the sheets of a workbook, that belong to a split."""

import re
from collections.abc import Collection
from pathlib import Path

from verl_urlvr.data.files import get_format_suffix
from verl_urlvr.errors import ConfigError, DataError

# The words that name a split, as in the `datasets` library.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
}
_HELD_OUT_SPLITS = ("test", "validation", "val", "dev")
_SHARD = re.compile(r"data/(\w+)-\d{5}-of-\d{5}")
_AUXILIARY_FILE = re.compile(r"(?:readme|licen[cs]e|changelog|dataset_infos?|metadata|config)\.", re.IGNORECASE)


def list_files(directory: Path) -> list[Path]:
    """Return the files below `directory` in sorted order, except hidden files and Excel's lock files."""
    files = (file for file in sorted(directory.rglob("*")) if file.is_file())
    prefixes = (".", "__", "~$")
    return [file for file in files if not any(part.startswith(prefixes) for part in file.relative_to(directory).parts)]


def list_data_files(directory: Path) -> tuple[list[str], list[str]]:
    """Return the relative paths of the files with rows, and of the others. Beside tables, .txt files are notes."""
    files = [file.relative_to(directory) for file in list_files(directory)]
    readable = [file for file in files if get_format_suffix(file) and not _AUXILIARY_FILE.match(file.name)]
    selected = dict.fromkeys([file for file in readable if get_format_suffix(file) != ".txt"] or readable)
    return [file.as_posix() for file in selected], [file.as_posix() for file in files if file not in selected]


def group_by_split(names: Collection[str], source: str) -> dict[str, list[str]]:
    """Return the files or sheets of each split. If no name mentions a split, all are `train`.

    Raises:
        DataError: Only some names mention a split and none is `train`, so the rest may or may not be held out.
    """
    groups: dict[str, list[str]] = {}
    for name in names:
        splits = [SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES]
        shard = _SHARD.match(name)
        groups.setdefault(shard[1] if shard else splits[0] if splits else "", []).append(name)
    unnamed = groups.pop("", [])
    if unnamed and groups and "train" not in groups:
        named = [name for group in groups.values() for name in group]
        raise DataError(
            f"{source}: {named!r:.300} are named like held-out data, and {unnamed!r:.300} name no split. Read one "
            "file or sheet, remove the split's name to read them all, or add `train` to the names of the others."
        )
    return groups or {"train": unnamed}


def select_split(splits: Collection[str], split: str | None, source: str, *, held_out: bool) -> str:
    """Return `split`, or else the default for training or for held-out data.

    Raises:
        ConfigError: `splits` has no such split.
    """
    candidates = (split, SPLIT_NAMES.get(split)) if split else _HELD_OUT_SPLITS if held_out else ("train",)
    if not split and len(splits) == 1:
        return next(iter(splits))
    if selected := next((name for name in candidates if name and name in splits), None):
        return selected
    raise ConfigError(f"split={split!r}: {source} has the splits {', '.join(splits)}. Choose one with NAME@SPLIT.")
