"""Parse normalized text with `grammar.lark`."""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, LarkError, Transformer, v_args

from verl_urlvr.answers.normalization import normalize_for_key
from verl_urlvr.answers.tree import INFINITY, REALS, Node, ParseError, is_parenthesized, make_number
from verl_urlvr.answers.worker import LimitError

MAX_TOKENS = 400
_TOKEN = re.compile(r"\\[a-zA-Z]+|\d+|«[^»]*»|\S")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\\D+(\d+)")
_SIGNS = {"-": "neg", r"\pm": "pm", r"\mp": "mp"}
_SET_OPERATORS = {r"\cup": "union", r"\cap": "intersect", r"\setminus": "minus"}
_SUFFIX_KINDS = ("percent", "degree")
_MINUS_ONE = ("neg", make_number(1))


def _is_integer(node: Node) -> bool:
    return node[0] == "num" and node[2] == 0


def _get_items(node: Node) -> Node:
    return node[1:] if node[0] == "list" else (node,)


def _build_call(head: Node, arguments: Node) -> Node:
    _, name, base, exponent = head
    if exponent == _MINUS_ONE and name in ("sin", "cos", "tan", "cot"):
        name, exponent = "arc" + name, None
    if name in ("log", "lg"):
        node: Node = ("div", ("fn", "ln", *arguments), ("fn", "ln", base or make_number(10)))
    elif base:
        raise ParseError
    else:
        node = ("fn", name, *arguments)
    return ("pow", node, exponent) if exponent else node


def _multiply_factors(factors: list[Node]) -> Node:
    return factors[0] if len(factors) == 1 else ("mul", *factors)


def _build_product(factors: Node) -> Node:
    """Build a product from right to left, so that each function's argument is built before the function."""
    suffix: list[Node] = []
    argument_count = 0  # The factors of `suffix` before the next function: \sin 2x \cos x has 2 and x.
    for factor in reversed(factors):
        next_factor = suffix[0] if suffix else ("nothing",)
        inner = next_factor[1] if next_factor[0] == "pow" else next_factor
        is_unknown_function = factor[0] == "sym" and is_parenthesized(inner) and _is_call(factor[1], inner[2:])
        if factor[0] == "head" or is_unknown_function:
            if is_parenthesized(inner):
                call = ("apply", factor[1], *inner[2:]) if is_unknown_function else _build_call(factor, inner[2:])
                suffix[0] = call if inner is next_factor else ("pow", call, next_factor[2])
            elif next_factor[0] == "set":
                suffix[0] = _build_call(factor, next_factor[1:])
            elif suffix:
                end = max(argument_count, 1)
                suffix[:end] = [_build_call(factor, (_multiply_factors(suffix[:end]),))]
            else:
                raise ParseError
            argument_count = 0
        elif factor[0] == "num" and next_factor[0] == "num":
            raise ParseError
        elif _is_integer(factor) and (mixed := _build_mixed_number(factor, next_factor)):
            suffix[0] = mixed
        else:
            suffix.insert(0, factor)
            argument_count += 1
    return _multiply_factors(suffix)


def _is_call(name: str, arguments: Node) -> bool:
    """Return whether `name(arguments)` is a call, like f(x+1), P(2) and d(a, b), or a product, like x(x+1)."""
    return name[0] in "fg" or len(arguments) > 1 or arguments[0][0] in ("num", "sym")


def _build_mixed_number(whole: Node, fraction: Node) -> Node | None:
    if fraction[0] in _SUFFIX_KINDS:
        return (mixed := _build_mixed_number(whole, fraction[1])) and (fraction[0], mixed)
    is_proper = fraction[0] == "div" and all(map(_is_integer, fraction[1:])) and fraction[1][1] < fraction[2][1]
    return ("add", whole, fraction) if is_proper else None


def _make_rule(*prefix: str) -> Callable[..., Node]:
    """Return a transformer method whose node is `prefix` followed by the rule's children."""
    return lambda _, *children: (*prefix, *children)


@v_args(inline=True)
class _TreeBuilder(Transformer):
    """Builds a `Node` for each rule of `grammar.lark`. Lark finds each method by its rule's name or alias."""

    items, alternatives, ratio, row = _make_rule("list"), _make_rule("or"), _make_rule("ratio"), _make_rule()
    power, fraction, binomial = _make_rule("pow"), _make_rule("div"), _make_rule("fn", "binom")
    abs, floor, ceil = _make_rule("fn", "abs"), _make_rule("fn", "floor"), _make_rule("fn", "ceil")

    def relation(self, *parts: Any) -> Node:
        return ("rel", [operator.lstrip("\\") for operator in parts[1::2]], *parts[::2])

    def build_bare_relation(self, operator: str, term: Node) -> Node:
        return self.relation(("sym", "_"), operator, term)

    def build_set_operation(self, left: Node, operator: str, right: Node) -> Node:
        return (_SET_OPERATORS[operator], left, right)

    def sum(self, first: Node, *rest: Any) -> Node:
        return ("add", first, *map(self.build_signed_term, rest[::2], rest[1::2]))

    def build_signed_term(self, sign: str, term: Node) -> Node:
        return term if sign == "+" else (_SIGNS[sign], term)

    def build_multiplication(self, left: Node, right: Node) -> Node:
        return (*left, right) if left[0] == "mul" else ("mul", left, right)

    def build_division(self, left: Node, right: Node) -> Node:
        # In 100/3% the percent sign applies to the whole fraction.
        if right[0] in _SUFFIX_KINDS and left[0] != right[0]:
            return (right[0], self.build_division(left, right[1]))
        # By convention 1/2x is x/2, but a/2b is a/(2b).
        if right[0] == "mul" and right[1][0] == "num" and (left[1] if left[0] == "neg" else left)[0] == "num":
            return ("mul", ("div", left, right[1]), *right[2:])
        return ("div", left, right)

    def product(self, *factors: Node) -> Node:
        return _build_product(factors)

    def build_function_head(self, name: str, base: Node | None, exponent: Node | None) -> Node:
        return ("head", name[1:], base, exponent)

    def build_postfix(self, node: Node, mark: str) -> Node:
        return ("fn", str(mark), node) if mark[0] == "!" else ("percent" if mark == "%" else "degree", node)

    def build_number(self, text: str) -> Node:
        if text.isdigit():
            return make_number(int(text))
        if repeating := _REPEATING.match(text):
            whole, fixed, period = repeating.groups()
            tail = Fraction(int(period), 10 ** len(period) - 1)
            return make_number((int(whole + fixed or 0) + tail) / 10 ** len(fixed))
        digits, _, exponent = text.lower().partition("e")
        node = ("num", Fraction(digits), len(digits.partition(".")[2]))
        return ("mul", node, ("pow", make_number(10), make_number(int(exponent)))) if exponent else node

    def build_base_literal(self, text: str) -> Node:
        digits, base = text.split("_")
        return ("word", f"{digits.lstrip('0') or 0}_{base.strip('{( )}')}")

    def build_variable(self, text: str) -> Node:
        return ("const", str(text)) if text in ("e", "i") else ("sym", re.sub(r"[\\{} ]", "", text))

    def build_constant(self, text: str) -> Node:
        return {r"\pi": ("const", "pi"), r"\infty": INFINITY, r"\mathbb{R}": REALS}.get(text) or ("word", str(text))

    def build_words(self, text: str) -> Node:
        return ("word", normalize_for_key(text))

    def build_brace_group(self, node: Node) -> Node:
        return ("set", *node[1:]) if node[0] == "list" else node

    def build_bracket_group(self, opening: str, node: Node, closing: str) -> Node:
        return ("group", opening + closing, *_get_items(node))

    def build_set(self, node: Node | None) -> Node:
        if node and node[0] == "rel" and (ratio := node[2])[0] == "ratio" and len(ratio) == 3:  # \{x : x > 0\}
            return self.build_conditional_set(ratio[1], ("rel", node[1], ratio[2], *node[3:]))
        return ("set", *_get_items(node)) if node else ("set",)

    def build_conditional_set(self, variable: Node, condition: Node) -> Node:
        if variable[0] != "sym" and (variable[:2] != ("rel", ["in"]) or variable[3] != REALS):
            raise ParseError
        return condition

    def build_square_root(self, node: Node) -> Node:
        return ("pow", node, make_number(Fraction(1, 2)))

    def build_root(self, index: Node, _: str, node: Node) -> Node:
        return ("pow", node, ("div", make_number(1), index))

    def build_matrix(self, *rows: Node) -> Node:
        if len({len(row) for row in rows}) != 1:
            raise ParseError
        return ("matrix", len(rows[0]), *(cell for row in rows for cell in row))


@cache
def _load_parser() -> Lark:
    grammar = Path(__file__).with_suffix(".lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", transformer=_TreeBuilder())


def parse_latex(text: str) -> Node:
    """Return the syntax tree of the normalized `text`.

    Raises:
        ParseError: The grammar rejects `text`.
        LimitError: `text` has more than `MAX_TOKENS` tokens.
    """
    if len(text) > MAX_TOKENS and len(_TOKEN.findall(text)) > MAX_TOKENS:
        raise LimitError(f"The answer has more than {MAX_TOKENS} tokens.")
    try:
        return _load_parser().parse(text)  # type: ignore[return-value]
    except LarkError as error:
        raise ParseError from error
