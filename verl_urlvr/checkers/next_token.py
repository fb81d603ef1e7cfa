"""Extract a prediction of a text's continuation, with its whitespace, and check it by RPT's rule."""

import re
from collections.abc import Mapping
from typing import Any

from verl_urlvr.answers.extraction import find_closing_brace
from verl_urlvr.answers.reasoning import strip_reasoning
from verl_urlvr.rewards.contract import Rollout

NEXT_TOKEN_COLUMNS = ("continuation", "boundaries")

_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_BOX = "\\boxed{"


def extract_prediction(rollout: Rollout) -> str | None:
    """Return the exact content of the last <answer> element, or else of the last box, or else `rollout.answer`."""
    text = rollout.text
    # The chat template may have opened a reasoning block that the response never closed.
    if rollout.truncated and rollout.answer is None:
        return None
    start, end = next(strip_reasoning(text), (0, 0))
    if tagged := _TAGGED.findall(text, start, end):
        return tagged[-1] or None
    index = text.rfind(_BOX, start, end)
    if index >= 0 and (close_index := find_closing_brace(text, index + len(_BOX), end)) is not None:
        return text[index + len(_BOX) : close_index] or None
    return rollout.answer


def is_next_token_task(problem: Mapping[str, Any]) -> bool:
    """Return whether `problem` has all of `NEXT_TOKEN_COLUMNS`."""
    return all(problem.get(name) is not None for name in NEXT_TOKEN_COLUMNS)


def is_correct_prediction(rollout: Rollout, continuation: str, boundaries: Any) -> bool:
    """Return whether the prediction is a prefix of `continuation` whose length is in `boundaries`, the token ends."""
    prediction = extract_prediction(rollout)
    return prediction is not None and len(prediction) in boundaries and continuation.startswith(prediction)
