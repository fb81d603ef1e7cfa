"""Map the labels of multiple-choice problems to letters.

`2` may be an index from 0, an index from 1 or an option's text, so the format is inferred from all rows of a source.
"""

import re
from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

from verl_urlvr.data.arrow_rows import ClassIndex
from verl_urlvr.data.cells import cell_to_text, parse_collection
from verl_urlvr.data.choices import Choices
from verl_urlvr.data.columns import normalize_name
from verl_urlvr.data.labels import parse_label
from verl_urlvr.data.problem import RowError
from verl_urlvr.errors import DataError

# The indices that a label selects, under each format in which it is valid.
Interpretations = dict[str, frozenset[int]]

_KEY = re.compile(r"(?:(?:option|choice|answer)[\s:_]*)?[(\[]?(\w+?)(?:[.):\]]\s*(.*))?", re.DOTALL)
_SEPARATOR = re.compile(r"(?:[\s,;|&/、，]|\band\b)+")
_INDEX_FORMATS = {"index0": 0, "index1": 1}


def _interpret_label(value: Any, choices: Choices, column: str) -> Interpretations | None:
    """Return the options that `value` selects under each valid format, or None if the label is missing."""
    if isinstance(value, ClassIndex):
        if value.name is None:
            return None
        by_name = {} if value.name.isdecimal() else _interpret_item(value.name, choices)
        indices = by_name.get("key") or by_name.get("text") or _interpret_item(str(value), choices).get("index0")
        return {"key": indices} if indices else {}
    if isinstance(value, str) and (interpretations := _interpret_item(value.strip(), choices)):
        return interpretations
    items = parse_collection(value)
    if not isinstance(items, list):
        if (text := parse_label(value, column)) is None:
            return None
        if interpretations := _interpret_item(text, choices):
            return interpretations
        if text in ("-1", "-1.0"):
            return None
        items = list(text) if re.fullmatch("[A-Z]+", text) else _SEPARATOR.split(text)
    elif len(items) == len(choices.texts) and all(item in (0, 1) for item in items):
        return {"key": frozenset(index for index, item in enumerate(items) if item)}
    parts = [_interpret_item(text, choices) for text in map(cell_to_text, items) if text]
    if not parts:
        return None
    formats = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: frozenset().union(*(part[name] for part in parts)) for name in formats}


def _normalize_text(text: str) -> str:
    return re.sub(r"(?<=\d)\.0+$", "", " ".join(text.casefold().strip("$. ").split()))


def _interpret_item(text: str, choices: Choices) -> Interpretations:
    if not text:
        return {}
    normalized, indices = _normalize_text(text), {}
    texts = [_normalize_text(option) if option else None for option in choices.texts]
    if text in choices.texts or normalized in texts:
        indices["text"] = choices.texts.index(text) if text in choices.texts else texts.index(normalized)
    if match := _KEY.fullmatch(normalized):
        letters = list(ascii_lowercase[: len(texts)])
        for key, keys in ((normalize_name(text), choices.keys), (match[1], choices.keys), (match[1], letters)):
            if key in keys[: len(texts)] and (not match[2] or _normalize_text(match[2]) == texts[keys.index(key)]):
                indices.setdefault("key", keys.index(key))
        if match[1].isdecimal() and len(match[1]) < 3 and not match[2]:
            indices |= {name: int(match[1]) - first_index for name, first_index in _INDEX_FORMATS.items()}
            if choices.keys and choices.keys[0].endswith("0"):
                del indices["index1"]
    return {
        name: frozenset({index}) for name, index in indices.items() if 0 <= index < len(texts) and choices.texts[index]
    }


def resolve_labels(
    rows: Mapping[int, tuple[Any, Choices]], column: str, label_format: str, *, is_format_required: bool
) -> dict[int, str | None]:
    """Return the letters for each row number that has a label in `column`.

    Args:
        rows: The cell and the options of each row number.
        is_format_required: Whether to reject labels that contradict `label_format`. Otherwise it only breaks ties.

    Raises:
        RowError: A label selects no option, or the rows fit several formats that select different options.
    """
    labelled: dict[int, Interpretations] = {}
    for number, (value, choices) in rows.items():
        try:
            if (interpretations := _interpret_label(value, choices, column)) is not None:
                labelled[number] = interpretations
        except (DataError, RecursionError) as error:
            raise RowError(str(error), number) from error
    formats = {"key", "text", *_INDEX_FORMATS}
    if label_format in formats and (is_format_required or all(label_format in row for row in labelled.values())):
        formats = {label_format, "key"} if label_format in _INDEX_FORMATS else {label_format}
    elif common := formats.intersection(*labelled.values()):
        is_index_column = normalize_name(column).endswith(("idx", "index"))
        formats = (common - {"text"} or common) if is_index_column else common
    else:  # The rows mix formats, and those that can only be indices determine the first index.
        index_rows = [row for row in labelled.values() if row and row.keys() <= _INDEX_FORMATS.keys()]
        formats = {"key", "text"} | (formats.intersection(*index_rows) if index_rows else set())
    labels = {}
    for number, row in labelled.items():
        value, choices = rows[number]
        valid = {name: indices for name, indices in row.items() if name in formats}
        indices = valid.get(label_format) or valid.get("key")
        if indices is None and len(set(valid.values())) != 1:
            raise RowError(_format_error(value, column, choices, row, sorted(valid)), number)
        labels[number] = choices.format_label(next(iter(valid.values())) if indices is None else indices)
    return labels


def _format_error(value: Any, column: str, choices: Choices, row: Interpretations, formats: list[str]) -> str:
    subject = f"the label {value!r:.60} in {column!r}"
    if formats:
        meanings = " or ".join(f"{choices.format_label(row[name])} with --label-format {name}" for name in formats)
        return f"{subject} is ambiguous, and no row settles it. It selects {meanings}. Set that flag."
    cause = "in the format of the other rows or of --label-format" if row else f"of {list(choices.texts)!r:.200}"
    return (
        f"{subject} selects no option {cause}. Correct it, name another column with --answer-column, or set "
        "--options-column none if the problem has no options."
    )
