"""The syntax tree that both parsers produce: nested tuples, each a kind followed by its operands.

("num", Fraction, decimal places)    ("sym", name)              ("const", "pi" | "e" | "i" | "inf")
("add" | "mul", *terms)              ("neg", a)                 ("div" | "pow", a, b)
("fn", name, *arguments)             ("apply", name, *args)     ("percent" | "degree", a)
("pm" | "mp", a)                     ("ratio", *terms)          ("word", text)
("group", brackets, *items)          ("matrix", width, *cells)  ("set" | "list" | "or", *items)
("rel", operators, *terms)           ("union" | "intersect" | "minus", a, b)
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from verl_urlvr.answers.worker import LimitError

Node = tuple[Any, ...]

MAX_DEPTH = 40
INFINITY: Node = ("const", "inf")
REALS: Node = ("group", "()", ("neg", INFINITY), INFINITY)


class ParseError(Exception):
    """The text has no mathematical value, and exceeds no resource limit. Its key derives from its text."""


def make_number(value: int | Fraction) -> Node:
    """Return the node of an exact number."""
    return ("num", Fraction(value), 0)


def walk_tree(tree: Node) -> Iterator[Node]:
    """Yield every node, breadth first.

    Raises:
        LimitError: The tree is deeper than `MAX_DEPTH`. Any other tree is safe to process recursively.
    """
    level = [tree]
    for _ in range(MAX_DEPTH):
        yield from level
        if not (level := [child for node in level for child in node if type(child) is tuple]):
            return
    raise LimitError(f"The answer has a nesting depth above {MAX_DEPTH}.")


def get_symbols(tree: Node) -> set[str]:
    """Return the names of the variables and unknown functions in `tree`."""
    return {node[1] for node in walk_tree(tree) if node[0] in ("sym", "apply")}


def rewrite_tree(tree: Node, transform: Callable[[Node], Node]) -> Node:
    """Apply `transform` to every node, leaves first."""
    return transform(tuple(rewrite_tree(child, transform) if type(child) is tuple else child for child in tree))


def substitute_node(tree: Node, old: Node, new: Node) -> Node:
    """Replace every occurrence of `old` in `tree` with `new`."""
    return rewrite_tree(tree, lambda node: new if node == old else node)


def is_parenthesized(node: Node) -> bool:
    """Return whether `node` is a group in round brackets."""
    return node[:2] == ("group", "()")
