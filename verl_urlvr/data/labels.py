"""Convert a cell to a label."""

import json
import re
from typing import Any

from verl_urlvr.checkers.correctness import label_to_text
from verl_urlvr.data.arrow_rows import ClassIndex
from verl_urlvr.data.cells import cell_to_text, format_json, parse_collection, parse_nested_cell
from verl_urlvr.data.columns import normalize_name
from verl_urlvr.errors import DataError

_ALTERNATIVES_KEY = "any_of"
# The keys of a label object whose values are accepted answers, as in TriviaQA, SQuAD and DROP.
_ANSWER_KEYS = ("value", "aliases", "text", "spans", "answer", "answers", _ALTERNATIVES_KEY)
_ALTERNATIVES_COLUMN = re.compile(r"alias|accept|possible|alternat|golden")
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2}")


def parse_label(value: Any, column: str, label_format: str = "auto") -> str | None:
    """Return the final answer in a cell of `column`, or None if it has none.

    Alternatives become the JSON text `{"any_of": [...]}`, and the parts of one answer are joined by commas.

    Raises:
        DataError: The cell is an object without an answer, or a list that may be either alternatives or parts.
    """
    name = normalize_name(column)
    if isinstance(value, ClassIndex):
        return value.name
    value = parse_nested_cell(value)
    if isinstance(value, dict) and "ground_truth" in value:
        value = value["ground_truth"]
    elif name.endswith(("answers", "aliases")) or label_format in ("any", "all"):
        # Under a singular name, text such as [1, 2] is the answer itself.
        value = parse_collection(value)
    if isinstance(value, list | dict) and label_format != "text":
        return _parse_structure(value, column, label_format)
    return _parse_text(cell_to_text(value), is_solution=name == "solution")


def convert_label(value: Any) -> str | None:
    """Return a label from the Python API as text. It may be verl's `reward_model`, or `{"any_of": [...]}`."""
    if isinstance(value, dict) and "ground_truth" in value:
        value = value["ground_truth"]
    has_alternatives = isinstance(value, dict) and _ALTERNATIVES_KEY in value
    return parse_label(value, "label") if has_alternatives else label_to_text(value)


def _parse_text(text: str | None, *, is_solution: bool) -> str | None:
    if text is None:
        return None
    if ("####" in text or "\\boxed" in text) and not text.startswith(f'{{"{_ALTERNATIVES_KEY}"'):
        # GSM8K's usual form needs none of the rules for model output, which are slower than reading the row.
        if "\\boxed" not in text and (number := text.rpartition("\n#### ")[2]).isdecimal():
            return number
        from verl_urlvr.answers import extract

        return extract(text) or extract(text, form="hashes")
    # As a label, a paragraph with no marked answer would make every response incorrect.
    return None if is_solution and ("\n" in text or len(text) > 100) else text


def _parse_structure(value: list[Any] | dict[str, Any], column: str, label_format: str) -> str | None:
    name = normalize_name(column)
    while isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    if isinstance(value, list) and any(isinstance(item, list) for item in value) and not name.endswith("s"):
        return format_json(value)  # a matrix
    texts = (_parse_text(text, is_solution=name == "solution") for text in _list_answers(value, column))
    items = list(filter(None, texts))
    distinct_items = list(dict.fromkeys(items))
    if label_format not in ("any", "all"):
        if isinstance(value, dict) or dict in map(type, value) or _ALTERNATIVES_COLUMN.search(name):
            label_format = "any"
        else:
            # The column's name and its content must agree: `answers` with words, or `answer` with mathematics.
            is_plural, has_words = (
                name in ("answers", "solution") or name.endswith("_answers"),
                any(map(_WORD.search, items)),
            )
            if is_plural != has_words and len(distinct_items) > 1:
                raise DataError(
                    f"the list {value!r:.80} in {column!r} may be accepted alternatives or the parts of one answer. "
                    "Set --label-format any for alternatives, or all for parts."
                )
            label_format = "any" if is_plural or has_words else "all"
    if label_format == "all" or len(distinct_items) < 2:
        return ", ".join(items if label_format == "all" else distinct_items) or None
    return json.dumps({_ALTERNATIVES_KEY: distinct_items}, ensure_ascii=False)


def _list_answers(value: Any, column: str) -> list[str | None]:
    if isinstance(value, list):
        return [text for item in value for text in _list_answers(item, column)]
    if not isinstance(value, dict):
        return [cell_to_text(value)]
    keys = [key for key in _ANSWER_KEYS if key in value] or [
        key for key in value if key == "target" and len(value) == 1
    ]
    if not keys and any(item is not None for item in value.values()):
        raise DataError(
            f"the object {value!r:.80} in {column!r} has none of the keys {', '.join(_ANSWER_KEYS)}. Store the answer "
            "as text, keep the object as JSON with --label-format text, or set --answer-column none."
        )
    return _list_answers([value[key] for key in keys], column)
