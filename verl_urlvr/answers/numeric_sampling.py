"""Evaluate a formula at fixed points. Formulas that agree to 60 digits at all of them are considered equal."""

import hashlib
from fractions import Fraction
from functools import lru_cache, reduce

from verl_urlvr.answers.arithmetic import TRIGONOMETRIC_FUNCTIONS, Calculator, Number, OutOfRangeError, mp
from verl_urlvr.answers.tree import Node, ParseError, walk_tree
from verl_urlvr.answers.worker import LimitError

# The range of each point. The first lies near 1, where high powers stay comparable.
_RANGES = [(0.96, 1.0), (1.0, 9.0), (-7.0, -0.1), (-3.0, 3.0)]
# A non-smooth formula can equal another over a long interval, so it is also sampled widely and at integers.
# The last range is large enough that ⌊n/2019⌋ and ⌊n/2020⌋ differ.
_WIDE_RANGES = [(0.0, 0.5), (-1.0, 1.0), (-30.0, 30.0), (-9.0, 9.0), (9.0, 99.0), (1e3, 9e3), (-9e3, -1e3), (1e8, 9e8)]
_INTEGER_COUNT = 12
_PIECEWISE = {"abs", "floor", "ceil", "min", "max", "gcd", "lcm"}
_CONSTANTS = {"pi": +mp.pi, "e": +mp.e, "i": mp.mpc(0, 1)}


@lru_cache(maxsize=4096)
def _get_sample_point(name: str, index: int) -> Number:
    ranges = _RANGES + _WIDE_RANGES
    # The first two points mirror one random draw, so that any two variables occur in both orders.
    seed = f"{name}/{min(max(index, 1), len(ranges))}".encode(errors="replace")
    random_bits = int.from_bytes(hashlib.blake2b(seed, digest_size=8).digest(), "big")
    if index >= len(ranges):  # Each variable takes every integer, in an order that depends on its name.
        integers = sorted(range(1, _INTEGER_COUNT + 1), key=lambda n: pow(n + 1, random_bits, 2**61 - 1))
        return Fraction(integers[index - len(ranges)])
    low, high = ranges[index]
    fraction = mp.mpf(random_bits) / (2**64 + 13)
    return low + (high - low) * (fraction if index else 1 - fraction)


def is_non_smooth(node: Node) -> bool:
    """Return whether `node` applies a non-smooth function, such as an absolute value or a floor."""
    if node[0] == "pow" and node[2][:2] == ("num", Fraction(1, 2)):  # The root of a square is an absolute value.
        return node[1][0] == "pow" and node[1][2][:2] == ("num", 2)
    return node[0] == "fn" and node[1] in _PIECEWISE


class FormulaSampler(Calculator):
    """Evaluates the formulas of one answer. If `scaled`, 50% is 1/2 and 180° is π; otherwise % and ° are ignored."""

    def __init__(self, scaled: bool = False) -> None:
        super().__init__()
        self.scaled = scaled

    def sample_formula(self, tree: Node) -> list[Number | None]:
        """Return one value for a constant, or else one per sample point, with None where the formula is undefined.

        Raises:
            ParseError: The formula is undefined at every point.
            LimitError: The budget is exhausted, or every value is out of range or imprecise.
        """
        nodes = list(walk_tree(tree))
        point_count = 1
        self.has_variables = any(node[0] in ("sym", "apply") for node in nodes)
        if self.has_variables:
            is_piecewise = any(map(is_non_smooth, nodes))
            point_count = len(_RANGES) + is_piecewise * (len(_WIDE_RANGES) + _INTEGER_COUNT)
        values: list[Number | None] = []
        has_precise_value, exceeds_limit = False, False
        for index in range(point_count):
            self.is_lossy = False
            self.consume_budget(len(nodes))
            try:
                values.append(self.evaluate_node(tree, index, self.scaled))
                has_precise_value |= not self.is_lossy
                exceeds_limit |= self.is_lossy
            except (ZeroDivisionError, OutOfRangeError) as error:
                values.append(None)
                exceeds_limit |= isinstance(error, OutOfRangeError)
        if not has_precise_value:
            raise LimitError("The answer is too large, or needs too many digits.") if exceeds_limit else ParseError
        return values

    def evaluate_node(self, node: Node, index: int, scaled: bool) -> Number:
        """Return the value of `node` at the sample point `index`."""
        kind = node[0]
        if kind == "num":
            return node[1]
        if kind == "sym":
            return _get_sample_point(node[1], index)
        if kind == "const" and node[1] in _CONSTANTS:
            return _CONSTANTS[node[1]]
        if kind == "group" and len(node) == 3 and node[1] in ("()", "[]"):
            return self.evaluate_node(node[2], index, scaled)
        if kind == "fn":
            scaled = scaled or node[1] in TRIGONOMETRIC_FUNCTIONS
            arguments = [self.evaluate_node(child, index, scaled) for child in node[2:]]
            if node[1][:3] == "arc":
                arguments = list(map(self.round_to_rational, arguments))
            return self.apply_function(node[1], *arguments)
        if kind == "apply":
            arguments = [self.evaluate_node(child, index, scaled) for child in node[2:]]
            return self._apply_unknown_function(node[1], arguments, index)
        if kind not in ("add", "mul", "neg", "div", "pow", "percent", "degree"):
            raise ParseError
        # "20% of 50", written as a product, is 10 and not 1000.
        is_percent_product = kind == "mul" and any(child[0] == "percent" for child in node[1:-1])
        operands = [self.evaluate_node(child, index, scaled or is_percent_product) for child in node[1:]]
        if kind in ("add", "mul"):
            return reduce(self.add_numbers if kind == "add" else self.multiply_numbers, operands)
        if kind == "div":
            return self.divide_numbers(*operands)
        if kind == "pow":
            return self.compute_power(operands[0], self.round_to_rational(operands[1]))
        if kind == "neg":
            return -operands[0]
        if not scaled:
            return operands[0]
        return self.multiply_numbers(operands[0], Fraction(1, 100) if kind == "percent" else _CONSTANTS["pi"] / 180)

    def _apply_unknown_function(self, name: str, arguments: list[Number], index: int) -> Number:
        """Evaluate an unknown f(x, ...) as an asymmetric rational function that depends on `name`."""
        value = _get_sample_point(f"{name}()", min(index, 1))
        for position, argument in enumerate(arguments):
            offset = _get_sample_point(f"{name}({position})", 1)
            shifted = self.add_numbers(self.multiply_numbers(value, argument), offset)
            value = self.add_numbers(self.multiply_numbers(shifted, shifted), self.divide_numbers(value, shifted))
        return value
