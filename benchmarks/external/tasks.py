"""The speed of each built-in generator and of its checker, on small and large inputs.

python -m benchmarks.external.tasks [COUNT]
"""

import sys
import time
from collections.abc import Callable, Iterator

import psutil

from benchmarks.common import print_table
from verl_urlvr.checkers import registry
from verl_urlvr.tasks.generation import generate_problems
from verl_urlvr.tasks.registry import BUILT_IN_COLUMNS

# A piece of an answer in each task's format. It is repeated to the answer's length.
ANSWER_PIECES = {
    "countdown": "1+",
    "integration": "x+",
    "boxnet": '{"Agent[0.5, 0.5]": "move(box_red, target_red)"}, ',
    "cryptarithm": "A=1,",
    "graph_color": '"0": 1, ',
    "jugs": '"fill A", ',
    "kakurasu": "0 1\n",
    "palindrome_generation": "a",
    "rubiks_cube": "U ",
    "rush_hour": "B+1 B-1 ",
    "sokoban": "LR",
    "tower_of_hanoi": "Move disk 1 from Peg 1 to Peg 2\nMove disk 1 from Peg 2 to Peg 1\n",
    "word_ladder": "CAT,COT,",
}
BRACKETS = {"boxnet": "[]", "jugs": "[]", "graph_color": "{}"}


def get_cpu_seconds() -> float:
    """Return the CPU time of this process, the checkers' worker and its finished children."""
    return time.process_time() + sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children())


def measure_milliseconds(function: Callable[[], object], count: int) -> str:
    start = get_cpu_seconds()
    function()
    return f"{(get_cpu_seconds() - start) * 1000 / count:,.2f}"


def measure_task(task: str, count: int) -> Iterator[str]:
    yield task
    for difficulty in (1, 5):
        (row,) = generate_problems(task, 1, difficulty=difficulty)  # Also loads the generator.
        size = min(count, 10) if difficulty == 1 or task == "tower_of_hanoi" else count  # These have few problems.
        yield measure_milliseconds(lambda n=size, d=difficulty: list(generate_problems(task, n, difficulty=d)), size)
    checker = registry.find_checker(row)
    checker.check_answer("0", row)
    opening, closing = BRACKETS.get(task, ("", ""))
    for length, repeats in ((100, 20), (99_000, 2)):
        text = (ANSWER_PIECES[task] * max(1, length // len(ANSWER_PIECES[task]))).rstrip("+, \n")
        # Trailing spaces make each answer distinct, since outcomes are cached.
        answers = [opening + text + closing + " " * index for index in range(repeats)]
        yield measure_milliseconds(lambda texts=answers: [checker.check_answer(t, row) for t in texts], repeats)


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    print("CPU milliseconds per problem generated, and per answer checked")
    header = ["Task", "Difficulty 1", "Difficulty 5", "100 characters", "99,000 characters"]
    print_table(header, (list(measure_task(task, count)) for task in BUILT_IN_COLUMNS))


if __name__ == "__main__":
    main()
