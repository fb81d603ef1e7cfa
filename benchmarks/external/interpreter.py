"""The interpreter's speed on one core against a subprocess per program, and the delay that infinite loops cause.

python -m benchmarks.external.interpreter

Every program is written in this file: the subprocesses are no sandbox.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import psutil

from benchmarks.common import measure_seconds, print_table
from verl_urlvr.checkers.interpreter import InterpreterOptions, Program, compute_limit_rate, run_programs

SOURCES = (
    "def f(n):\n    return sum(i * i for i in range(n % 20)) + {constant}",
    "def f(n):\n    return ''.join(sorted(str(n * {constant})))[::-1]",
    "def f(n):\n    counts = {{}}\n    for c in str(n + {constant}):\n        counts[c] = counts.get(c, 0) + 1\n"
    "    return counts",
)
PROGRAM_COUNT, SUBPROCESS_COUNT, LOOP_SECONDS = 3000, 60, 0.25


def build_programs(count: int) -> list[Program]:
    """Return distinct programs, so that none is deduplicated."""
    return [Program(SOURCES[i % len(SOURCES)].format(constant=i), (f"f({i})",)) for i in range(count)]


def run_in_interpreter(programs: Sequence[Program]) -> list[str]:
    return [execution.outputs[0].text for execution in run_programs(programs)]


def run_in_subprocesses(programs: Sequence[Program]) -> list[str]:
    """-I and -S give CPython's fastest start."""
    scripts = (f"{program.source}\nprint(repr({program.calls[0]}))" for program in programs)
    return [subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True).strip() for code in scripts]


def read_cpu_seconds() -> float:
    """Return the CPU time of this process, of its running children and of those that have ended."""
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children()])


def measure_rates(run: Callable[[Sequence[Program]], list[str]], count: int) -> tuple[float, float]:
    """Return programs per second of wall time and per second of CPU time."""
    programs = build_programs(count)
    cpu_start, wall_start = read_cpu_seconds(), time.perf_counter()
    run(programs)
    return count / (time.perf_counter() - wall_start), count / (read_cpu_seconds() - cpu_start)


def measure_loop_delay(loop_count: int) -> tuple[int, str, str]:
    limits = InterpreterOptions(program_seconds=LOOP_SECONDS)
    loops = [Program(f"def f(n):\n    while True:\n        n += {i}", ("f(0)",) * 10) for i in range(loop_count)]
    programs, executions = [*loops, *build_programs(16 - loop_count)], []
    run_programs(build_programs(2), limits)
    seconds = measure_seconds(lambda: executions.extend(run_programs(programs, limits)))
    return loop_count, f"{compute_limit_rate(executions):.3f}", f"{seconds / LOOP_SECONDS:.2f}"


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if run_in_interpreter(build_programs(12)) != run_in_subprocesses(build_programs(12)):
        sys.exit("The interpreter and CPython return different results.")
    interpreter = measure_rates(run_in_interpreter, PROGRAM_COUNT)
    baseline = measure_rates(run_in_subprocesses, SUBPROCESS_COUNT)
    ratios = [rate / baseline_rate for rate, baseline_rate in zip(interpreter, baseline, strict=True)]
    rows = {"Interpreter": interpreter, "Subprocess per program": baseline, "Ratio": ratios}
    print_table(
        ["On one core", "Programs per second", "Programs per CPU second"],
        ([name, *(f"{value:,.0f}" for value in values)] for name, values in rows.items()),
    )
    header = ["Infinite loops among 16 programs", "Limit rate", "Wall time, in time limits"]
    print_table(header, map(measure_loop_delay, (0, 1, 4)))


if __name__ == "__main__":
    main()
