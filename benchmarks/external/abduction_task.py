"""The task of `past_the_prior.sh`, and its `urlvr.file`: find an input of a one-line function, modulo 13.

The built-in abduction checker runs the function on the answer, so no answer is stored.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

from verl_urlvr import generator

MODULUS = 13
CONSTANTS, VALUES = range(2, MODULUS), range(MODULUS)


# By its name in a response, a calculation on the output `y` and the constant `a`. Each form is inverted by one of them.
CALCULATIONS: dict[str, Callable[[int, int], int]] = {
    "y": lambda y, a: y,
    "a": lambda y, a: a,
    "y - a": lambda y, a: y - a,
    "a - y": lambda y, a: a - y,
    "y / a": lambda y, a: y * pow(a, -1, MODULUS),
    "-y / a": lambda y, a: -y * pow(a, -1, MODULUS),
    "(y - a) / 2": lambda y, a: (y - a) * pow(2, -1, MODULUS),
    "(a - y) / 2": lambda y, a: (a - y) * pow(2, -1, MODULUS),
}


class Form(NamedTuple):
    """A family of functions, with the constant `a` as `{}` in `expression`.

    Attributes:
        compute_output: `(x, a)` gives the function's value before the modulus.
        preferred_calculation: The calculation that the pretraining text prefers. It is correct only at difficulty 1.
    """

    difficulty: int
    expression: str
    compute_output: Callable[[int, int], int]
    preferred_calculation: str


FORMS = (
    Form(1, "({} + x)", lambda x, a: a + x, "y - a"),
    Form(1, "({} - x)", lambda x, a: a - x, "a - y"),
    Form(2, "{} * x", lambda x, a: a * x, "y"),
    Form(2, "{} * -x", lambda x, a: a * -x, "a"),
    Form(3, "({} + 2 * x)", lambda x, a: a + 2 * x, "y - a"),
    Form(3, "({} - 2 * x)", lambda x, a: a - 2 * x, "a - y"),
)
DIFFICULTIES = range(1, FORMS[-1].difficulty + 1)


class Problem(NamedTuple):
    form: Form
    constant: int
    output: int

    @property
    def program(self) -> str:
        return f"def f(x):\n    return {self.form.expression.format(self.constant)} % {MODULUS}"

    @property
    def question(self) -> str:
        return f"{self.output} <- {self.program}:"

    @property
    def solution(self) -> int:
        return next(x for x in VALUES if self.compute_output(x) == self.output)

    def compute_output(self, x: int) -> int:
        return self.form.compute_output(x, self.constant) % MODULUS

    def compute_answer(self, calculation: str) -> int:
        return CALCULATIONS[calculation](self.output, self.constant) % MODULUS

    def build_row(self) -> dict[str, str]:
        return {"question": self.question, "program": self.program, "program_output": str(self.output)}


PROBLEMS = [Problem(form, constant, output) for form in FORMS for constant in CONSTANTS for output in VALUES]


@generator("modular_abduction", max_difficulty=DIFFICULTIES[-1])
def sample_problem(rng: random.Random, difficulty: int) -> dict[str, str]:
    return rng.choice([problem for problem in PROBLEMS if problem.form.difficulty == difficulty]).build_row()
