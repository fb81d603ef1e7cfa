"""Check the Countdown checker against brute force, and time it against Python's `eval` with fractions.

python -m benchmarks.external.countdown [PUZZLES]
"""

import itertools
import operator
import random
import re
import sys
import time
from collections.abc import Iterator, Sequence
from fractions import Fraction

from verl_urlvr.checkers import registry
from verl_urlvr.checkers.countdown import check_countdown
from verl_urlvr.tasks.generation import generate_problems

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
MAX_TIMED_CASES = 50_000


def enumerate_expressions(numbers: Sequence[int]) -> Iterator[tuple[str, Fraction | None]]:
    """Yield every parenthesized expression over `numbers`, in their order, and its value or None if undefined."""
    if len(numbers) == 1:
        yield str(numbers[0]), Fraction(numbers[0])
    for split_index in range(1, len(numbers)):
        operands = enumerate_expressions(numbers[:split_index]), enumerate_expressions(numbers[split_index:])
        for (left_text, left), (right_text, right) in itertools.product(*operands):
            for symbol, apply_operator in OPERATORS.items():
                is_undefined = left is None or right is None or (symbol == "/" and right == 0)
                yield f"({left_text} {symbol} {right_text})", None if is_undefined else apply_operator(left, right)


def check_with_eval(answer: str, numbers: Sequence[int], target: int) -> bool:
    """Check `answer` with `eval`, which is safe only because this program generated it."""
    if sorted(map(int, re.findall(r"\d+", answer))) != sorted(numbers):
        return False
    try:
        return eval(re.sub(r"\d+", r"F(\g<0>)", answer), {"F": Fraction}) == target
    except ZeroDivisionError:
        return False


def check_with_registry(answer: str, numbers: Sequence[int], target: int) -> str:
    """Look up the checker and call it, as training does."""
    problem = {"nums": numbers, "target": target}
    return registry.find_checker(problem).check_answer(answer, problem)


def main(puzzle_count: int = 100) -> None:
    cases, solution_counts, disagreement_count = [], [], 0
    for row in generate_problems("countdown", puzzle_count):
        numbers, target, solution_count = row["nums"], row["target"], 0
        for permutation in set(itertools.permutations(numbers)):
            for text, value in enumerate_expressions(permutation):
                disagreement_count += check_countdown(text, numbers, target) != (value == target)
                solution_count += value == target
                cases.append((text, numbers, target))
        solution_counts.append(solution_count)
    print(
        f"{len(cases):,} expressions, {sum(solution_counts):,} solutions, {disagreement_count} disagreements, "
        f"{solution_counts.count(0)} unsolvable puzzles"
    )
    # The cases are distinct, so none is cached, and each uses the puzzle's numbers, so each must be evaluated.
    timed_cases, rates = random.Random(0).sample(cases, min(len(cases), MAX_TIMED_CASES)), {}
    for check_answer in (check_with_eval, check_countdown, check_with_registry):
        start = time.process_time()
        for case in timed_cases:
            check_answer(*case)
        rate = rates[check_answer] = len(timed_cases) / (time.process_time() - start)
        speed_up = rate / rates[check_with_eval]
        print(f"{check_answer.__name__}: {rate:,.0f} answers per CPU second, {speed_up:.1f} times eval")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
