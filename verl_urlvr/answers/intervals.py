"""Unions, intersections and differences of intervals and points on the real line."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import groupby

from verl_urlvr.answers.tree import ParseError
from verl_urlvr.answers.values import Value, make_interval, make_unordered

BRACKETS = ("()", "(]", "[)", "[]")
_OPERATIONS = {"union": operator.or_, "intersect": operator.and_, "minus": operator.sub}


def _get_parts(value: Value) -> tuple[Value, ...]:
    return value.items if value.kind in ("set", "list") else (value,)


def _is_numeric(part: Value) -> bool:
    if part.kind not in BRACKETS or len(part.items) != 2:
        return part.real is not None
    low, high = part.items
    return low.real is not None and high.real is not None and low.real < high.real


def combine_sets(operation: str, operands: Sequence[Value]) -> Value:
    """Apply `operation` ("union", "intersect" or "minus"), and return the result as disjoint intervals and points.

    Raises:
        ParseError: An endpoint is symbolic and `operation` is not "union".
    """
    parts = [part for operand in operands for part in _get_parts(operand)]
    if not all(map(_is_numeric, parts)):
        if operation != "union":
            raise ParseError
        return make_unordered("set", parts)
    unique = {end.text: end for part in parts for end in part.items or (part,)}
    endpoints = sorted(unique.values(), key=lambda end: end.real or 0)
    # The endpoints partition the line into cells: cell 2i is endpoint i, and cell 2i + 1 is the gap after it.
    cell_indices = {end.text: 2 * i for i, end in enumerate(endpoints)}

    def get_cells(part: Value) -> range:
        if not part.items:
            return range(cell_indices[part.text], cell_indices[part.text] + 1)
        low, high = (cell_indices[end.text] for end in part.items)
        return range(low + (part.kind[0] == "("), high + (part.kind[1] == "]"))

    cell_sets = ({index for part in _get_parts(operand) for index in get_cells(part)} for operand in operands)
    covered = reduce(_OPERATIONS[operation], cell_sets)
    result = []
    for _, run in groupby(enumerate(sorted(covered)), key=lambda pair: pair[1] - pair[0]):
        first, last = (span := [index for _, index in run])[0], span[-1]
        low, high = endpoints[first // 2], endpoints[(last + 1) // 2]
        result.append(low if low is high else make_interval(low, high, "[("[first % 2] + "])"[last % 2]))
    return make_unordered("set", result)
