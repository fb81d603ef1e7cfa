"""Bounded arithmetic that is exact on rationals and has 135 digits of precision on other numbers.

Each operation consumes a budget before it runs. The budget counts operations, not time, so an answer is within the
limits either on every machine or on none.
"""

import math
from fractions import Fraction
from typing import Any

import mpmath

from verl_urlvr.answers.worker import LimitError

Number = Any  # A Fraction, or a real or complex number of `mp`.

mp = mpmath.MPContext()  # A private context, so that other users of mpmath cannot change its precision.
mp.prec = 448
KEY_DIGITS = 60
MAX_BITS = 1 << 15
BUDGET = 10_000  # One unit is about one microsecond.
_NOISE_BITS = 360  # A result that is this many bits smaller than its operands is rounding error.
_SIGNIFICANT_BITS = 150  # A term that is this many bits smaller than another does not reliably affect a key.
_ZERO, _ONE = Fraction(0), Fraction(1)
_TRIGONOMETRIC_RATIOS = {"tan": ("sin", "cos"), "cot": ("cos", "sin"), "sec": (None, "cos"), "csc": (None, "sin")}
_MPMATH_NAMES = {name: name for name in ("sin", "cos", "sinh", "cosh", "tanh", "exp", "ln")}
_MPMATH_NAMES |= {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arccot": "acot"}
TRIGONOMETRIC_FUNCTIONS = {"sin", "cos", *_TRIGONOMETRIC_RATIOS}


class UndefinedError(ZeroDivisionError):
    """The operation is undefined for these operands, like 1/0. The formula may be defined at another point."""


class OutOfRangeError(LimitError):
    """One number is out of range. The budget is not necessarily exhausted."""


def _count_bits(x: Fraction) -> int:
    return max(x.numerator.bit_length(), x.denominator.bit_length())


def convert_to_fraction(x: Number) -> Fraction:
    """Convert the real number `x` to a Fraction, exactly."""
    return x if type(x) is Fraction else Fraction(*map(int, mpmath.libmp.to_rational(x._mpf_)))


def is_real(x: Number) -> bool:
    """Return whether `x` has a real type, as opposed to a complex one."""
    return not hasattr(x, "_mpc_")


def _remove_noise(x: Number) -> Number:
    """Drop a real or imaginary part that is only rounding error. Raise if `x` is not finite or is out of range."""
    if not x:
        return _ZERO
    if not mp.isfinite(x):
        raise UndefinedError
    if abs(magnitude := mp.mag(x)) > MAX_BITS:
        raise OutOfRangeError(f"A number has more than {MAX_BITS} bits.")
    if is_real(x):
        return x
    if mp.mag(x.imag) < magnitude - _NOISE_BITS:
        return x.real
    return mp.mpc(0, x.imag) if mp.mag(x.real) < magnitude - _NOISE_BITS else x


def format_digits(x: Number) -> str:
    """Format `x` with `KEY_DIGITS` significant digits."""
    if type(x) is Fraction:
        x = mp.mpf(x.numerator) / x.denominator
    return mp.nstr(x, KEY_DIGITS)


class Calculator:
    """Performs the arithmetic of one answer within a budget.

    Operations raise `UndefinedError` or `ZeroDivisionError` outside their domain, and `LimitError` beyond a limit.

    Attributes:
        is_lossy: A rounded result could hide a difference between two answers.
        has_variables: The formula has variables, so factorials must accept non-integer sample points.
    """

    def __init__(self) -> None:
        self.budget = BUDGET
        self.is_lossy = False
        self.has_variables = False

    def consume_budget(self, cost: int) -> None:
        """Subtract `cost` from the budget, and raise `LimitError` if it is exhausted."""
        self.budget -= cost
        if self.budget < 0:
            raise LimitError("The answer exceeds the arithmetic budget.")

    def consume_bit_budget(self, bits: int) -> None:
        """Consume the cost of an exact operation whose result has `bits` bits."""
        if bits > MAX_BITS:
            raise OutOfRangeError(f"A number has more than {MAX_BITS} bits.")
        self.consume_budget(4 + (bits >> 10) ** 2)

    def convert_to_float(self, x: Number) -> Number:
        """Convert `x` to a floating-point number of `mp`, unless it is one."""
        self.consume_budget(6)
        if type(x) is not Fraction:
            return x
        self.is_lossy |= _count_bits(x) > _SIGNIFICANT_BITS
        return mp.mpf(x.numerator) if x.denominator == 1 else mp.mpf(x.numerator) / x.denominator

    def round_to_rational(self, x: Number) -> Number:
        """Return the rational that equals `x` up to rounding error, or else `x`. For example, √2·√2 becomes 2."""
        if type(x) is Fraction or not is_real(x) or abs(mp.mag(x)) > _SIGNIFICANT_BITS:
            return x
        self.consume_budget(25)
        exact = convert_to_fraction(x)
        # In the continued fraction of a rational of small height, a remainder is almost zero.
        a, b, p, q, p0, q0 = exact.numerator, exact.denominator, 1, 0, 0, 1
        noise = abs(a) >> _NOISE_BITS
        while q.bit_length() <= _SIGNIFICANT_BITS // 2:
            quotient, remainder = divmod(a, b)
            a, b, p, q, p0, q0 = b, remainder, quotient * p + p0, quotient * q + q0, p, q
            if remainder <= noise * q:
                return Fraction(p, q)
        return x

    def add_numbers(self, a: Number, b: Number) -> Number:
        """Return `a + b`, or exactly zero if the sum is only rounding error."""
        if type(a) is type(b) is Fraction:
            bits = max(_count_bits(a), _count_bits(b)) + min(a.denominator, b.denominator).bit_length()
            self.consume_bit_budget(bits)
            return a + b
        if not a or not b:
            return a or b
        a, b = self.convert_to_float(a), self.convert_to_float(b)
        magnitudes = mp.mag(a), mp.mag(b)
        self.is_lossy |= abs(magnitudes[0] - magnitudes[1]) > _SIGNIFICANT_BITS
        return _ZERO if mp.mag(total := a + b) < max(magnitudes) - _NOISE_BITS else _remove_noise(total)

    def multiply_numbers(self, a: Number, b: Number) -> Number:
        """Return `a * b`."""
        if type(a) is type(b) is Fraction:
            return self._multiply_fractions(a, b.numerator, b.denominator)
        return _remove_noise(self.convert_to_float(a) * self.convert_to_float(b))

    def divide_numbers(self, a: Number, b: Number) -> Number:
        """Return `a / b`."""
        if type(a) is type(b) is Fraction:
            return self._multiply_fractions(a, b.denominator, b.numerator)
        return _remove_noise(self.convert_to_float(a) / self.convert_to_float(b))

    def _multiply_fractions(self, a: Fraction, numerator: int, denominator: int) -> Fraction:
        numerator_bits = a.numerator.bit_length() + numerator.bit_length()
        self.consume_bit_budget(max(numerator_bits, a.denominator.bit_length() + denominator.bit_length()))
        return Fraction(a.numerator * numerator, a.denominator * denominator)

    def compute_power(self, base: Number, exponent: Number) -> Number:
        """Return `base ** exponent`."""
        if not base:
            if not is_real(exponent) or exponent <= 0:
                raise UndefinedError
            return _ZERO
        if type(exponent) is Fraction:
            if type(base) is Fraction and exponent.denominator == 1:
                magnitude = math.log2(max(abs(base.numerator), base.denominator))
                self.consume_bit_budget(int(magnitude * min(abs(exponent.numerator), 2 * MAX_BITS)))
                return base ** (exponent.numerator if magnitude else exponent.numerator % 2)
            if exponent.denominator % 2 and is_real(base) and base < 0:  # An odd root is real.
                return self.compute_power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
        is_cheap = type(exponent) is Fraction and exponent.denominator <= 2 and abs(exponent) < 64
        self.consume_budget((15 if is_cheap else 80) * (1 if is_real(base) else 3))
        base, exponent = self.convert_to_float(base), self.convert_to_float(exponent)
        if mp.mag(exponent) > 32:
            raise OutOfRangeError("An exponent is too large.")
        return _remove_noise(base**exponent)

    def compute_factorial(self, x: Number, step: int = 1) -> Number:
        """Return `x!`, or `x!!` if `step` is 2."""
        if not is_real(x):
            raise UndefinedError
        if abs(x) > 10_000:
            raise OutOfRangeError("A factorial is too large.")
        if type(x) is Fraction and x.denominator == 1:
            if x < 0:
                raise UndefinedError
            self.consume_bit_budget(int(math.lgamma(x + 1) / math.log(2) / step))
            self.consume_budget(int(x) // 3)
            return Fraction(math.factorial(int(x)) if step == 1 else math.prod(range(int(x), 0, -step)))
        if not self.has_variables:
            raise UndefinedError
        # For non-integers a key depends only on n! = n (n-1)!, which is much cheaper than the gamma function.
        x = self.convert_to_float(x)
        step_count = int(mp.floor(x / step))
        self.consume_budget(30 + 5 * abs(step_count))
        remainder = x - step_count * step
        start = 1 + remainder / (remainder + mp.pi)
        if step_count < 0:
            return _remove_noise(start / mp.fprod(remainder - k * step for k in range(-step_count)))
        return _remove_noise(start * mp.fprod(remainder + k * step for k in range(1, step_count + 1)))

    def compute_binomial(self, n: Number, k: Number) -> Number:
        """Return the binomial coefficient of `n` and `k`."""
        if type(n) is type(k) is Fraction and n.denominator == k.denominator == 1 and 0 <= n < k:
            return _ZERO
        if type(k) is Fraction and k.denominator == 1 and 0 <= k <= 20:
            result = _ONE
            for i in range(int(k)):
                factor = self.divide_numbers(self.add_numbers(n, Fraction(-i)), Fraction(i + 1))
                result = self.multiply_numbers(result, factor)
            return result
        rest = self.compute_factorial(self.round_to_rational(self.add_numbers(n, -k)))
        return self.divide_numbers(self.compute_factorial(n), self.multiply_numbers(self.compute_factorial(k), rest))

    def apply_function(self, name: str, *arguments: Number) -> Number:
        """Apply the function of a ("fn", name, ...) node to `arguments`."""
        if name in ("min", "max") and arguments and all(map(is_real, arguments)):
            self.consume_budget(15 * len(arguments))
            return (min if name == "min" else max)(arguments, key=convert_to_fraction)
        if name in ("gcd", "lcm") and all(type(x) is Fraction and x.denominator == 1 for x in arguments):
            self.consume_bit_budget(sum(map(_count_bits, arguments)))
            return Fraction(getattr(math, name)(*map(int, arguments)))
        if name == "binom":
            return self.compute_binomial(*arguments)
        if len(arguments) != 1:
            raise UndefinedError
        (x,) = arguments
        if name == "abs":
            self.consume_budget(20)
            return abs(x)
        if name in ("!", "!!"):
            return self.compute_factorial(self.round_to_rational(x), len(name))
        if name in ("floor", "ceil") and is_real(x):
            self.is_lossy |= type(x) is not Fraction and mp.mag(x) > _SIGNIFICANT_BITS
            self.consume_bit_budget(_count_bits(x := convert_to_fraction(self.round_to_rational(x))))
            return Fraction(getattr(math, name)(x))
        if name in _TRIGONOMETRIC_RATIOS:
            numerator, denominator = (self.apply_function(f, x) if f else _ONE for f in _TRIGONOMETRIC_RATIOS[name])
            return self.divide_numbers(numerator, denominator)
        if name not in _MPMATH_NAMES:
            raise UndefinedError
        x = self.convert_to_float(x)
        self.consume_budget((150 if name.startswith("arc") else 40) * (1 if is_real(x) else 4))
        if name != "ln" and x and not -_SIGNIFICANT_BITS // 2 <= mp.mag(x) <= (5 if name == "tanh" else 32):
            raise OutOfRangeError(f"The argument of {name} is out of range.")
        result = getattr(mp, _MPMATH_NAMES[name])(x)
        return _ZERO if name != "exp" and mp.mag(result) < -_NOISE_BITS else _remove_noise(result)
