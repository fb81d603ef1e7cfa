"""Generate Countdown puzzles, which `checkers.countdown` checks."""

import random
from collections.abc import Mapping
from typing import Any

from verl_urlvr.checkers.countdown import apply_operator

# The possible counts of numbers in a puzzle, by difficulty. Difficulty 3 resembles the study's data.
_NUMBER_COUNTS = {1: (2,), 2: (3,), 3: (3, 4), 4: (4, 5), 5: (5, 6)}


def sample_problem(rng: random.Random, difficulty: int, scale: int) -> dict[str, Any]:
    """Sample a puzzle's columns. Its target is the value of a random expression, so it has a solution.

    Args:
        scale: The numbers are below `100 * scale`, and the target is at most that.
    """
    number_count, max_value = rng.choice(_NUMBER_COUNTS[difficulty]), 100 * scale
    while True:
        nums = [rng.randrange(1, max_value) for _ in range(number_count)]
        values = [(number, 1) for number in nums]
        while len(values) > 1:
            rng.shuffle(values)
            left, right = values.pop(), values.pop()
            values.append(apply_operator(rng.choice("+-*/" if right[0] else "+-*"), left, right))
        target, remainder = divmod(values[0][0], values[0][1])
        if not remainder and 1 <= target <= max_value:
            return {"nums": nums, "target": target}


def compute_identity(row: Mapping[str, Any]) -> str:
    """Return text that identifies a puzzle, whatever the order of its numbers."""
    return f"{sorted(map(int, row['nums']))} {int(row['target'])}"
