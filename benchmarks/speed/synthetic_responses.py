"""Synthetic responses for the speed benchmarks."""

import random


def generate_response(rng: random.Random, problem_index: int, line_count: int) -> str:
    """Return `line_count` lines of about 60 characters, then one of a few answers in one of several notations."""
    value = problem_index + rng.choice([0, 0, 0, 0, 1, 2, rng.randrange(50)])
    answer = rng.choice([str(value), f"{value}.0", rf"\frac{{{2 * value}}}{{2}}", rf"{value}\sqrt{{2}}"])
    reasoning_lines = (
        f"Then we add {rng.randrange(999)} to both sides, which leaves $x = {rng.random():.6f}$."
        for _ in range(line_count)
    )
    return "\n".join([*reasoning_lines, rf"So the answer is $\boxed{{{answer}}}$."])
