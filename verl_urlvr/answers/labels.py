"""Labels that are stored as lists."""

import ast
import json
import warnings
from contextlib import suppress

ANY_OF = "any_of"
_MAX_LITERAL_LENGTH = 10_000


def parse_alternatives(label: str) -> list[str]:
    """Return the labels that are each acceptable: those of {"any_of": [...]}, or else `label` alone.

    A list of strings in Python's or JSON's syntax, such as ["12"], is one label with those strings as its parts.
    """
    text = label.strip()
    with suppress(ValueError, SyntaxError, RecursionError):
        if text.startswith("{") and f'"{ANY_OF}"' in text and isinstance(items := json.loads(text).get(ANY_OF), list):
            return list(map(str, items))
        if text.startswith(('["', "['")) and len(text) <= _MAX_LITERAL_LENGTH:
            with warnings.catch_warnings(action="ignore"):  # LaTeX commands are invalid escape sequences.
                items = ast.literal_eval(text)
            if isinstance(items, list):
                return [", ".join(map(str, items))]
    return [label]
