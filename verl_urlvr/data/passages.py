"""Find and format the passages that questions refer to."""

import re
from collections.abc import Collection
from typing import Any

from verl_urlvr.data.cells import cell_to_text
from verl_urlvr.data.columns import is_label_column, normalize_name
from verl_urlvr.errors import DataError

_CONTEXT_COLUMN = re.compile(
    r"(?:\w+_)?(?:context|passage|paragraph)s?(?:_text)?|(?:pre_|post_)text"
    r"|article|body|story|premises?|background|document|table|scenario|stimulus|narrative|para"
)
# These hold part of the problem in some data sets, and its solution or unrelated text in others.
_AMBIGUOUS_COLUMNS = frozenset(
    {"text", "content", "input", "instruction", "sentence", "hypothesis", "statement", "code"}
)
# Other keys of a passage object, such as PubMedQA's annotations, can reveal the label.
_TEXT_KEYS = ("title", "header", "rows", "text", "paragraph_text", "content", "context", "contexts", "sentences")
# An id, a file name or a URL.
_IDENTIFIER = re.compile(r"[!-~]*")


def find_context_columns(columns: Collection[str], question_column: str | None) -> tuple[str, ...]:
    """Return the columns that are part of the problem. Alpaca's `input` is one, beside an `instruction`."""
    has_instruction = normalize_name(question_column or "") == "instruction"
    return tuple(
        column
        for column, name in zip(columns, map(normalize_name, columns), strict=True)
        if (_CONTEXT_COLUMN.fullmatch(name) and not is_label_column(name)) or (has_instruction and name == "input")
    )


def find_ambiguous_columns(columns: Collection[str]) -> tuple[str, ...]:
    """Return the columns that may or may not be part of the problem."""
    return tuple(column for column in columns if normalize_name(column) in _AMBIGUOUS_COLUMNS)


def check_ambiguous_cell(value: Any, column: str, prompt: str) -> None:
    """Raise DataError if `value` is several words that neither contain `prompt` nor occur in it."""
    if isinstance(value, str) and len(words := value.split()) > 3:
        text, prompt = " ".join(words), " ".join(prompt.split())
        if text not in prompt and prompt not in text:
            raise DataError(
                f"the column {column!r} contains {value!r:.60}, which may be part of the problem. "
                f"Add it to the prompt with --context-column {column}, or omit it with --context-column none."
            )


def format_passage(value: Any, column: str, *, is_named: bool) -> str | None:
    """Return the text of a context cell, or None if it is empty.

    Args:
        is_named: Whether the user named `column`. Otherwise an identifier is not a passage.
    """
    text = _join_text(value, column, ("\n", " | " if normalize_name(column) == "table" else " "))
    is_identifier = not is_named and normalize_name(column) != "input" and _IDENTIFIER.fullmatch(text)
    return None if is_identifier else text or None


def _join_text(value: Any, column: str, separators: tuple[str, ...]) -> str:
    if isinstance(value, dict):
        if not (parts := [value[key] for key in _TEXT_KEYS if key in value]):
            raise DataError(
                f"the column {column!r} contains {value!r:.60}, which has no text under a known key. "
                "Store the passage as text, or set --context-column none."
            )
        if "rows" in value and isinstance(value["rows"], list):
            value = [*parts[: parts.index(value["rows"])], *value["rows"]]
        elif len(parts) > 1 and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            value = [item for items in zip(*parts, strict=True) for item in items]  # titles beside their paragraphs
        else:
            value = parts
    if isinstance(value, list):
        return separators[0].join(_join_text(item, column, separators[-1:]) for item in value).strip()
    return cell_to_text(value) or ""
