"""Time every command from start to exit, on a small input, a typical input and ten times the typical input.

python -m benchmarks.speed.commands

`train`, `eval` and `probe` run with --dry-run, which does everything except start verl.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import tiny

from benchmarks.common import measure_seconds, print_table
from benchmarks.speed.synthetic_responses import generate_response

# Writes an input of the given size, and returns the command's arguments.
type ArgumentBuilder = Callable[[int], list]


def write_jsonl(path: Path, rows: Iterable[dict]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def build_commands(directory: Path) -> dict[str, tuple[tuple[int, ...], ArgumentBuilder]]:
    """Return, by title, a command's small and typical input size and the builder of its arguments."""
    model, rng = tiny.make_model(directory / "model"), random.Random(0)

    def write_problems(size: int) -> Path:
        rows = ({"question": generate_response(rng, 0, 4).rpartition("\n")[0], "answer": str(i)} for i in range(size))
        return write_jsonl(directory / "problems.jsonl", rows)

    def write_rollouts(size: int) -> Path:
        rows = ({"id": str(i), "responses": [generate_response(rng, i, 40) for _ in range(8)]} for i in range(size))
        return write_jsonl(directory / "rollouts.jsonl", rows)

    def write_runs(step_count: int) -> Path:
        names = [f"urlvr/{name}" for name in ("reward", "ground_truth_reward", "reward_accuracy", "majority_ratio")]
        names += ["val-core/sums/acc/mean@8", *(f"other/{index}" for index in range(100))]
        for index in range(9):
            steps = ({"step": step, "data": {name: rng.random() for name in names}} for step in range(step_count))
            write_jsonl(directory / "runs" / f"method-{index // 3}" / f"seed-{index % 3}" / "metrics.jsonl", steps)
        return directory / "runs"

    def build_dry_run(command: str, *extra_flags: str) -> ArgumentBuilder:
        flags = ["--model", model, "--cpu", "--dry-run", "--out", directory / command, *extra_flags]
        return lambda size: [command, *flags, "--data", write_problems(size)]

    to_parquet, to_jsonl, to_html = (["--out", directory / f"out.{suffix}"] for suffix in ("parquet", "jsonl", "html"))
    method_flags = ["--method", "majority_vote"]
    return {
        "`--help`": ((), lambda _: ["--help"]),
        "`methods`": ((), lambda _: ["methods"]),
        "`prepare`, problems": ((40, 17_000), lambda size: ["prepare", write_problems(size), *to_parquet]),
        "`generate countdown`, puzzles": (
            (40, 4000),
            lambda size: ["generate", "countdown", "--count", size, *to_jsonl],
        ),
        "`score`, groups of 8": ((2, 500), lambda size: ["score", write_rollouts(size), *method_flags, *to_jsonl]),
        "`report`, steps of 9 runs": ((10, 300), lambda size: ["report", write_runs(size), *to_html]),
        "`train`, problems": ((40, 17_000), build_dry_run("train", *method_flags)),
        "`eval`, problems": ((40, 500), build_dry_run("eval")),
        "`probe`, problems": ((40, 17_000), build_dry_run("probe")),
    }


def measure_commands(directory: Path) -> Iterator[list[str]]:
    def measure_command(arguments: list, repeats: int = 1) -> float:
        command = [sys.executable, "-m", "verl_urlvr.cli", *map(str, arguments)]
        environment = os.environ | {"XDG_CACHE_HOME": str(directory)}
        return measure_seconds(
            lambda: subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True), repeats
        )

    for title, (sizes, build_arguments) in build_commands(directory).items():
        if sizes:
            small, typical, large = (measure_command(build_arguments(size)) for size in (*sizes, 10 * sizes[1]))
            cells = [f"{small:.1f}", f"{typical:.1f}", f"{large:.1f}", f"{large / typical:.1f}×"]
            yield [f"{title}: {sizes[0]}, {sizes[1]:,}", *cells]
        else:
            yield [title, f"{measure_command(build_arguments(0), repeats=3):.2f}", "", "", ""]


def main() -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        header = ["Command: small and typical size", "Small, s", "Typical, s", "Ten times, s", "Growth"]
        print_table(header, measure_commands(Path(temp_directory)))


if __name__ == "__main__":
    main()
