"""Check answers with those scorers of `reasoning-gym` that need no stored answer and evaluate no model text."""

import contextlib
import functools
import importlib.util
import io
import json
import re
import warnings
from dataclasses import dataclass
from typing import Any

from verl_urlvr.answers import worker
from verl_urlvr.errors import ConfigError, DataError

COLUMNS = ("gym_task", "gym_metadata")
MAX_LENGTH = 100_000
CPU_SECONDS, MEGABYTES = 2.0, 512

# The metadata that each scorer reads. The other keys can hold a solution.
METADATA_KEYS = {
    "boxnet": ("initial_state",),
    "cryptarithm": ("words_letters", "result_letters", "allow_leading_zero"),
    "graph_color": ("puzzle",),
    "jugs": ("puzzle",),
    "kakurasu": ("row_sums", "col_sums", "n_rows", "n_cols"),
    "palindrome_generation": ("letters",),
    "rubiks_cube": ("cube_size", "scramble_moves"),
    "rush_hour": ("board_config",),
    "sokoban": ("gamestr",),
    "tower_of_hanoi": ("num_disks", "num_pegs", "start_peg", "target_peg"),
    "word_ladder": ("start_word", "end_word"),
}
_DENIED_TASKS = {
    "its scorer passes the model's text to eval": "binary_matrix n_queens spiral_matrix string_insertion",
    "its scorer passes the model's text to SymPy's parse_expr, which executes it": (
        "countdown intermediate_integration polynomial_multiplication puzzle24 simple_integration"
    ),
    "it executes the problem's data as Python": "bitwise_arithmetic codeio number_sorting",
    "it can call any other scorer": "composite",
    "its scorer accepts a copy of a premise": "propositional_logic",
    "its scorer reads the stored solution": "knight_swap quantum_lock shortest_path",
}
# The scorer knows only the words whose lengths its config covers.
_SCORER_CONFIGS = {"word_ladder": {"min_word_length": 3, "max_word_length": 5}}
_CODE_FENCE = re.compile(r"\A```\w*\n|\n?```\Z")


def is_installed() -> bool:
    return importlib.util.find_spec("reasoning_gym") is not None


def require_installation(task: str) -> None:
    """Raise ConfigError unless `reasoning-gym`, which `task` needs, is installed."""
    if not is_installed():
        raise ConfigError(f"The task {task} requires reasoning-gym. In a clone, run: pip install '.[gym]'")


def _import_factory() -> Any:
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # From its dependency cellpylib.
        from reasoning_gym import factory
    return factory


def create_dataset(task: str, **config: Any) -> Any:
    """Return the `reasoning-gym` data set of `task`, which generates and scores its problems."""
    return _import_factory().create_dataset(task, seed=0, **config)


def find_denial(task: str) -> str | None:
    """Return the message that rejects `task`, if it is a task of `reasoning-gym` that is not supported."""
    reason = next((reason for reason, names in _DENIED_TASKS.items() if task in names.split()), None)
    if reason is None and task not in METADATA_KEYS and is_installed() and task in _import_factory().DATASETS:
        reason = "its scorer compares with a stored answer, which is a label"
    return reason and f"reasoning-gym's {task} is not supported: {reason}. Use one of {', '.join(METADATA_KEYS)}."


def parse_metadata(gym_task: str, gym_metadata: str) -> dict[str, Any]:
    """Return the metadata that the scorer of `gym_task` reads.

    Raises:
        ConfigError: `reasoning-gym` is not installed.
        DataError: `gym_task` is not supported, or `gym_metadata` is not a JSON object with the scorer's keys.
    """
    if gym_task not in METADATA_KEYS:
        raise DataError(
            find_denial(gym_task) or f"gym_task={gym_task!r:.100} is unknown. Use one of {', '.join(METADATA_KEYS)}."
        )
    require_installation(gym_task)
    try:
        metadata = json.loads(gym_metadata)
        return {key: metadata[key] for key in METADATA_KEYS[gym_task]}
    except (ValueError, TypeError, KeyError):
        raise DataError(
            f"gym_metadata={gym_metadata!r:.100} must be the text of a JSON object with the keys "
            f"{', '.join(METADATA_KEYS[gym_task])}. Write the problems with `urlvr generate {gym_task}`."
        ) from None


def check_gym_answer(answer: str, gym_task: str, gym_metadata: str) -> bool:
    """Return whether the task's scorer gives `answer` exactly 1. Wrong answers get partial scores from it.

    Raises:
        LimitError: `answer` exceeds `MAX_LENGTH`, `CPU_SECONDS` or `MEGABYTES`.
    """
    metadata = parse_metadata(gym_task, gym_metadata)
    if len(answer) > MAX_LENGTH:
        raise worker.LimitError(f"The answer has more than {MAX_LENGTH} characters.")
    arguments = (_LazyScorer(gym_task), _CODE_FENCE.sub("", answer), metadata)
    return worker.call(has_full_score, *arguments, seconds=CPU_SECONDS, megabytes=MEGABYTES)


def has_full_score(dataset: Any, answer: str, metadata: dict[str, Any]) -> bool:
    """Return whether `dataset` scores `answer` with 1, without limits on time and memory."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # tower_of_hanoi prints each invalid peg.
            return dataset.score_answer(answer, {"metadata": metadata}) == 1
    except (AttributeError, LookupError, TypeError, ValueError):  # boxnet raises on JSON of another structure.
        return False


@functools.cache
def _load_scorer(task: str) -> Any:
    return create_dataset(task, **_SCORER_CONFIGS.get(task, {}))


@dataclass
class _LazyScorer:
    """Unpickles as the task's data set, so that the worker builds it once, outside the limits."""

    task: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_scorer, (self.task,)
