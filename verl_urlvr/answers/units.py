"""Quantities: numbers with units of measure. Every function takes the output of `normalization.strip_markup`."""

import re
from typing import NamedTuple

from verl_urlvr.answers.unit_definitions import Unit, parse_unit
from verl_urlvr.answers.words import QUALIFIER_PATTERN

INCOMPARABLE = ("", "")
MAX_LENGTH = 200

_NUMBER = (
    r"-?(?:\.?\d|\\frac|\\sqrt|\\pi)(?:[\d.{}/*^+ -]|,(?=\d)"
    r"|(?<=\d)[eE](?=[-+]?\d)|\\frac(?! ?\{ ?[a-zA-Z])|\\sqrt|\\pi)*+"
)
_QUANTITY = re.compile(
    rf"({_NUMBER})((?:\^ ?\{{? ?-?\d|(?! (?:and|or) |\\frac ?\{{\d|\\sqrt|\\pi)[^\d,;])+) ?(,? ?(?:and|or) |[,;] ?)?"
)
_PREFIX = re.compile(rf"(?!.*\b(?:{QUALIFIER_PATTERN})\b)(?:[\w\\{{}} ]*(?:[=:]|\\approx) ?|(?:[a-zA-Z]{{2,}} )+)")
_CURRENCY = re.compile(r"(?<![\d} ]) ?\b(dollars|euros|gbp) (\d(?:[\d.,]*\d)?)")
_CURRENCY_SYMBOLS = {r"\$": " dollars ", "€": " euros ", "£": " gbp "}
_DESCRIPTION = re.compile(r" (?:of [a-zA-Z ]+|long|wide|tall|high|deep|thick|old|away|each|(?:in )?total)$")
_BRACKETED_UNIT = re.compile(r" \[([^][]+)\]$")
_ANGLE = (("°", 1),)
_TEMPERATURES = ((("C", 1),), (("F", 1),))


class Term(NamedTuple):
    """A number and its unit, each as written, and the parsed unit."""

    number: str
    unit_text: str
    unit: Unit


class Quantity(NamedTuple):
    """A sum of terms of one dimension: 2 hours 30 minutes has two."""

    dimension: tuple[tuple[str, int], ...]
    terms: list[Term]

    def format_in_unit(self, size: str) -> str:
        """Return the quantity's number in the unit of `size`, as a formula."""
        if [size] == [term.unit.size for term in self.terms]:
            return self.terms[0].number
        return "+".join(f"{{{term.number.replace(',', '')}}}*({term.unit.size})/({size})" for term in self.terms)


def expand_currency_symbols(answer: str) -> str:
    """Replace currency symbols with words. Apply this before `strip_markup`, which removes them."""
    for symbol, word in _CURRENCY_SYMBOLS.items():
        answer = answer.replace(symbol, word)
    return answer


def parse_quantities(text: str) -> list[Quantity]:
    """Return the quantities in `text`, or an empty list if it contains anything else."""
    if len(text) > MAX_LENGTH:
        return []
    text = _DESCRIPTION.sub("", _CURRENCY.sub(r" \2 \1", _BRACKETED_UNIT.sub(r" \1", text))).strip()
    quantities: list[Quantity] = []
    offset, is_continuation = 0, False
    while offset < len(text):
        prefix = None if quantities else _PREFIX.match(text)
        match = _QUANTITY.match(text, prefix.end() if prefix else offset)
        if not match or not (unit := parse_unit(match[2])):
            return []
        term = Term(match[1], match[2].strip(), unit)
        previous = quantities[-1] if is_continuation else None
        if previous and previous.dimension == unit.dimension and previous.terms[-1].unit.scale > unit.scale:
            previous.terms.append(term)
        else:
            quantities.append(Quantity(unit.dimension, [term]))
        offset, is_continuation = match.end(), "or" not in (match[3] or "")
    return quantities


def convert_to_label_unit(answer: str, label: str) -> tuple[str, str] | None:
    """Convert `answer` and `label` to numbers in the unit of `label`.

    Returns:
        The two converted texts, `INCOMPARABLE` if their dimensions differ, or None if no conversion applies.
    """
    if not (label_values := parse_quantities(label)) or not (answer_values := parse_quantities(answer)):
        return None
    dimensions = [{quantity.dimension for quantity in side} for side in (answer_values, label_values)]
    if dimensions[0] != dimensions[1]:
        # A degree sign without a scale may be a temperature.
        is_temperature = any(dimensions[0] | dimensions[1] == {_ANGLE, scale} for scale in _TEMPERATURES)
        return None if is_temperature else INCOMPARABLE
    if len(dimensions[0]) > 1:
        return None
    size = label_values[0].terms[0].unit.size
    answer = ", ".join(quantity.format_in_unit(size) for quantity in answer_values)
    return answer, ", ".join(quantity.format_in_unit(size) for quantity in label_values)


def format_magnitudes(text: str) -> list[str]:
    """Return the number of a single quantity in each of its units: 2 hours 30 minutes in hours, and in minutes."""
    quantities = parse_quantities(text)
    return (
        [quantities[0].format_in_unit(term.unit.size) for term in quantities[0].terms] if len(quantities) == 1 else []
    )
