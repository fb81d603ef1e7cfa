"""Time groups of 64 distinct pathological responses, and check that the cost of ordinary responses stays linear.

python -m benchmarks.answers.limits DATA_DIRECTORY

DATA_DIRECTORY has rollouts/*.jsonl.gz. Each pathological group runs in a new process, so its time includes start-up.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import psutil
from answers.pathological_inputs import FAMILIES, ORDINARY, build_group

from benchmarks import REPOSITORY_ROOT
from benchmarks.answers.common import compute_vote_rewards, measure_time
from benchmarks.common import print_table, read_jsonl
from verl_urlvr import answers
from verl_urlvr.answers.canonical_keys import clear_caches

type Groups = list[list[str]]


def measure_family(family: str) -> list[object]:
    """Return the table cells for one family of pathological responses."""
    responses = build_group(family)
    with measure_time() as timing:
        keys = answers.keys(answer for response in responses if (answer := answers.extract(response)))
    clear_caches()
    has_same_ordinary_keys = keys[-len(ORDINARY) :] == answers.keys(map(answers.extract, ORDINARY))
    fallback_count = sum(key.fallback for key in keys)
    return [f"{timing.cpu_seconds:.2f}", f"{timing.wall_seconds:.2f}", fallback_count, has_same_ordinary_keys]


def measure_families() -> Iterator[list[object]]:
    python_path = os.pathsep.join(filter(None, [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]))
    for family in FAMILIES:
        # A response that is executed as code creates a file in the working directory.
        with tempfile.TemporaryDirectory() as temp_directory:
            command = [sys.executable, "-m", __spec__.name, ".", "--measure", family]
            output = subprocess.check_output(command, cwd=temp_directory, env=os.environ | {"PYTHONPATH": python_path})
            yield [family, *json.loads(output), bool(os.listdir(temp_directory))]


def perturb_groups(groups: Groups, copy_index: int) -> Groups:
    """Change the first number of each response, so that no copy hits the cache entries of another."""

    def shift_number(match: re.Match) -> str:
        return str(int(match[0]) + 1009 * copy_index)

    return [[re.sub(r"\d+", shift_number, text, count=1) for text in group] for group in groups]


def score_groups(groups: Groups) -> None:
    for group in groups:
        compute_vote_rewards(group)


def measure_scaling(groups: Groups) -> Iterator[list[object]]:
    copies = [perturb_groups(groups, copy_index) for copy_index in range(1, 11)]
    batches = {
        "1×": copies[0],
        "10× the groups": list(chain(*copies)),
        "10× the group size": [list(chain(*group_copies)) for group_copies in zip(*copies, strict=True)],
    }
    for name, batch in batches.items():
        clear_caches()
        with measure_time() as timing:
            score_groups(batch)
        clear_caches()
        tracemalloc.start()
        score_groups(batch)
        peak_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        response_count = sum(map(len, batch))
        yield [name, response_count, f"{timing.cpu_seconds / response_count * 1e6:.1f}", f"{peak_megabytes:.1f}"]


def measure_long_run(groups: Groups) -> Iterator[list[object]]:
    response_count = sum(map(len, groups))
    for batch_count in range(1, 101):
        batch = perturb_groups(groups, 10 + batch_count)  # `measure_scaling` has used the first 10 copies.
        with measure_time() as timing:
            score_groups(batch)
        if batch_count % 20 == 0:
            microseconds = timing.cpu_seconds / response_count * 1e6
            resident_megabytes = psutil.Process().memory_info().rss / 1e6
            yield [batch_count * response_count, f"{microseconds:.1f}", f"{resident_megabytes:.0f}"]


def count_responses(path: Path) -> int:
    return sum(len(row["responses"]) for row in read_jsonl(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure_family(args.measure)))
        return
    print_table(["Family", "CPU s", "Wall s", "Fallbacks", "Other keys unchanged", "Executed"], measure_families())
    path = max(args.data_directory.glob("rollouts/*.jsonl.gz"), key=count_responses)
    groups = [row["responses"][:64] for row in read_jsonl(path)]
    compute_vote_rewards(ORDINARY)  # Starts the worker process.
    print(f"\n{path.name}")
    print_table(["Input", "Responses", "CPU µs per response", "Peak MB"], measure_scaling(groups))
    print_table(["Cumulative responses", "CPU µs per response", "Resident MB"], measure_long_run(groups))


if __name__ == "__main__":
    main()
