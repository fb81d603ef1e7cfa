"""Check that what a reward returned can be trained on. verl stores rewards and computes advantages in float32."""

import reprlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from verl_urlvr.errors import RunError
from verl_urlvr.rewards.contract import Group, Result

FLOAT32_MAX = float(np.finfo(np.float32).max)


def validate_result(reward_name: str, groups: Sequence[Group], result: Any) -> None:
    """Check the type, shape and range of a reward's return value.

    Raises:
        RunError: `result` is not a `Result` with one number per rollout, a score is not finite in float32, or the
            variance of the scores overflows float32.
    """
    if not isinstance(result, Result):
        raise RunError(f"The reward {reward_name} returned {reprlib.repr(result)}. It must return a Result.")
    if _get_length(result.scores) != len(groups):
        raise RunError(
            f"The reward {reward_name} must return one score for each rollout of each group, but returned "
            f"{reprlib.repr(result.scores)} for {len(groups)} groups."
        )
    for group, scores in zip(groups, result.scores, strict=True):
        if _get_length(scores) != len(group.rollouts) or not all(map(_is_number, scores)):
            raise RunError(
                f"The reward {reward_name} must return one score for each rollout, but returned "
                f"{reprlib.repr(scores)} for the {len(group.rollouts)} rollouts of {group.question[:80]!r}."
            )
        if not all(-FLOAT32_MAX <= score <= FLOAT32_MAX for score in scores):
            raise RunError(
                f"The reward {reward_name} gave {list(scores)} for {group.question[:80]!r}. Every score must be finite "
                f"in float32, whose largest value is {FLOAT32_MAX:.1e}."
            )
    _validate_variance(reward_name, groups, result)
    _validate_advantage_fields(reward_name, groups, result)


def _validate_advantage_fields(reward_name: str, groups: Sequence[Group], result: Result) -> None:
    for group_id in {*result.group_weights, *result.advantages} - {group.id for group in groups}:
        raise RunError(f"The reward {reward_name} gave a weight or advantages to {group_id!r}, which is no group's id.")
    for group_id in result.teacher_prompts.keys() - {group.id for group in groups}:
        raise RunError(f"The reward {reward_name} gave a teacher's prompt to {group_id!r}, which is no group's id.")
    for group in groups:
        weight = result.group_weights.get(group.id, 1)
        if not (_is_number(weight) and abs(weight) <= FLOAT32_MAX):
            raise RunError(f"The reward {reward_name} gave the group weight {weight!r}. It must be a finite number.")
        rows = result.advantages.get(group.id)
        if rows is not None and not (
            _get_length(rows) == len(group.rollouts)
            and all(_is_advantage_row(row, len(r.token_ids)) for row, r in zip(rows, group.rollouts, strict=True))
        ):
            raise RunError(
                f"The reward {reward_name} gave the advantages {reprlib.repr(rows)} for rollouts of "
                f"{[len(r.token_ids) for r in group.rollouts]} tokens. Give each one finite number, or one per token."
            )


def _is_advantage_row(row: Any, token_count: int) -> bool:
    try:
        values = np.asarray(row, np.float64)
    except (TypeError, ValueError):
        return False
    return values.shape in ((), (token_count,)) and bool(np.all(np.abs(values) <= FLOAT32_MAX))


def _validate_variance(reward_name: str, groups: Sequence[Group], result: Result) -> None:
    scores = np.array([float(score) for group_scores in result.scores for score in group_scores])
    if len(scores) < 2:
        return
    # Estimators that whiten over the batch sum a score, and its squared deviation, once per token.
    token_counts = np.array([max(1, len(rollout.token_ids)) for group in groups for rollout in group.rollouts])
    if max(token_counts @ np.abs(scores), token_counts @ (scores - scores.mean()) ** 2) > FLOAT32_MAX:
        raise RunError(
            f"The reward {reward_name} gave scores from {scores.min():.3g} to {scores.max():.3g}, whose mean or "
            "variance overflows float32, so every advantage would be 0 or NaN. Rescale the reward."
        )


def _get_length(value: Any) -> int | None:
    """Return the length of a sequence or array, and None for any other value."""
    if isinstance(value, dict | set | frozenset):
        return None
    try:
        return len(value)
    except TypeError:
        return None


def _is_number(value: Any) -> bool:
    """Return whether `value` is a real number, or a NumPy or torch array with one element."""
    return isinstance(value, Real) or (hasattr(value, "item") and tuple(getattr(value, "shape", (0,))) == ())
