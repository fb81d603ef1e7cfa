"""Canonical values of answers. Equivalent answers have values with the same `text`."""

import hashlib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from verl_urlvr.answers.arithmetic import Calculator, Number, convert_to_fraction, format_digits, is_real


class Value(NamedTuple):
    """The canonical value of an answer or of one of its items.

    Attributes:
        kind: "number", "formula", "word", "set", "list", "named", "ratio", "matrix", brackets or a relation.
        real: The position on the real line, if there is one.
        decimal_places: The number of decimal places, if the value was written as a decimal.
    """

    kind: str
    text: str
    items: tuple["Value", ...] = ()
    real: Fraction | float | None = None
    decimal_places: int = 0


POS_INF = Value("number", "inf", real=float("inf"))
NEG_INF = Value("number", "-inf", real=float("-inf"))


def _format_number(x: Number, calculator: Calculator) -> str:
    if type(x) is Fraction:
        calculator.consume_bit_budget(max(x.numerator.bit_length(), x.denominator.bit_length()))
        # Decimal, because `str` rejects integers of over 4,300 digits.
        return str(Decimal(x.numerator)) + (f"/{Decimal(x.denominator)}" if x.denominator > 1 else "")
    calculator.consume_budget(20)
    return "~" + format_digits(x)


def make_scalar(samples: Sequence[Number | None], calculator: Calculator, decimal_places: int = 0) -> Value:
    """Return the value of a formula from its `samples`. A formula whose samples are all equal is a number."""
    if len(samples) > 1:
        calculator.consume_budget(25 * len(samples))
        formatted = ["?" if x is None else format_digits(x) for x in samples]
        if len(set(formatted)) > 1:
            return Value("formula", "f:" + hashlib.blake2b(" ".join(formatted).encode(), digest_size=16).hexdigest())
    x = calculator.round_to_rational(samples[0])
    real = convert_to_fraction(x) if is_real(x) else None
    return Value("number", _format_number(x, calculator), (), real, decimal_places)


def make_ordered(kind: str, items: Iterable[Value], prefix: str | None = None) -> Value:
    """Return a sequence of `items`. Its text starts with `prefix`, or by default with `kind`."""
    items = tuple(items)
    return Value(kind, f"{prefix or kind}<{','.join(item.text for item in items)}>", items)


def make_unordered(kind: str, items: Iterable[Value]) -> Value:
    """Return a "set", which drops duplicates, or a "list", which keeps them. A single item is returned as it is."""
    items = tuple(items)
    # A repeated number may be a double root, but a repeated tuple is only a duplicate.
    if kind == "set" or all(item.items for item in items):
        items = tuple({item.text: item for item in items}.values())
    if len(items) == 1:
        return items[0]
    return Value(kind, "{" + ",".join(sorted(item.text for item in items)) + "}", items)


def make_interval(low: Value, high: Value, brackets: str) -> Value:
    """Return an interval. An infinite endpoint is always open, and an open interval equals the pair of its ends."""
    opening = "(" if low.text == "-inf" else brackets[0]
    return make_ordered(opening + (")" if high.text == "inf" else brackets[1]), (low, high))
