"""Compare two parsed answers more leniently than their keys do."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import permutations

from verl_urlvr.answers.canonical_keys import ParsedAnswer
from verl_urlvr.answers.evaluation import evaluate_tree, get_name
from verl_urlvr.answers.numeric_sampling import is_non_smooth
from verl_urlvr.answers.tree import INFINITY, Node, ParseError, get_symbols, make_number, rewrite_tree, walk_tree
from verl_urlvr.answers.values import Value
from verl_urlvr.answers.worker import LimitError

MIN_DIGITS = 3
FLOAT_DIGITS = 15  # The digits of a label beyond these are floating-point error.

_INDEX_VARIABLES = set("kmn")
_CONSTANTS = set("cCK")
_MIRRORED = str.maketrans("<>", "><")
_MINUS_ONE = ("group", "()", ("neg", make_number(1)))
_Comparison = tuple[Node, Node, dict[str, bool]]


def is_lenient_match(a: ParsedAnswer, b: ParsedAnswer, has_times: bool, has_parameters: bool) -> bool:
    """Return whether the answer `a` matches the label `b`.

    Args:
        has_times: Both may be times of day, so 4:30 is not a ratio.
        has_parameters: One of them introduces its own variables, as in "for some integer t".
    """
    if a.key.text == b.key.text:
        return True
    if not (a.tree and a.value and b.tree and b.value):
        return False
    if _is_close(a.value, b.value):
        return True
    for left, right, options in _vary_trees(a.tree, b.tree, has_times, has_parameters):
        with suppress(ParseError, LimitError):
            if _is_close(evaluate_tree(left, **options), evaluate_tree(right, **options)):
                return True
    return False


def _vary_trees(a: Node, b: Node, has_times: bool, has_parameters: bool) -> Iterator[_Comparison]:
    """Yield alternative interpretations of the two trees, each with its options for `evaluate_tree`."""
    nodes = [*walk_tree(a), *walk_tree(b)]
    kinds = {node[0] for node in nodes}
    functions = {node[1] for node in nodes if node[0] == "fn"}
    if kinds & {"percent", "degree"}:
        yield a, b, {"scaled": True}
    if _is_scientific(a):  # Only the mantissa has decimal places.
        yield a[1], ("div", b, a[2]), {}
    if _is_scientific(b):
        yield ("div", a, b[2]), b[1], {}
    if "ratio" in kinds and not has_times:
        yield rewrite_tree(a, _convert_ratio), rewrite_tree(b, _convert_ratio), {}
    if all(any(node[0] == "rel" for node in walk_tree(tree)) for tree in (a, b)):
        yield a, b, {"literal": True}
    elif "rel" in kinds:
        yield _get_right_side(a), _get_right_side(b), {}
        yield _split_assignments(a), _split_assignments(b), {}
    if "rel" in kinds and "abs" in functions:
        yield _expand_absolute_value(a), _expand_absolute_value(b), {}
    if "sym" not in kinds:
        return
    variables = (name for tree in (a, b) for name in _collect_variables(_drop_targets(tree)))
    is_periodic = ("const", "pi") in nodes and set(variables) <= _INDEX_VARIABLES
    for renamed in _generate_renamings(a, b, has_parameters or is_periodic):
        yield renamed, b, {}
    if "rel" not in kinds and not any(map(is_non_smooth, nodes)):
        yield rewrite_tree(a, _square_variable), rewrite_tree(b, _square_variable), {}
    has_alternating_sign = any(node[0] == "pow" and node[1] == _MINUS_ONE for node in nodes)
    if (has_alternating_sign or functions & {"floor", "ceil", "!!"}) and not functions & {"abs", "min", "max"}:
        if "rel" in kinds and all(node[0] != "list" for node in nodes):
            a, b = _drop_targets(a), _drop_targets(b)
        yield rewrite_tree(a, _make_index_integer), rewrite_tree(b, _make_index_integer), {}


def _is_scientific(node: Node) -> bool:
    return len(node) == 3 and node[0] == "mul" and node[2][:2] == ("pow", make_number(10))


def _square_variable(node: Node) -> Node:
    """Square a variable to make it positive, so that ln x² equals 2 ln x."""
    return ("mul", node, node) if node[0] == "sym" else node


def _make_index_integer(node: Node) -> Node:
    """Make an index variable a positive integer, so that ⌈n/2⌉ equals ⌊(n+1)/2⌋."""
    return ("fn", "ceil", ("fn", "abs", node)) if node[0] == "sym" and node[1] in _INDEX_VARIABLES else node


def _convert_ratio(node: Node) -> Node:
    if node[0] != "ratio" or get_name(node):
        return node
    quotients = [("div", term, node[-1]) for term in node[1:-1]]
    return quotients[0] if len(quotients) == 1 else ("ratio", *quotients)


def _drop_targets(tree: Node) -> Node:
    """Drop each "name =" and keep the values."""
    return rewrite_tree(tree, lambda node: node[-1] if node[:2] == ("rel", ["="]) and get_name(node[2]) else node)


def _split_assignments(tree: Node) -> Node:
    """Split a = b = c = 1, or (x, y) = (1, 2), into one assignment per name."""
    if tree[0] != "rel" or set(tree[1]) != {"="} or not all(map(get_name, tree[2:-1])):
        return tree
    if tree[2][0] == tree[-1][0] == "group" and len(tree[2]) == len(tree[-1]):
        return ("list", *(("rel", ["="], *pair) for pair in zip(tree[2][2:], tree[-1][2:], strict=True)))
    return ("list", *(("rel", ["="], name, tree[-1]) for name in tree[2:-1]))


def _expand_absolute_value(tree: Node) -> Node:
    """Convert bounds on |x| to a union of intervals of x."""
    variable_terms = [term for term in tree[2:] if get_symbols(term)] if tree[0] == "rel" else []
    if len(variable_terms) != 1 or variable_terms[0][:2] != ("fn", "abs") or (x := variable_terms[0][2])[0] != "sym":
        return tree
    right = ("rel", tree[1], *(x if term in variable_terms else term for term in tree[2:]))
    flipped = [operator.translate(_MIRRORED) for operator in tree[1]]
    left = ("rel", flipped, *(x if term in variable_terms else ("neg", term) for term in tree[2:]))
    positive, negative = ("group", "[)", make_number(0), INFINITY), ("group", "(]", ("neg", INFINITY), make_number(0))
    return ("union", ("intersect", right, positive), ("intersect", left, negative))


def _collect_variables(tree: Node) -> set[str]:
    return {node[1] for node in walk_tree(tree) if node[0] == "sym"}


def _collect_arguments(tree: Node) -> set[str]:
    targets = [node[2] for node in walk_tree(tree) if node[0] == "rel" and node[2][0] == "apply"]
    return {name for target in targets for name in _collect_variables(target)}


def _generate_renamings(a: Node, b: Node, has_parameters: bool) -> Iterator[Node]:
    """Yield `a` with its dummy variables renamed to those of `b`: the x of f(x) = ..., the C of + C, the k of kπ."""
    a_variables, b_variables = (_collect_variables(_drop_targets(tree)) | _collect_arguments(tree) for tree in (a, b))
    old, new = sorted(a_variables - b_variables), sorted(b_variables - a_variables)
    arguments = _collect_arguments(a) | _collect_arguments(b)
    if not 0 < len(old) == len(new) <= 3:
        return
    for order in permutations(new):
        names = dict(zip(old, order, strict=True))
        pairs = map(set, names.items())
        if all(pair <= _CONSTANTS or pair <= arguments or (has_parameters and not pair & arguments) for pair in pairs):
            yield _rename_variables(a, names)


def _rename_variables(tree: Node, names: dict[str, str]) -> Node:
    return rewrite_tree(tree, lambda node: ("sym", names.get(node[1], node[1])) if node[0] == "sym" else node)


def _get_right_side(tree: Node) -> Node:
    """Drop the left side of |AB| = 1 or a + b = 5, which only restates the question."""
    if tree[0] != "rel" or set(tree[1]) != {"="} or get_symbols(tree[-1]) or tree[-1] == make_number(0):
        return tree
    return tree if len(tree) == 4 and any(node[0] == "num" for node in walk_tree(tree[2])) else tree[-1]


def _is_rounded_value(exact: Value, decimal: Value, is_answer: bool) -> bool:
    """Return whether `decimal` is `exact` after rounding.

    A label that looks exact probably is, so the test is stricter if `decimal` is the label (`is_answer` is false).
    """
    x, rounded, places = exact.real, decimal.real, decimal.decimal_places
    if not (isinstance(x, Fraction) and isinstance(rounded, Fraction)) or not places:
        return False
    scale = 10**places
    significand = rounded * scale
    if abs(significand) >= 10 ** (FLOAT_DIGITS - 1) and abs(x - rounded) * 10 ** (FLOAT_DIGITS - 1) <= abs(x):
        return True
    if x.denominator == 1:
        return False
    if is_answer:
        min_digits = MIN_DIGITS + (places == 1)
    elif (rounded * 2).denominator == 1 or ((rounded * 10).denominator == 1 and places > 1):
        # 27.0, 12.5 and 2.40 are exact.
        return False
    else:
        min_digits = MIN_DIGITS
    if abs(significand) < 10 ** (min_digits - 1) or rounded.denominator == 1:
        return False
    # A long decimal may have been truncated, not rounded.
    may_be_truncated = abs(significand) >= 10 ** (MIN_DIGITS + 1)
    return abs(x * scale - significand) * 2 <= 1 or (may_be_truncated and int(x * scale) == significand)


def _is_close(a: Value, b: Value) -> bool:
    if a.text == b.text:
        return True
    kinds = {a.kind, b.kind}
    if kinds == {"number"}:
        return _is_rounded_value(a, b, is_answer=False) or _is_rounded_value(b, a, is_answer=True)
    if len(a.items) != len(b.items) or not a.items or "of" in kinds:
        return False
    if kinds <= {"set", "list"} or kinds == {"named", "list"}:
        unmatched = list(b.items)
        for item in a.items:
            if (match := next((other for other in unmatched if _is_close(item, other)), None)) is None:
                return False
            unmatched.remove(match)
        return True
    has_same_shape = a.text.partition("<")[0] == b.text.partition("<")[0] and "named" not in kinds
    is_vector = kinds == {"matrix", "()"} and any(
        value.text.startswith(("matrix1<", f"matrix{len(value.items)}<")) for value in (a, b)
    )
    first, last = a.items[0].real, a.items[-1].real
    is_not_interval = len(a.items) > 2 or (first is not None and last is not None and first >= last)
    is_ordered = has_same_shape or is_vector or (kinds == {"()", "list"} and is_not_interval)
    return is_ordered and all(_is_close(x, y) for x, y in zip(a.items, b.items, strict=True))
