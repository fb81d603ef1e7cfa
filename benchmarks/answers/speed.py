"""Time majority voting against math-verify, on one core, with a new process for each measurement.

python -m benchmarks.answers.speed DATA_DIRECTORY [--repeats N]

DATA_DIRECTORY has rollouts/*.jsonl.gz, with a list of `responses` on each line. For both implementations, start-up
(imports, and one group that is in no data set) is timed separately from the data.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median_high

from benchmarks.answers.common import build_math_verify_scorer, compute_vote_rewards, measure_time
from benchmarks.common import print_table, read_jsonl

IMPLEMENTATIONS = ("urlvr", "math-verify")
WARMUP_GROUP = [r"\boxed{\frac{987}{65}+\sqrt{4321}}", r"\boxed{(98765, w^2)}"]


@dataclass(frozen=True)
class Measurement:
    startup_cpu_seconds: float
    cpu_seconds: float
    wall_seconds: float
    rewards: list[list[float]]

    @property
    def total_cpu_seconds(self) -> float:
        return self.startup_cpu_seconds + self.cpu_seconds


def measure_voting(implementation: str, path: Path, group_size: int) -> Measurement:
    groups = [row["responses"][:group_size] for row in read_jsonl(path)]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with measure_time() as startup:
        compute_rewards = compute_vote_rewards if implementation == "urlvr" else build_math_verify_scorer()
        compute_rewards(WARMUP_GROUP)
    with measure_time() as timing:
        rewards = [compute_rewards(group) for group in groups]
    return Measurement(startup.cpu_seconds, timing.cpu_seconds, timing.wall_seconds, rewards)


def measure_in_subprocesses(implementation: str, path: Path, group_size: int, repeats: int) -> Measurement:
    """Return the measurement with the least CPU time."""
    command = [sys.executable, "-m", __spec__.name, str(path), "--measure", implementation, str(group_size)]
    measurements = [Measurement(**json.loads(subprocess.check_output(command))) for _ in range(repeats)]
    return min(measurements, key=lambda measurement: measurement.cpu_seconds)


def list_cases(data_directory: Path) -> Iterator[tuple[Path, int]]:
    """Yield each file that has boxed answers, with each group size to measure."""
    for path in sorted(data_directory.glob("rollouts/*.jsonl.gz")):
        groups = [row["responses"] for row in read_jsonl(path)]
        if any("\\boxed" in text for group in groups for text in group):
            yield from ((path, group_size) for group_size in sorted({8, min(64, len(groups[0]))}, reverse=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="data_directory")  # With --measure, one file of rollouts.
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(asdict(measure_voting(args.measure[0], args.path, int(args.measure[1])))))
        return
    startup_durations = []

    def compare_implementations(path: Path, group_size: int) -> list[object]:
        urlvr, baseline = (measure_in_subprocesses(name, path, group_size, args.repeats) for name in IMPLEMENTATIONS)
        startup_durations.append((urlvr.startup_cpu_seconds, baseline.startup_cpu_seconds))
        equal_count = sum(first == second for first, second in zip(urlvr.rewards, baseline.rewards, strict=True))
        return [
            path.name.partition(".")[0],
            group_size,
            f"{urlvr.cpu_seconds * 1e3:.1f}",
            f"{baseline.cpu_seconds * 1e3:.0f}",
            f"{baseline.cpu_seconds / urlvr.cpu_seconds:.1f}",
            f"{baseline.wall_seconds / urlvr.wall_seconds:.1f}",
            f"{baseline.total_cpu_seconds / urlvr.total_cpu_seconds:.1f}",
            f"{equal_count}/{len(urlvr.rewards)}",
        ]

    header = ["Data set", "Group size", "urlvr, CPU ms", "math-verify, CPU ms"]
    header += ["Ratio, CPU", "Ratio, wall", "With start-up", "Equal rewards"]
    print_table(header, (compare_implementations(*case) for case in list_cases(args.path)))
    urlvr_seconds, baseline_seconds = map(median_high, zip(*startup_durations, strict=True))
    print(f"\nStart-up, median CPU seconds: urlvr {urlvr_seconds:.2f}, math-verify {baseline_seconds:.2f}")


if __name__ == "__main__":
    main()
