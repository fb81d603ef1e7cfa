"""Generate sums that a very small model solves only sometimes, for the demo and for experiments on a CPU."""

import random

from verl_urlvr.data import Problem, problem_id

# The number after the prompt's "=". Four tokens suffice for the number and a token that ends it.
ANSWER_PATTERN = r"\A\s*(\d+)"
RESPONSE_TOKENS = 4

ADDEND_LIMIT = 32


def generate_sums(*, largest_addend: int = 9, seed: int = 0) -> list[Problem]:
    """Return each sum below 100 of a two-digit number and an addend from 2 to `largest_addend`, in a seeded order."""
    pairs = [(a, b) for a in range(10, 100) for b in range(2, largest_addend + 1) if a + b < 100 and (b < 10 or b <= a)]
    random.Random(seed).shuffle(pairs)
    return [build_problem(f"Q: What is {a} + {b}?\nA: {a} + {b} =", a + b) for a, b in pairs]


def generate_short_sums(*, seed: int = 0) -> list[Problem]:
    """Return the 1,024 sums of two numbers below 32, formatted as "12+30=", in a seeded order."""
    pairs = [(a, b) for a in range(ADDEND_LIMIT) for b in range(ADDEND_LIMIT)]
    random.Random(seed).shuffle(pairs)
    return [build_problem(f"{a}+{b}=", a + b) for a, b in pairs]


def build_problem(prompt: str, total: int) -> Problem:
    """Return the problem whose only message is `prompt`, with the label `total`."""
    return Problem(problem_id(prompt), prompt, [{"role": "user", "content": prompt}], str(total), "sums")
