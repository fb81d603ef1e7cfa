"""Helpers that benchmarks of several subjects use."""

import gzip
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as `rows` yields it."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum wall time of `repeats` calls of `function`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def read_jsonl(path: Path) -> list[dict]:
    """Return the rows of a JSONL file, which may be compressed with gzip."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]
