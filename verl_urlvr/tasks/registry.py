"""The registry of problem generators: the built-in ones, and those of a user's file."""

import functools
import importlib
import json
import random
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from verl_urlvr.checkers import gym
from verl_urlvr.checkers import registry as checkers
from verl_urlvr.data.problem import problem_id
from verl_urlvr.errors import ConfigError, RunError, suggest_name

type Row = dict[str, Any]

_COLUMNS_BY_MODULE = {"countdown": ("nums", "target"), "integration": ("question", "integrand")}
BUILT_IN_COLUMNS = _COLUMNS_BY_MODULE | dict.fromkeys(gym.METADATA_KEYS, ("question", *gym.COLUMNS))


@dataclass(frozen=True)
class Task:
    """A generator of problems that have a checker and no label.

    Attributes:
        sample_problem: `(rng, difficulty, scale)` returns a problem's columns.
        compute_identity: Returns text that is equal for equivalent problems, from a row that has `columns`.
        is_scalable: Whether a larger `scale` gives more distinct problems.
    """

    name: str
    sample_problem: Callable[[random.Random, int, int], Row]
    compute_identity: Callable[[Mapping[str, Any]], str]
    columns: tuple[str, ...]
    max_difficulty: int = 5
    is_scalable: bool = False


_user_tasks: dict[str, Task] = {}


def generator[F: Callable[[random.Random, int], Row]](name: str, *, max_difficulty: int = 1) -> Callable[[F], F]:
    """Register `function(rng, difficulty)`, which returns a problem's `question` and the columns of its checker.

    Args:
        name: Its name for `urlvr generate` and `--task`.
        max_difficulty: `difficulty` is from 1 to this.

    Returns:
        A decorator that returns the function unchanged. The function must take all of its randomness from `rng`, a
        `random.Random`. Problems with the same question are the same problem.

    Raises:
        ConfigError: `name` is invalid or taken, or `max_difficulty` is below 1.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise ConfigError(f'A generator needs a name of letters, digits, _ and -, as in @generator("sums"): {name!r}.')
    if name in _user_tasks or name in BUILT_IN_COLUMNS:
        raise ConfigError(f"A task named {name!r} exists already. Give yours another name.")
    if not isinstance(max_difficulty, int) or max_difficulty < 1:
        raise ConfigError(f"The generator {name} has {max_difficulty=}. Set it to an integer of 1 or more.")

    def register_function(function: F) -> F:
        sample = functools.partial(_call_user_generator, name, function)
        _user_tasks[name] = Task(name, sample, lambda row: problem_id(row["question"]), ("question",), max_difficulty)
        return function

    return register_function


def get_task(name: str) -> Task:
    """Return the task `name`.

    Raises:
        ConfigError: It is unknown, is an unsupported task of `reasoning-gym`, or needs that package.
    """
    if name in _user_tasks:
        return _user_tasks[name]
    if name in _COLUMNS_BY_MODULE:
        module = importlib.import_module(f"verl_urlvr.tasks.{name}")
        return Task(name, module.sample_problem, module.compute_identity, BUILT_IN_COLUMNS[name], is_scalable=True)
    if name in gym.METADATA_KEYS:
        from verl_urlvr.tasks.gym import compute_identity, sample_problem

        gym.require_installation(name)
        return Task(name, functools.partial(sample_problem, name), compute_identity, BUILT_IN_COLUMNS[name])
    hint = suggest_name(name, [*BUILT_IN_COLUMNS, *_user_tasks])
    raise ConfigError(gym.find_denial(name) or f"There is no generator named {name!r}. {hint}")


def _call_user_generator(
    name: str, function: Callable[..., Any], rng: random.Random, difficulty: int, scale: int
) -> Row:
    try:
        # Through JSON, so that the checker gets the same types as from a generated file.
        row = json.loads(json.dumps(function(rng, difficulty)))
    except Exception:
        raise RunError(
            f"The generator {name} failed at {difficulty=}. It must return a dictionary that JSON can store.\n"
            f"{traceback.format_exc()}"
        ) from None
    if not isinstance(row, dict) or not isinstance(row.get("question"), str) or not row["question"].strip():
        raise RunError(f"The generator {name} returned {row!r:.200}. Return a dictionary with text under 'question'.")
    if checkers.find_checker(row) is None:
        raise RunError(
            f"No checker reads the columns {list(row)} of the generator {name}. In the same file, add a @checker "
            "whose parameters after the answer are among them."
        )
    return row
