"""Parse the LaTeX that the grammar rejects with math-verify's parser. Only the worker imports this module.

The parser is called directly, because `math_verify.parse` can pass text to `parse_expr`, which evaluates it as Python,
and because it silently returns the parse of a substring if the whole text fails.
"""

import sys
from fractions import Fraction
from typing import Any

import sympy
import sympy.core.random
import sympy.tensor.tensor  # SymPy imports this on first use, which would take most of a forked call's CPU limit.
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from sympy.parsing import sympy_parser

from verl_urlvr.answers.tree import INFINITY, REALS, Node, ParseError, make_number, substitute_node, walk_tree

_CONFIG = ConversionConfig(lowercase_symbols=False)
_ATOMS = {
    sympy.pi: ("const", "pi"),
    sympy.E: ("const", "e"),
    sympy.I: ("const", "i"),
    sympy.oo: INFINITY,
    -sympy.oo: ("neg", INFINITY),
    sympy.S.EmptySet: ("set",),
    sympy.S.Reals: REALS,
}
_NODE_PREFIXES: dict[str, Node] = {
    "Add": ("add",),
    "Mul": ("mul",),
    "Pow": ("pow",),
    "Tuple": ("group", "()"),
    "FiniteSet": ("list",),
    "And": ("list",),
    "Union": ("union",),
    "Intersection": ("intersect",),
    "Complement": ("minus",),
    "factorial": ("fn", "!"),
    "binomial": ("fn", "binom"),
    "ceiling": ("fn", "ceil"),
    **{name: ("fn", "arc" + name[1:]) for name in ("asin", "acos", "atan", "acot")},
    **{name: ("fn", name.lower()) for name in ("Abs", "Min", "Max", "floor", "exp", "sinh", "cosh", "tanh")},
    **{name: ("fn", name) for name in ("sin", "cos", "tan", "cot", "sec", "csc")},
}
MAX_TERMS = 100


def _build_calculus_node(x: Any) -> Node:
    """Evaluate a sum, product or integral that is cheap. Convert any other, or a limit, to an unknown function."""
    if isinstance(x, sympy.Limit):
        body, variable, *bounds, side = x.args
        name = f"lim{side}"
    else:
        body, (variable, *bounds), name = x.function, x.limits[-1], type(x).__name__
        if len(x.limits) > 1:
            body = x.func(body, *x.limits[:-1])
    if any(variable.name in symbol.name.partition("_")[2] for symbol in body.free_symbols):
        raise ParseError  # SymPy treats the k of x_k as part of a name, not as a variable.
    if name == "Integral" and body.is_polynomial(variable):
        return _build_node(x.doit())
    has_integer_bounds = all(bound.is_Integer for bound in bounds)
    if name in ("Sum", "Product") and has_integer_bounds and 0 <= bounds[1] - bounds[0] < MAX_TERMS:
        tree, index = _build_node(body), _build_node(variable)
        terms = (substitute_node(tree, index, make_number(k)) for k in range(bounds[0], bounds[1] + 1))
        return ("add" if name == "Sum" else "mul", *terms)
    tree = _build_node(body)
    if bounds:  # Give the bound variable a canonical name.
        canonical_name = f"#{sum(node[0] == 'apply' for node in walk_tree(tree))}"
        tree = substitute_node(tree, _build_node(variable), ("sym", canonical_name))
    children = [substitute_node(_build_node(bound), INFINITY, ("sym", "inf")) for bound in bounds or [variable]]
    return ("apply", name, tree, *children)


def _build_node(x: Any) -> Node:
    if isinstance(x, sympy.MatrixBase):
        return ("matrix", x.cols, *map(_build_node, x))
    if isinstance(x, sympy.Sum | sympy.Product | sympy.Integral | sympy.Limit):
        return _build_calculus_node(x)
    if x.is_Pow and isinstance(x.base, sympy.MatrixBase):
        return _build_node(x.base ** x.exp.doit())
    if isinstance(x, sympy.Derivative | sympy.MatrixExpr):
        if (evaluated := x.doit()).func == x.func:
            raise ParseError
        return _build_node(evaluated)
    if x in _ATOMS:
        return _ATOMS[x]
    if x.is_Rational:
        return make_number(Fraction(int(x.p), int(x.q)))
    if x.is_Symbol:
        name = x.name.translate(str.maketrans("", "", "\\{} "))
        return ("const", name) if name in ("e", "i") else ("sym", name)
    if isinstance(x, sympy.Interval):
        return ("group", "[("[bool(x.left_open)] + "])"[bool(x.right_open)], _build_node(x.start), _build_node(x.end))
    children, name = [_build_node(child) for child in x.args], type(x).__name__
    if x.is_Relational:
        return ("rel", [x.rel_op.replace("==", "=")], *children)
    if name == "Mod" and x.args[0].is_number:
        return _build_node(sympy.Mod(*(child.doit() for child in x.args)))
    if name == "log":
        return ("div", *(("fn", "ln", child) for child in children)) if len(children) == 2 else ("fn", "ln", *children)
    if isinstance(x, sympy.core.function.AppliedUndef):
        return ("apply", name, *children)
    if name not in _NODE_PREFIXES:
        raise ParseError
    return (*_NODE_PREFIXES[name], *children)


def _parse_number(text: str, *_: Any, **__: Any) -> Any:
    """Replace `parse_expr`, with which the parser would `eval` each number. This also keeps decimals exact."""
    return sympy.Rational(*Fraction(text).as_integer_ratio())


def parse_latex(text: str) -> Node | None:
    """Return the syntax tree of the normalized `text`, or None if it cannot be parsed."""
    latex = text.replace(r"\matrix", r"\begin{pmatrix}").replace(r"\endmatrix", r"\end{pmatrix}")
    latex = latex.replace(r"\lvert", "|").replace(r"\rvert", "|").replace("*", r"\cdot ").replace("!=", r"\ne ")
    latex = latex.replace("<=", r"\le ").replace(">=", r"\ge ").replace(r"\bmod", r"\mod")
    parse_expr, sympy_parser.parse_expr = sympy_parser.parse_expr, _parse_number
    try:
        return _build_node(latex2sympy(latex, normalization_config=None, conversion_config=_CONFIG))
    except (MemoryError, RecursionError):
        raise
    except Exception:  # The parser raises plain Exception, and SymPy raises many types.
        return None
    finally:
        sympy_parser.parse_expr = parse_expr


class _CallBudgetExceeded(BaseException):
    """Not an `Exception`, which the parser and SymPy would catch."""


def parse_within_budget(text: str, max_calls: int) -> tuple[Node | None, int]:
    """Return the result of `parse_latex`, and its number of Python calls, which does not depend on the machine.

    Parsing is aborted once that number exceeds `max_calls`. Call this once per process.
    """
    call_count = 0

    def count_call(*_: object) -> None:
        nonlocal call_count
        call_count += 1
        if call_count > max_calls:
            sys.monitoring.set_events(tool, 0)
            raise _CallBudgetExceeded

    sympy.core.random.seed(0)  # SymPy checks assumptions in a random order.
    tool, event = sys.monitoring.PROFILER_ID, sys.monitoring.events.PY_START
    sys.monitoring.use_tool_id(tool, __name__)
    sys.monitoring.register_callback(tool, event, count_call)
    sys.monitoring.set_events(tool, event)
    try:
        tree = parse_latex(text)
    except _CallBudgetExceeded:
        tree = None
    sys.monitoring.set_events(tool, 0)
    return tree, call_count


# Each call runs in a fork of this process, so trigger the lazy loading of ANTLR and SymPy here, once.
sympy.core.random.seed(0)
parse_latex(r"\sum_{k=1}^{n} \frac{k^2-\sqrt{2}}{2(k+1)} + \int_{0}^{1} x dx")
