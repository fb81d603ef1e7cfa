"""Compute the correctness of a rollout, for metrics and validation only."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from verl_urlvr.checkers import next_token, registry
from verl_urlvr.rewards.answer_options import GradingOptions
from verl_urlvr.rewards.contract import Rollout


def label_to_text(value: Any) -> str | None:
    """Convert a label to text. Return None if it is missing, or is a structure that only a user's scorer can read."""
    if isinstance(value, list | tuple) and len(value) == 1:
        return label_to_text(value[0])
    if isinstance(value, Real):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str) and value.strip() else None


def is_gradable(label: str | None, extra_info: Mapping[str, Any]) -> bool:
    """Return whether a problem has a label, a checker or a next-token continuation."""
    return label is not None or next_token.is_next_token_task(extra_info) or bool(registry.find_checker(extra_info))


def is_correct(
    rollout: Rollout, label: str | None, extra_info: Mapping[str, Any], options: GradingOptions | None = None
) -> bool | None:
    """Grade `rollout` by `label`, or without one by the problem's checker or its next-token continuation.

    Returns:
        The correctness, or None if the problem is not gradable.
    """
    if label is not None:
        return (options or GradingOptions()).grade_rollouts([rollout], label, extra_info.get("question") or "")[0]
    if checker := registry.find_checker(extra_info):
        return checker.check_answer(rollout.answer, extra_info) == "correct"
    if next_token.is_next_token_task(extra_info):
        return next_token.is_correct_prediction(rollout, extra_info["continuation"], extra_info["boundaries"])
    return None
