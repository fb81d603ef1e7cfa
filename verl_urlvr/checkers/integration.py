"""Check an antiderivative in x by differentiating it numerically."""

import re
from fractions import Fraction
from functools import lru_cache

from verl_urlvr import answers
from verl_urlvr.answers import grammar
from verl_urlvr.answers.arithmetic import Number, is_real, mp
from verl_urlvr.answers.normalization import normalize_answer
from verl_urlvr.answers.numeric_sampling import FormulaSampler
from verl_urlvr.answers.tree import Node, ParseError, get_symbols, walk_tree
from verl_urlvr.errors import DataError

MAX_LENGTH = 1000

# Irrational, so that none is a pole or a non-smooth point. Both signs, so that |x| differs from x.
_POINTS = [mp.sqrt(2) * x for x in (0.23, -0.31, 0.59, -0.67, 1.3, -1.7, 2.9, -3.1, 5.3, -5.9)]
# For an integrand that is real only on a narrow or distant interval.
_FALLBACK_POINTS = [sign * mp.mpf(1.1) ** n / mp.pi for n in range(-40, 70) for sign in (1, -1)]
_MIN_POINTS = 3
# With 135 digits of precision, a central difference with this step is accurate to about 60 digits.
_STEP, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = mp.mpf(2) ** -110, mp.mpf(10) ** -30, mp.mpf(10) ** -60
# Step functions have a zero derivative almost everywhere, so no sample point would detect them.
_STEP_FUNCTIONS = {"floor", "ceil", "gcd", "lcm", "!", "!!"}
_NAMED_CONSTANT = re.compile(r"\+ ?(?:\\\w+\{)? ?const(?:ant|\.)?\}?$", re.IGNORECASE)


class _PointEvaluator(FormulaSampler):
    """Evaluates formulas at one value of x. Any other variable, such as C, is a constant."""

    def __init__(self, x: Number) -> None:
        super().__init__()
        self.x = x

    def evaluate_node(self, node: Node, index: int, scaled: bool) -> Number:
        return self.x if node == ("sym", "x") else super().evaluate_node(node, index, scaled)

    def evaluate_tree(self, tree: Node) -> Number:
        value = self.evaluate_node(tree, 1, True)
        return self.convert_to_float(value) if isinstance(value, Fraction) else value


def check_integral(answer: str, integrand: str) -> bool:
    """Return whether the derivative of `answer` equals `integrand` at several points where the integrand is real.

    Raises:
        LimitError: `answer` exceeds a resource limit.
        DataError: `integrand` cannot be parsed, or is real at too few points.
    """
    expected = _sample_integrand(str(integrand))
    try:
        tree = _parse_formula(_NAMED_CONSTANT.sub("", answer).rpartition("=")[2])
        for x, value in expected:
            right, left = (_PointEvaluator(point).evaluate_tree(tree) for point in (x + _STEP, x - _STEP))
            if abs((right - left) / (2 * _STEP) - value) > _RELATIVE_TOLERANCE * abs(value) + _ABSOLUTE_TOLERANCE:
                return False
    except (ParseError, ZeroDivisionError):
        return False
    return True


def is_checkable_integrand(integrand: str) -> bool:
    """Return whether `integrand` is a formula whose only variable is x, and that `check_integral` can sample."""
    try:
        return get_symbols(_parse_formula(integrand)) == {"x"} and bool(_sample_integrand(integrand))
    except (ParseError, DataError, answers.LimitError):
        return False


def _parse_formula(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise answers.LimitError(f"The formula has more than {MAX_LENGTH} characters.")
    # In calculus, log without a base is the natural logarithm.
    tree = grammar.parse_latex(re.sub(r"\\log(?! ?_)", r"\\ln", normalize_answer(text)))
    if any(node[0] == "fn" and node[1] in _STEP_FUNCTIONS for node in walk_tree(tree)):
        raise ParseError
    return tree


@lru_cache(maxsize=4096)
def _sample_integrand(integrand: str) -> list[tuple[Number, Number]]:
    samples: list[tuple[Number, Number]] = []
    try:
        tree = _parse_formula(integrand)
        for index, x in enumerate([*_POINTS, *_FALLBACK_POINTS]):
            if index >= len(_POINTS) and len(samples) >= _MIN_POINTS:
                return samples
            try:
                if is_real(value := _PointEvaluator(x).evaluate_tree(tree)):
                    samples.append((x, value))
            except (ZeroDivisionError, answers.LimitError):
                continue
    except (ParseError, answers.LimitError):
        pass
    raise DataError(
        f"The integrand {integrand!r:.100} is not a real formula in x that the checker can parse. "
        "Write it in LaTeX, without the integral sign and the dx."
    )
