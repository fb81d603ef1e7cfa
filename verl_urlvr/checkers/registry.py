"""The registry of exact checkers. A problem's columns select its checker, so it needs no label and no option."""

import functools
import inspect
import pickle
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from verl_urlvr.answers import worker
from verl_urlvr.checkers import countdown, gym, programs
from verl_urlvr.errors import ConfigError, RunError
from verl_urlvr.rewards import registry
from verl_urlvr.utils.logs import warn_once

# "malformed": the checker could not parse the answer. "limit": it exceeded its time or memory limit.
Outcome = Literal["correct", "incorrect", "malformed", "limit"]


@dataclass(frozen=True, eq=False)
class Checker:
    """A registered checker.

    Attributes:
        columns: The columns that `function` receives as keyword arguments.
        judge_prompt: The prompt of `self_verify` for this checker's problems.
        limits: CPU seconds and megabytes per answer. None for a built-in checker, which bounds its own work.
        is_verbatim: Answers are not mathematics: prompts request them in tags, and votes compare their text.
        validate_columns: Receives the columns, and raises DataError if the checker cannot use them.
    """

    name: str
    function: Callable[..., Any]
    columns: tuple[str, ...]
    judge_prompt: str | None = None
    limits: tuple[float, int] | None = None
    is_verbatim: bool = False
    validate_columns: Callable[..., object] | None = None

    @property
    def is_built_in(self) -> bool:
        return self.limits is None

    def check_problem(self, problem: Mapping[str, Any]) -> None:
        """Raise DataError if the checker cannot use the columns of `problem`."""
        if self.validate_columns:
            self.validate_columns(**{name: problem.get(name) for name in self.columns})

    def check_answer(self, answer: str | None, problem: Mapping[str, Any]) -> Outcome:
        """Check `answer` against the columns of `problem`. A missing answer is incorrect.

        Raises:
            RunError: A user's checker raised an unexpected exception or returned a non-boolean value.
        """
        if answer is None:
            return "incorrect"
        # Pickled to form a cache key, because the reward and the accuracy metrics check the same answer.
        return _compute_outcome(self, answer, pickle.dumps({name: problem[name] for name in self.columns}))


def _check_integral(answer: str, integrand: str) -> bool:
    from verl_urlvr.checkers.integration import check_integral

    return check_integral(answer, integrand)


_BUILT_IN_CHECKERS = (
    Checker("countdown", countdown.check_countdown, ("nums", "target"), countdown.JUDGE_PROMPT),
    Checker("integration", _check_integral, ("integrand",)),
    Checker("reasoning_gym", gym.check_gym_answer, gym.COLUMNS, is_verbatim=True, validate_columns=gym.parse_metadata),
    Checker(
        "unit_tests",
        programs.check_unit_tests,
        ("question", "unit_tests"),
        is_verbatim=True,
        validate_columns=programs.validate_unit_tests,
    ),
    Checker(
        "abduction",
        programs.check_abduction,
        ("program", "program_output"),
        is_verbatim=True,
        validate_columns=programs.validate_abduction,
    ),
)
_user_checkers: dict[str, Checker] = {}


def checker(
    function: Callable[..., Any] | None = None,
    *,
    judge_prompt: str | None = None,
    seconds: float = 2.0,
    megabytes: int = 512,
) -> Any:
    """Register `function(answer, column, ...) -> bool` for the problems that have the columns named by its parameters.

    A ValueError or ArithmeticError, as from `int("many")`, marks the answer as malformed. Any other exception is
    treated as a bug in the checker, and aborts the run.

    Args:
        judge_prompt: The prompt of `self_verify` for these problems.
        seconds: The CPU time limit for one answer.
        megabytes: The memory limit for one answer.

    Returns:
        `function`, or a decorator if `function` is None.

    Raises:
        ConfigError: The signature or a limit is invalid, or another checker reads the same columns.
    """
    if function is None:
        return functools.partial(checker, judge_prompt=judge_prompt, seconds=seconds, megabytes=megabytes)
    name, parameters = function.__name__, list(inspect.signature(function).parameters.values())
    # A parameter with a default is not a column.
    columns = tuple(p.name for p in parameters[1:] if p.default is p.empty and p.kind < p.VAR_KEYWORD)
    if not parameters or any(p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY) for p in parameters[1:]):
        raise ConfigError(f"The checker {name} must take the answer, then one keyword parameter per column.")
    if min(seconds, megabytes) <= 0:
        raise ConfigError(f"The checker {name} has {seconds=} and {megabytes=}. Both must be positive.")
    for other in _user_checkers.values():
        if other.name != name and set(other.columns) == set(columns):
            raise ConfigError(f"The checkers {other.name} and {name} read the same columns. Merge them.")
    _user_checkers[name] = Checker(name, function, columns, judge_prompt, (seconds, megabytes))
    return function


def list_checkers() -> list[Checker]:
    """Return the user's checkers, then the built-in ones."""
    return [*_user_checkers.values(), *_BUILT_IN_CHECKERS]


def get_checker_columns() -> set[str]:
    """Return every column that a checker reads."""
    return {name for entry in list_checkers() for name in entry.columns}


def find_checker_by_columns(names: Collection[str]) -> Checker | None:
    """Return the checker whose columns are all in `names`, or None. Every problem has the column `question`.

    If several match, a user's checker takes precedence, and then the checker with the most columns.
    """
    for entries in (_user_checkers.values(), _BUILT_IN_CHECKERS):
        if matches := [entry for entry in entries if all(c in names or c == "question" for c in entry.columns)]:
            return max(matches, key=lambda entry: len(entry.columns))
    return None


def find_checker(problem: Mapping[str, Any]) -> Checker | None:
    """Return the checker for a row's `extra_info`, or None. Columns that only other rows have are None in it."""
    return find_checker_by_columns([name for name, value in problem.items() if value is not None])


def has_verbatim_answer(problem: Mapping[str, Any]) -> bool:
    """Return whether the checker of `problem` needs exact text. As mathematics, the moves U R and R U are equal."""
    return bool((entry := find_checker(problem)) and entry.is_verbatim)


def format_missing_checker_error(question: str) -> str:
    """Return the error message for a problem that has no checker."""
    return (
        f"verifier has no checker for the problem {question[:80]!r}. Add the columns that `urlvr generate` writes, "
        "or those of your @checker in urlvr.file (`urlvr prepare` keeps them with --keep-column)."
    )


@functools.lru_cache(maxsize=4096)
def _compute_outcome(entry: Checker, answer: str, pickled_values: bytes) -> Outcome:
    values = pickle.loads(pickled_values)
    try:
        if entry.limits is None:
            return "correct" if entry.function(answer, **values) else "incorrect"
        function, (seconds, megabytes) = _LazyChecker(entry), entry.limits
        outcome, detail = worker.call(_run_checker, function, answer, values, seconds=seconds, megabytes=megabytes)
    except worker.LimitError as error:
        outcome, detail = "limit", str(error)
    if outcome == "error":
        raise RunError(
            f"The checker {entry.name} failed on the answer {answer!r:.100}. Make it return False or raise ValueError "
            f"for an answer that it cannot parse.\n{detail}"
        )
    if detail:
        warn_once(f"The checker {entry.name} failed on an answer: {detail} See urlvr/checker/{outcome}_rate.")
    return outcome


def _run_checker(function: Callable[..., Any], answer: str, values: dict[str, Any]) -> tuple[Any, str]:
    """Call a user's checker in the worker. Return the outcome ("error" for a bug) and a description of any failure."""
    try:
        verdict = function(answer, **values)
        # A partial score of 0.1 would otherwise count as correct.
        if isinstance(verdict, str | int | float | tuple | dict) and verdict not in (True, False):
            return "error", f"It returned {verdict!r:.100}, which is neither True nor False."
        return "correct" if verdict else "incorrect", ""
    except (MemoryError, RecursionError):
        raise
    except (ValueError, ArithmeticError) as error:
        # The location and not the message, which may contain the answer and would defeat `warn_once`.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return "malformed", f"{type(error).__name__} at {frame.filename}:{frame.lineno}."
    except Exception:
        return "error", traceback.format_exc()


@dataclass
class _LazyChecker:
    """Unpickles as the checker's function, so that the worker loads the user's file once, outside the limits."""

    entry: Checker

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.entry.function
        if function.__module__.startswith("urlvr_user_"):
            return _load_checker_function, (sys.modules[function.__module__].__file__, self.entry.name)
        return functools.partial, (function,)


def _load_checker_function(file: str, name: str) -> Callable[..., Any]:
    registry.load_file(file)
    return _user_checkers[name].function
