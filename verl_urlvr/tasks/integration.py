"""Generate indefinite integration problems, which `checkers.integration` checks."""

import random
from collections.abc import Mapping
from typing import Any

import sympy

from verl_urlvr import answers
from verl_urlvr.data.templates import format_integral_question


def sample_problem(rng: random.Random, difficulty: int, scale: int) -> dict[str, Any]:
    """Sample a problem's columns. Its integrand is the derivative of a random formula, so it has a solution."""
    while True:
        integrand = format_latex(sample_antiderivative(rng, difficulty, scale).diff())
        if "x" in integrand and not answers.key(integrand).fallback:
            return {"question": format_integral_question(integrand), "integrand": integrand}


def compute_identity(row: Mapping[str, Any]) -> str:
    """Return text that is equal for equivalent integrands."""
    return answers.key(row["integrand"]).text


def format_latex(formula: sympy.Expr) -> str:
    """Format `formula` as LaTeX, with ln for the natural logarithm and arctan for the inverse tangent."""
    return sympy.latex(formula, ln_notation=True, inv_trig_style="full")


def sample_antiderivative(rng: random.Random, difficulty: int, scale: int) -> sympy.Expr:
    """Sample a formula in x whose coefficients have an absolute value of at most `9 * scale`."""
    x = sympy.Symbol("x")

    def sample_integer() -> int:
        return rng.choice((1, 1, -1)) * rng.randint(1, 9 * scale)

    def apply_random_function(argument: sympy.Expr) -> sympy.Expr:
        functions = [sympy.sin, sympy.cos, sympy.exp, sympy.atan, lambda u: u ** rng.randint(2, 5)]
        functions += [lambda u, outer=outer: outer(u**2 + abs(sample_integer())) for outer in (sympy.log, sympy.sqrt)]
        return rng.choice(functions)(argument)

    def sample_term(kind: str) -> sympy.Expr:
        if kind == "simple":
            return apply_random_function(sample_integer() * x + sample_integer())
        if kind == "nested":
            inner = rng.choice([x ** rng.randint(2, 3), sympy.sin(x), sympy.cos(x)])
            return apply_random_function(inner + sample_integer())
        factor = x ** rng.randint(1, 3) + sample_integer() if kind == "product" else sample_term("nested")
        return factor * sample_term("simple")

    if difficulty == 1:
        return sum(sample_integer() * x**power for power in rng.sample(range(1, 8), 3))
    kinds = [("simple", "simple"), ("nested", "simple"), ("product", "simple"), ("nested_product", "product")]
    return sum(sample_integer() * sample_term(kind) for kind in kinds[difficulty - 2])
