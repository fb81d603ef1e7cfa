"""Find the numbers of a question that a variable can replace without changing what it asks."""

import re
from collections import Counter
from decimal import Decimal
from typing import NamedTuple

_NUMBER = re.compile(r"[0-9]{1,3}(?:(?:,|\{,\})[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?|(?<!\w)\.[0-9]+")
_INEQUALITY = r"(?:[<>≤≥≠]=?|\\(?:[lg]eq?(?:slant)?|[lg]t|neq?)(?![a-z]))"
_FUNCTION = r"\\(?:(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|ln|log|exp)"
_EXCLUDED_BEFORE = re.compile(
    "(?:"
    r"_(?:\{[^{}]*)?"  # A subscript.
    rf"|{_INEQUALITY}[\s$]*-?"
    rf"|(?:[A-Za-z](?:\\left)?\([^()]*|{_FUNCTION}\s*\{{?-?)"  # A function's argument.
    r"|[A-Za-z#]|[0-9][:.]"  # Part of a name such as H2O, of a time, or of a version.
    r")\Z"
)
_EXCLUDED_AFTER = re.compile(
    r"[)}]?\s*(?:\^(?!\{?\\circ)|\*\*\s*[0-9]|[²³])"  # The base of a power.
    rf"|[\s$]*{_INEQUALITY}|(?:st|nd|rd|th)\b|[:.][0-9]"
)
_LIST_MARKER = re.compile(r"^\W{0,3}([0-9]+)[.)]\**\s", re.MULTILINE)
_CONTEXT_LENGTH = 40
_VARIABLES = "xyzkmnwuvqXYZKMNWQ"


class Number(NamedTuple):
    """A number in digits, and its offsets in the text."""

    value: Decimal
    start: int
    end: int


def list_numbers(text: str) -> list[Number]:
    """Return every number of `text`, without its sign."""
    return [Number(Decimal(re.sub(r"[{,}]", "", match[0])), *match.span()) for match in _NUMBER.finditer(text)]


def find_hideable_numbers(question: str) -> list[Number]:
    """Return the numbers that occur once, except subscripts, bounds, bases of powers, arguments and list markers."""
    numbers = list_numbers(question)
    counts = Counter(number.value for number in numbers)
    marker_offsets = {match.start(1) for match in _LIST_MARKER.finditer(question)}
    return [
        number
        for number in numbers
        if counts[number.value] == 1
        and number.start not in marker_offsets
        and not _EXCLUDED_BEFORE.search(question, max(0, number.start - _CONTEXT_LENGTH), number.start)
        and not _EXCLUDED_AFTER.match(question, number.end, number.end + _CONTEXT_LENGTH)
    ]


def hide_number(question: str, number: Number) -> tuple[str, str]:
    """Return `question` with an unused variable in place of `number`, and that variable."""
    # A short word may be a product of variables.
    used = set("".join(re.findall(r"(?<![A-Za-z\\])[A-Za-z]{1,3}(?![A-Za-z])", question)))
    variable = next((letter for letter in _VARIABLES if letter not in used), r"\lambda")
    after = question[number.end :]
    return question[: number.start] + (f"({variable})" if after[:1].isalpha() else variable) + after, variable
