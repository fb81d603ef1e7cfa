"""Reinforcement learning without labels, as a plugin for verl."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from verl_urlvr import answers
    from verl_urlvr.checkers.registry import checker
    from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, Rollout, batch_reward, reward
    from verl_urlvr.scoring.scorer import find_majority, score
    from verl_urlvr.scoring.trl_adapter import make_trl_reward
    from verl_urlvr.tasks.registry import generator

__all__ = [
    "Context",
    "Group",
    "Options",
    "Prompt",
    "Result",
    "Rollout",
    "answers",
    "batch_reward",
    "checker",
    "find_majority",
    "generator",
    "make_trl_reward",
    "reward",
    "score",
]
_MODULE_BY_NAME = {
    "checker": "checkers.registry",
    "find_majority": "scoring.scorer",
    "generator": "tasks.registry",
    "make_trl_reward": "scoring.trl_adapter",
    "score": "scoring.scorer",
}


def __getattr__(name: str) -> Any:
    # Every process that imports verl imports this package, so it loads nothing until asked.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "answers":
        return importlib.import_module("verl_urlvr.answers")
    return getattr(importlib.import_module(f"verl_urlvr.{_MODULE_BY_NAME.get(name, 'rewards')}"), name)
