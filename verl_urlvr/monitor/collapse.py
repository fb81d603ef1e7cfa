"""The Model Collapse Step. It needs labels, so the guard never uses it."""

from collections.abc import Mapping
from typing import Any

THRESHOLD = 0.01
# A response with no answer has reward 0 and is incorrect, so the study's metric counts it as correctly rewarded.
# Above this rate of such responses, they are excluded.
_MAX_NO_ANSWER_RATE = 0.1

WRONG_MAJORITIES, NO_ANSWERS = "wrong majorities", "no answers"


def find_collapse_cause(metrics: Mapping[str, Any]) -> str | None:
    """Return why a step with `metrics` counts as collapsed, or None if it does not or has no labels."""
    accuracy = metrics.get("urlvr/reward_accuracy")
    if accuracy is None:
        return None
    if accuracy < THRESHOLD:
        return WRONG_MAJORITIES
    no_answer_rate = metrics.get("urlvr/no_answer_rate", 0.0)
    answered_accuracy = metrics.get("urlvr/answered_reward_accuracy", 1 - no_answer_rate)
    return NO_ANSWERS if no_answer_rate > _MAX_NO_ANSWER_RATE and answered_accuracy < THRESHOLD else None


def find_collapse_step(steps: Mapping[int, Mapping[str, Any]]) -> int | None:
    """Return the first step whose unsmoothed reward accuracy is below `THRESHOLD`, or None."""
    return next((step for step in sorted(steps) if find_collapse_cause(steps[step])), None)
