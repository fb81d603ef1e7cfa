"""The decorators that register a reward, and look-up by name."""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from verl_urlvr.errors import ConfigError, suggest_name
from verl_urlvr.rewards.client import RolloutClient
from verl_urlvr.rewards.contract import NEEDS, Context, Group, Need, Options, Result
from verl_urlvr.rewards.timeout import reward_timeout

type Scope = Literal["rollout", "answers", "group"]
type InputType = Literal["problems", "seeds", "topics", "documents"]
type ClientFunction[T] = Callable[[RolloutClient, Any, Context], T]

MIXTURE = "mixture"


@dataclass(frozen=True)
class Reward:
    """A registered reward. `batch_reward` describes the fields."""

    name: str
    function: Callable[[Sequence[Any], Any, Context], Result]
    summary: str
    family: str
    needs: frozenset[str]
    columns: frozenset[str]
    options: type[Options]
    scope: Scope
    state_cls: type[BaseModel] | None
    collect_fn: ClientFunction[Sequence[Group]] | None
    on_train_begin: ClientFunction[bool | None] | None
    on_train_end: ClientFunction[None] | None
    input_type: InputType
    default_steps: int | None


_rewards: dict[str, Reward] = {}


def batch_reward[F: Callable[..., Any]](
    name: str,
    *,
    needs: Iterable[Need] = (),
    columns: Iterable[str] = (),
    options: type[Options] = Options,
    scope: Scope = "group",
    family: str = "Yours",
    state_cls: type[BaseModel] | None = None,
    collect_fn: ClientFunction[Sequence[Group]] | None = None,
    on_train_begin: ClientFunction[bool | None] | None = None,
    on_train_end: ClientFunction[None] | None = None,
    input_type: InputType = "problems",
    default_steps: int | None = None,
) -> Callable[[F], F]:
    """Register `function(groups, options, context) -> Result`, which scores a whole step at once.

    Args:
        name: Its name for `reward.reward_manager.name` and `--method`.
        needs: Its inputs beyond text and answers. Only these are computed.
        columns: The columns of `extra_info` that it reads.
        options: Its settings under `urlvr.*`.
        scope: What one score depends on. "rollout": that rollout alone, so it works with `rollout.n=1` and, without
            statistics, policy or state, runs while generation continues. "answers": the group's answer keys alone,
            so it can use `urlvr.votes` and `filter_groups`. "group": anything.
        family: Its heading in `urlvr methods`.
        state_cls: A pydantic model with defaults. Its instance is `context.state`, and is saved in each checkpoint.
        collect_fn: `(client, options, context) -> groups`. Chooses each step's prompts and rollouts.
        on_train_begin: Called like `collect_fn` before the first step. Returning False cancels training.
        on_train_end: Called like `collect_fn` after the last step's update, before its checkpoint.
        input_type: What the data holds: "problems" to train on, or "seeds", "topics" or "documents" from which
            `collect_fn` has the policy write problems. For "topics", `urlvr train` takes `--topic` in place of
            `--data`. For "documents", it cuts `--data` into passages, each of which is a prompt's `question`.
        default_steps: The default of `--steps`, in place of one epoch.

    Returns:
        A decorator that returns the function unchanged.

    Raises:
        ConfigError: `name` is taken, or `needs` has an unknown value.
    """

    def register_function(function: F) -> F:
        if name in _rewards or name == MIXTURE:
            raise ConfigError(f"A reward named {name!r} exists already. Give yours another name.")
        declared_needs = frozenset(needs)
        for need in declared_needs - NEEDS:
            raise ConfigError(f"The reward {name!r} needs {need!r}, which is unknown. {suggest_name(need, NEEDS)}")
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        _rewards[name] = Reward(
            *(name, function, summary, family, declared_needs, frozenset(columns), options, scope),
            *(state_cls, collect_fn, on_train_begin, on_train_end, input_type, default_steps),
        )
        return function

    return register_function


def reward[F: Callable[..., Any]](name: str, **declarations: Any) -> Callable[[F], F]:
    """Register `function(group)` or `function(group, options)`, which returns one score per rollout.

    Args:
        name: Its name for `reward.reward_manager.name` and `--method`.
        declarations: The keyword arguments of `batch_reward`.

    Returns:
        A decorator that returns the function unchanged.
    """

    def register_function(function: F) -> F:
        has_options_parameter = len(inspect.signature(function).parameters) > 1

        @functools.wraps(function)
        def score_groups(groups: Sequence[Group], options: Options, context: Context) -> Result:
            scores = []
            for group in groups:
                scores.append(function(group, options) if has_options_parameter else function(group))
                reward_timeout.report_progress()
            return Result(scores)

        batch_reward(name, **declarations)(score_groups)
        return function

    return register_function


@functools.cache
def load_built_in_methods() -> None:
    """Import each module of `verl_urlvr.methods`, which registers its rewards, transforms and samplers."""
    package = importlib.import_module("verl_urlvr.methods")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def load_file(file: str) -> None:
    """Run a user's Python file, once per process, so that its decorators register what it defines.

    Raises:
        ConfigError: `file` is not a Python file.
    """
    load_built_in_methods()
    path = Path(file).expanduser().resolve()
    module_name = f"urlvr_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if module_name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ConfigError(f"urlvr.file={file} is not a Python file. Give the path of the .py file with your reward.")
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise


def get_rewards() -> dict[str, Reward]:
    """Return every reward by name, except `mixture`, which is a sum of these."""
    load_built_in_methods()
    return _rewards


def list_names() -> list[str]:
    """Return the name of every reward."""
    return [*get_rewards(), MIXTURE]
