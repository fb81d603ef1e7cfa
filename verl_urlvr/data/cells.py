"""Convert one cell to text, a collection or Countdown's numbers."""

import ast
import contextlib
import json
import re
import warnings
from decimal import Decimal
from typing import Any

from verl_urlvr.data.columns import is_label_column
from verl_urlvr.errors import DataError

MAX_DEPTH = 16

_SERIALIZED_CELL = re.compile(r"""\s*(?:\[\s*)?\{\s*["'](?:role|content|ground_truth|style|from)["']\s*:""")
_MAX_LITERAL_CHARS = 100_000
_STRING_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*(?:")"""
# How NumPy prints an array of strings. Python would concatenate them.
_NUMPY_STRINGS = re.compile(rf"\[(?:(?:{_STRING_LITERAL})\s*)+\]")
_ESCAPE_LETTERS = {"\b": "b", "\f": "f", "\t": "t", "\r": "r", "\n": "n"}
# A LaTeX command whose backslash and first letter were decoded as a control character. The second group also occurs in
# ordinary text, so it counts only between dollar signs.
_DECODED_COMMAND = re.compile(
    r"(\x08(?=[a-z]{2})|\f(?=rac|orall|box)|\t(?=imes|ext(?:bf|it|rm)?\{|heta|frac|riangle|ilde)"
    r"|\r(?=ight(?:arrow|[^a-z ])|angle|floor|ceil))|(?:\t(?:an|o|au|op)|\rho|\n(?:eq|abla|otin))(?![a-z])|(\$+)"
)
_NEWLINE_COMMAND = re.compile(r"\n(?:eq|abla|otin)")


def parse_nested_cell(value: Any) -> Any:
    """Parse messages or a `reward_model` that an export serialized as JSON, and return other values unchanged.

    Read as a question, the serialized text would reveal the reply.
    """
    if not isinstance(value, str) or not _SERIALIZED_CELL.match(value):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise DataError(f"the nested cell {value!r:.60} is not JSON. Save the data as JSONL or parquet.") from error


def cell_to_text(value: Any) -> str | None:
    """Return a cell as text, or None if it is empty. Text such as `025` or `NA` is never interpreted."""
    if isinstance(value, str):
        return value.strip() or None
    if value is None or value != value:
        return None
    if isinstance(value, bytes):
        raise DataError("a cell contains binary data, and only text is supported. Save the column as text.")
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")
    if isinstance(value, list) and len(value) < 2:
        return cell_to_text(value[0]) if value else None
    return format_json(value) if isinstance(value, list | dict) else str(value)


def format_json(value: Any) -> str:
    """Serialize `value` with sorted keys. Content hashes depend on this exact format."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)


def format_encode_error(error: UnicodeEncodeError) -> str:
    """Return the message for text that UTF-8 cannot encode."""
    return f"the text contains the unpaired surrogate {error.object[error.start]!a}. Remove or complete it."


def parse_collection(value: Any) -> Any:
    """Parse a list or mapping that is written as JSON or as a Python literal, and return other values unchanged."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return restore_latex(json.loads(text))
    if len(text) <= _MAX_LITERAL_CHARS:
        if _NUMPY_STRINGS.fullmatch(text):
            text = f"[{', '.join(re.findall(_STRING_LITERAL, text))}]"
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # LaTeX has invalid escape sequences.
            if isinstance(parsed := ast.literal_eval(text), list | dict):
                return restore_latex(parsed)
    return value


def restore_latex(value: Any) -> Any:
    """Return `value` with the LaTeX commands that a single backslash in JSON turned into control characters."""
    if isinstance(value, list):
        return list(map(restore_latex, value))
    if isinstance(value, dict):
        return {key: restore_latex(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if not ("\t" in value or "\f" in value or "\b" in value or "\r" in value or _NEWLINE_COMMAND.search(value)):
        return value
    is_math = False

    def restore_command(match: re.Match[str]) -> str:
        nonlocal is_math
        is_math ^= bool(match[2])
        is_command = match[1] or (is_math and not match[2])
        return f"\\{_ESCAPE_LETTERS[match[0][0]]}{match[0][1:]}" if is_command else match[0]

    return _DECODED_COMMAND.sub(restore_command, value)


def parse_countdown(nums: Any, target: Any) -> tuple[list[int], int]:
    """Return Countdown's numbers and target as integers, or raise DataError."""
    try:
        items = re.split(r"[\s,;]+", nums.strip("[]() ")) if isinstance(nums, str) else nums
        return [int(str(item)) for item in items], int(str(target))
    except (TypeError, ValueError) as error:
        raise DataError(f"Countdown needs integers, but nums is {nums!r:.60} and target is {target!r:.60}.") from error


def remove_labels(value: Any, depth: int = 0) -> Any:
    """Return `value` without assistant messages and keys named like labels, or None if nothing remains."""
    if depth > MAX_DEPTH:
        raise DataError(f"a value is nested more than {MAX_DEPTH} deep. Flatten it or remove its column.")
    if isinstance(value, dict):
        if value.get("role") == "assistant":
            return None
        items = ((key, remove_labels(item, depth + 1)) for key, item in value.items() if not is_label_column(key))
        return {key: item for key, item in items if item is not None} or None
    if isinstance(value, list):
        return [remove_labels(item, depth + 1) for item in value]
    return None if value == "" or value != value else value
