"""Evaluate a syntax tree from either parser to the canonical `Value` from which its key derives."""

import itertools
import os
import threading
from collections.abc import Iterator
from fractions import Fraction
from functools import partial

from verl_urlvr.answers import intervals
from verl_urlvr.answers.arithmetic import is_real
from verl_urlvr.answers.numeric_sampling import FormulaSampler
from verl_urlvr.answers.tree import INFINITY, Node, ParseError, get_symbols, is_parenthesized, rewrite_tree, walk_tree
from verl_urlvr.answers.values import NEG_INF, POS_INF, Value, make_interval, make_ordered, make_scalar, make_unordered
from verl_urlvr.answers.worker import LimitError

MAX_SIGNS = 4
_FLIPPED_OPERATORS = {">": "<", ">=": "<="}
_RIGHT_BRACKETS = {"<": ")", "<=": "]"}
_LEFT_BRACKETS = {"<": "(", "<=": "["}

_lock = threading.Lock()  # mpmath changes its precision and fills its caches during a computation.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def evaluate_tree(tree: Node, *, scaled: bool = False, literal: bool = False) -> Value:
    """Return the canonical value of `tree`.

    Args:
        scaled: Evaluate 50% as 1/2 and 180° as π.
        literal: Evaluate y = 2x and x < 3 as relations, not as the value 2x and an interval.

    Raises:
        ParseError: The tree has no mathematical value.
        LimitError: The evaluation exceeds a resource limit.
    """
    has_signs = bool({node[0] for node in walk_tree(tree)} & {"pm", "mp"})
    with _lock:
        try:
            return _Evaluator(scaled, literal, has_signs).evaluate_collection("list", (tree,))
        except ZeroDivisionError as error:
            raise ParseError from error


def get_name(node: Node) -> str | None:
    """Return the name if `node` can be an assignment target, such as x, AB, f(x), T(10) or (p, q), or else None."""
    if node[0] == "sym":
        return node[1]
    if node[0] == "word":
        return None if node[1][0].isdigit() else node[1]
    if node[0] == "apply" and all(child[0] in ("sym", "num") for child in node[2:]):
        return f"{node[1]}({','.join(str(child[1]).zfill(9) if child[0] == 'num' else '' for child in node[2:])})"
    if node[0] == "mul" and all(child[0] == "sym" and child[1].isupper() for child in node[1:]):
        return "".join(child[1] for child in node[1:])
    if node[0] == "ratio" and all(names := [get_name(child) for child in node[1:]]):
        return ":".join(map(str, names))
    if is_parenthesized(node) and len(node) > 3 and all(names := [get_name(child) for child in node[2:]]):
        return ",".join(map(str, names))
    return None


def _get_assigned_name(node: Node) -> str | None:
    """Return the name that "name = value" assigns to."""
    if node[0] != "rel" or not set(node[1]) <= {"=", "approx", "in"}:
        return None
    if node[2] in (("const", "e"), ("const", "i")):
        return node[2][1]
    name = get_name(node[2])
    return None if name is None or name.partition("(")[0] in get_symbols(node[-1]) else name


def _get_bounded_variable(node: Node) -> str | None:
    """Return the variable that an inequality bounds directly."""
    if node[0] != "rel" or not set(node[1]) <= {"<", "<=", ">", ">=", "!="}:
        return None
    terms = node[2:]
    if len(terms) == 3 and terms[1][0] == "sym":
        return None if terms[1][1] in get_symbols(terms[0]) | get_symbols(terms[2]) else terms[1][1]
    unknowns = [term for term in terms if get_symbols(term)]
    return unknowns[0][1] if len(terms) == 2 and len(unknowns) == 1 and unknowns[0][0] == "sym" else None


def _expand_signs(tree: Node) -> list[Node]:
    """Return one tree per choice of the ± signs. The signs are independent unless the tree has a ∓."""
    kinds = [node[0] for node in walk_tree(tree) if node[0] in ("pm", "mp")]
    if len(kinds) > MAX_SIGNS:
        raise LimitError(f"The answer has more than {MAX_SIGNS} ± signs in one item.")

    def apply_sign(flips: Iterator[bool], node: Node) -> Node:
        if node[0] not in ("pm", "mp"):
            return node
        return ("neg", node[1]) if next(flips) == (node[0] == "pm") else node[1]

    choices = itertools.product((False, True), repeat=1 if "mp" in kinds else len(kinds))
    return [rewrite_tree(tree, partial(apply_sign, itertools.cycle(flips))) for flips in choices]


class _Evaluator:
    def __init__(self, scaled: bool, literal: bool, has_signs: bool) -> None:
        self.sampler = FormulaSampler(scaled)
        self.literal = literal
        self.has_signs = has_signs

    def evaluate_node(self, node: Node) -> Value:
        self.sampler.consume_budget(10)
        kind = node[0]
        if kind in ("list", "or", "set"):
            return self.evaluate_collection(kind, node[1:])
        if kind == "rel":
            return self.evaluate_relation(node)
        if kind == "word":
            return Value("word", "text:" + node[1])
        if node in (INFINITY, ("neg", INFINITY)):
            return POS_INF if node == INFINITY else NEG_INF
        if kind == "group":
            return self.evaluate_group(node[1], node[2:])
        if kind == "ratio":
            return make_ordered("ratio", map(self.evaluate_node, node[1:]))
        if kind in ("union", "intersect", "minus"):
            return intervals.combine_sets(kind, [self.evaluate_node(child) for child in node[1:]])
        if kind == "add" and len(node) == 3 and node[2][0] == "neg" and node[2][1][0] == "set":
            return self.evaluate_node(("minus", node[1], node[2][1]))
        if kind == "matrix":
            return make_ordered("matrix", map(self.evaluate_node, node[2:]), f"matrix{node[1]}")
        if kind in ("mul", "neg") and (matrix := node[-1])[0] == "matrix":
            return self.evaluate_node((*matrix[:2], *((*node[:-1], cell) for cell in matrix[2:])))
        operand = node
        while operand[0] in ("neg", "percent", "degree"):
            operand = operand[1]
        decimal_places = operand[2] if operand[0] == "num" else 0
        if decimal_places and self.sampler.scaled and any(child[0] == "percent" for child in walk_tree(node)):
            decimal_places += 2
        samples = [node[1]] if kind == "num" else self.sampler.sample_formula(node)
        return make_scalar(samples, self.sampler, decimal_places)

    def evaluate_group(self, brackets: str, nodes: Node) -> Value:
        items = [self.evaluate_node(node) for node in nodes]
        if len(items) == 2:
            return make_interval(items[0], items[1], brackets)
        if brackets not in ("()", "[]"):
            raise ParseError
        return items[0] if len(items) == 1 else make_ordered("()", items)

    def evaluate_collection(self, kind: str, nodes: Node) -> Value:
        has_commas = kind != "or"
        if kind != "set" and len(nodes) > 1 and any(node[0] == "or" for node in nodes):  # 1, 2 or 3
            kind, nodes = "or", tuple(item for node in nodes for item in (node[1:] if node[0] == "or" else (node,)))
        if self.has_signs:
            self.sampler.consume_budget(20 * sum(1 for node in nodes for _ in walk_tree(node)))
            nodes = tuple(choice for node in nodes for choice in ([node] if _has_list(node) else _expand_signs(node)))
        if len(nodes) == 1:
            return self.evaluate_node(nodes[0])
        items = [self.evaluate_node(node) for node in nodes]
        if self.literal:
            return make_unordered("list", items)
        targets, variables = list(map(_get_assigned_name, nodes)), list(map(_get_bounded_variable, nodes))
        names = {target or variable for target, variable in zip(targets, variables, strict=True)}
        if any(variables) and len(names) == 1:
            if kind != "or" and all(variables) and (overlap := intervals.combine_sets("intersect", items)).text != "{}":
                return overlap
            return intervals.combine_sets("union", items)
        if has_commas and (solutions := _group_solutions(targets, items)):
            return solutions
        if len(names - {None}) > 1 and not _is_root_numbering(names):
            if kind == "list" and len(names) == len(nodes) and all(targets):
                by_name = [item for _, item in sorted(zip(targets, items, strict=True), key=lambda pair: pair[0] or "")]
                return Value("named", make_ordered("()", by_name).text, tuple(items))
            # Without their names, x > 0, y < 0 would equal x < 0, y > 0.
            pairs = zip(targets, variables, items, strict=True)
            items = [make_ordered("of", (item,), f"{target or variable or ''}:") for target, variable, item in pairs]
            if all(targets):
                return make_ordered("of", items)
        return make_unordered("list" if kind == "list" else "set", items)

    def evaluate_relation(self, node: Node) -> Value:
        operators, terms = list(node[1]), list(node[2:])
        target = _get_assigned_name(node)
        while operators[-1:] == ["approx"] and (len(operators) > 1 or target is None):
            del operators[-1], terms[-1]
        if not operators or (target is not None and not (self.literal and operators == ["="])):
            return self.evaluate_node(terms[-1])
        if set(operators) == {"="}:
            if len(terms) > 2 and not get_symbols(terms[-1]) and all(get_name(term) for term in terms[:-1]):
                return self.evaluate_node(terms[-1])
            if not get_symbols(terms[0]) and terms[-1][0] == "sym" and not self.literal:  # 5 = x
                return self.evaluate_node(terms[0])
            if not get_symbols(terms[-2]) | get_symbols(terms[-1]):  # A calculation evaluates to its result.
                return self.evaluate_node(terms[-1])
        if set(operators) <= set(_FLIPPED_OPERATORS):
            operators, terms = [_FLIPPED_OPERATORS[operator] for operator in reversed(operators)], terms[::-1]
        if _get_bounded_variable(node) and not self.literal and (bounds := self.evaluate_bounds(operators, terms)):
            return bounds
        return make_unordered("list", map(self.evaluate_comparison, operators, terms, terms[1:]))

    def evaluate_bounds(self, operators: list[str], terms: list[Node]) -> Value | None:
        if operators == ["!="]:
            point = self.evaluate_node(terms[terms[0][0] == "sym"])
            return make_unordered("set", [make_interval(NEG_INF, point, "()"), make_interval(point, POS_INF, "()")])
        if not set(operators) <= set(_LEFT_BRACKETS):
            return None
        if len(terms) == 3:
            brackets = _LEFT_BRACKETS[operators[0]] + _RIGHT_BRACKETS[operators[1]]
            return make_interval(self.evaluate_node(terms[0]), self.evaluate_node(terms[2]), brackets)
        if terms[0][0] == "sym":
            return make_interval(NEG_INF, self.evaluate_node(terms[1]), "(" + _RIGHT_BRACKETS[operators[0]])
        return make_interval(self.evaluate_node(terms[0]), POS_INF, _LEFT_BRACKETS[operators[0]] + ")")

    def evaluate_comparison(self, operator: str, left: Node, right: Node) -> Value:
        """Move all terms to one side and divide out any constant factor, keeping its sign in an inequality."""
        if operator in _FLIPPED_OPERATORS:
            operator, left, right = _FLIPPED_OPERATORS[operator], right, left
        if operator not in ("=", "!=", "<", "<="):
            raise ParseError
        samples = self.sampler.sample_formula(("add", left, ("neg", right)))
        # A comparison that is always true or always false is identified by its two sides.
        if make_scalar(samples, self.sampler).kind == "number":
            return make_ordered(operator, (self.evaluate_node(left), self.evaluate_node(right)))
        divisor = next((x for x in samples if x), Fraction(1))
        if operator in _LEFT_BRACKETS:
            divisor = abs(divisor) if is_real(divisor) else Fraction(1)
        ratios = [None if x is None else self.sampler.divide_numbers(x, divisor) for x in samples]
        return make_ordered(operator, (make_scalar(ratios, self.sampler),))


def _has_list(node: Node) -> bool:
    """Return whether `node` contains a list or set. The innermost one around a ± expands it."""
    return any(child[0] in ("list", "or", "set") for child in walk_tree(node))


def _group_solutions(targets: list[str | None], items: list[Value]) -> Value | None:
    """Group x = 1, y = 2; x = 2, y = 1 into two pairs, also if the unknowns are numbered x_1, y_1, x_2, y_2."""
    stems = [(target or "").rstrip("0123456789").rstrip("_") for target in targets]
    size = len(set(stems))
    if not all(stems) or not 1 < size < len(stems):
        return None
    rows = [dict(zip(stems[i : i + size], items[i : i + size], strict=True)) for i in range(0, len(stems), size)]
    if any(len(row) < size for row in rows):
        return None
    return make_unordered("list", (make_ordered("()", (row[stem] for stem in sorted(row))) for row in rows))


def _is_root_numbering(names: set[str | None]) -> bool:
    """Return whether `names` are unordered solutions (x_1, x_2), not terms of a sequence (a_1, a_2)."""
    stems = {name.partition("_")[0] if name and name.partition("_")[2].isdigit() else None for name in names}
    return len(stems) == 1 and not stems & {None, "a", "b", "c"}
