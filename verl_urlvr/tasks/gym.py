"""Generate the `reasoning-gym` problems that `checkers.gym` checks."""

import copy
import functools
import json
import random
from collections.abc import Mapping
from typing import Any

from verl_urlvr.checkers import gym


def _build_range(name: str, minimum: int, maximum: int | None = None) -> dict[str, int]:
    return {f"min_{name}": minimum, f"max_{name}": maximum or minimum}


# The config of each difficulty. The library's own curricula start large, and that of sokoban does not terminate.
_CONFIGS: dict[str, list[dict[str, Any]]] = {
    "boxnet": [
        _build_range("row_num", rows)
        | _build_range("column_num", columns)
        | {"colour_list": ["red", "blue", "green", "yellow"][:colors]}
        for rows, columns, colors in ((1, 3, 2), (2, 2, 2), (2, 2, 3), (2, 3, 3), (2, 3, 4))
    ],
    "cryptarithm": [_build_range("words", count) for count in (2, 3, 4, 6, 8)],
    "graph_color": [
        _build_range("num_vertices", *counts) | {"edge_probability": probability}
        for *counts, probability in ((4, 5, 0.5), (6, 8, 0.4), (9, 12, 0.3), (13, 18, 0.2), (19, 25, 0.15))
    ],
    "jugs": [{"difficulty": move_count} for move_count in (2, 4, 6, 8, 10)],
    # The retries search for a unique solution, which a checker does not need.
    "kakurasu": [_build_range("rows", size) | _build_range("cols", size) | {"max_retries": 1} for size in range(3, 8)],
    "palindrome_generation": [
        _build_range("length", *lengths) for lengths in ((3, 4), (5, 7), (8, 12), (13, 20), (21, 40))
    ],
    "rubiks_cube": [
        _build_range("scramble_steps", *steps) | {"cube_size": size}
        for size, *steps in ((2, 1, 2), (2, 3, 3), (3, 3, 3), (3, 4, 5), (3, 6, 10))
    ],
    "rush_hour": [_build_range("moves", *counts) for counts in ((1, 4), (5, 7), (8, 12), (13, 20), (21, 35))],
    "sokoban": [
        _build_range("w", size) | _build_range("h", size) | _build_range("boxes", box_count)
        for size, box_count in ((5, 1), (6, 2), (7, 2), (7, 3), (8, 4))
    ],
    "tower_of_hanoi": [_build_range("disks", count) | _build_range("pegs", 3, 6) for count in range(2, 7)],
    "word_ladder": [
        _build_range("word_length", length) | {"max_chain_length": chain_length}
        for length, chain_length in ((3, 4), (3, -1), (4, 6), (4, -1), (5, -1))
    ],
}
# These questions do not state the answer's format.
_FORMAT_HINTS = {"kakurasu": "\n\nThe answer is the filled grid, with one row per line."}


@functools.cache
def _load_dataset(task: str, difficulty: int) -> Any:
    return gym.create_dataset(task, **_CONFIGS[task][difficulty - 1])


def sample_problem(task: str, rng: random.Random, difficulty: int, scale: int) -> dict[str, Any]:
    """Sample the columns of a problem that is not solved already. `scale` has no effect."""
    while True:
        # A copy, since word_ladder marks its data set as exhausted when one seed finds no pair of words.
        dataset = copy.copy(_load_dataset(task, difficulty))
        dataset.seed = rng.getrandbits(63)
        try:
            entry = dataset[0]
        except IndexError:
            continue
        metadata = {key: entry["metadata"][key] for key in gym.METADATA_KEYS[task]}
        if not gym.has_full_score(dataset, " ", metadata):  # A scramble can cancel, and a box can start on its goal.
            question = entry["question"].strip() + _FORMAT_HINTS.get(task, "")
            return {"question": question, "gym_task": task, "gym_metadata": json.dumps(metadata)}


def compute_identity(row: Mapping[str, Any]) -> str:
    """Return text that is equal for one puzzle under any wording, and any order of its letters, words or jugs."""
    task, metadata = row["gym_task"], gym.parse_metadata(row["gym_task"], row["gym_metadata"])
    content: Any
    match task:
        case "palindrome_generation":
            content = sorted(metadata["letters"])
        case "word_ladder":
            content = sorted(metadata.values())
        case "jugs":
            content = [sorted(metadata["puzzle"]["jug_capacities"]), metadata["puzzle"]["target"]]
        case "rubiks_cube":  # Different scrambles can give one cube, which the question's second paragraph shows.
            content = " ".join(row["question"].split("\n\n")[1:2]).split()
        case _:
            content = metadata
    return json.dumps([task, content], sort_keys=True)
