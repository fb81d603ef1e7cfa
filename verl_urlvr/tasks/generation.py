"""Generate any number of distinct problems, in disjoint splits."""

import hashlib
import random
from collections.abc import Iterator
from pathlib import Path

from verl_urlvr.errors import ConfigError, suggest_name
from verl_urlvr.tasks.registry import BUILT_IN_COLUMNS, Row, Task, get_task
from verl_urlvr.utils.output_files import is_jsonl_output

DEFAULT_DIFFICULTY = 3
# A hash of the problem selects one of ten buckets, so its split is the same for every seed, count and difficulty.
_SPLIT_BUCKETS = {"train": range(8), "val": (8,), "test": (9,)}
# After this many consecutive duplicates the problems are nearly exhausted, so the range of their numbers doubles.
_MAX_CONSECUTIVE_DUPLICATES = 20
# A split that cannot grow is exhausted after this many samples without a new problem, plus some per problem found.
_MAX_MISSES, _MAX_MISSES_PER_PROBLEM = 300, 10
_ADDED_COLUMNS = ("data_source", "split", "difficulty")


def get_split(identity: str) -> str:
    """Return the split of the problem with `identity`."""
    bucket = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:8], "big") % 10
    return next(split for split, buckets in _SPLIT_BUCKETS.items() if bucket in buckets)


def generate_problems(
    task: str, count: int, *, difficulty: int | None = None, split: str = "train", seed: int = 0
) -> Iterator[Row]:
    """Return `count` unlabelled rows for `urlvr train --data`. A larger `count` starts with the same rows.

    Raises:
        ConfigError: `task`, `split` or `difficulty` is unknown, or `count` is below 1. The iterator raises it if the
            split has fewer than `count` problems.
    """
    entry = get_task(task)
    difficulty = min(DEFAULT_DIFFICULTY, entry.max_difficulty) if difficulty is None else difficulty
    if split not in _SPLIT_BUCKETS:
        raise ConfigError(f"split={split!r} is unknown. {suggest_name(split, _SPLIT_BUCKETS)}")
    if not 1 <= difficulty <= entry.max_difficulty:
        raise ConfigError(f"difficulty={difficulty} must be from 1 to {entry.max_difficulty}.")
    if count < 1:
        raise ConfigError(f"count={count} must be at least 1.")

    def take_rows() -> Iterator[Row]:
        rows = iterate_distinct_rows(entry, difficulty, split, seed)
        for index in range(count):
            if (row := next(rows, None)) is None:
                raise ConfigError(
                    f"count={count} exceeds the {index:,} distinct {task} problems that were found in the {split} "
                    f"split at difficulty={difficulty}. Decrease it, or increase the difficulty."
                )
            yield row

    return take_rows()


def is_generated_file(path: Path, example: Row) -> bool:
    """Return whether `urlvr generate` wrote this file, for a built-in task or for that of the row `example`."""
    key_orders = {tuple(example), *((*columns, *_ADDED_COLUMNS) for columns in BUILT_IN_COLUMNS.values())}
    names = [example["data_source"], *BUILT_IN_COLUMNS]
    return is_jsonl_output(path, key_orders, lambda row: row["data_source"] in names)


def iterate_distinct_rows(
    task: Task, difficulty: int, split: str, seed: int, *, allow_scaling: bool = True
) -> Iterator[Row]:
    """Yield the distinct problems of a split until it is exhausted, or without end if the task's numbers may grow."""
    rng = random.Random(f"{task.name} {difficulty} {split} {seed}")
    seen: set[str] = set()
    scale, duplicate_count, miss_count = 1, 0, 0
    is_endless = task.is_scalable and allow_scaling
    while is_endless or miss_count < _MAX_MISSES + _MAX_MISSES_PER_PROBLEM * len(seen):
        row = task.sample_problem(rng, difficulty, scale)
        miss_count += 1
        if get_split(identity := task.compute_identity(row)) != split:
            continue
        if identity not in seen:
            seen.add(identity)
            duplicate_count = miss_count = 0
            yield row | dict(zip(_ADDED_COLUMNS, (task.name, split, difficulty), strict=True))
        elif is_endless and (duplicate_count := duplicate_count + 1) == _MAX_CONSECUTIVE_DUPLICATES:
            scale, duplicate_count = 2 * scale, 0
