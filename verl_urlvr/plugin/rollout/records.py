"""What the reward manager tells the trainer about a rollout. It travels in verl's `reward_extra_info`."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from verl_urlvr.data.problem import problem_id
from verl_urlvr.errors import RunError
from verl_urlvr.rewards import Prompt, Result, Rollout
from verl_urlvr.rewards.method import Method

RECORD_KEY = "urlvr"
# The reward manager is not told the split, so the trainer adds this column to training prompts.
TRAINING_COLUMN = "urlvr_training"
TOKEN_DTYPE = "<i4"


@dataclass(frozen=True, kw_only=True)
class Record:
    """One rollout.

    Attributes:
        part_results: By reward name, the results that depend on this rollout alone.
        prompt_ids: The prompt's tokens, as `TOKEN_DTYPE`. TransferQueue's time depends on the number of fields and rows
            that the trainer reads, far more than on their size.
        response_ids: The response's tokens, likewise.
        stored_score: The score that verl writes to the row.
    """

    rollout: Rollout
    prompt: Prompt
    label: str | None
    is_correct: bool | None
    part_results: Mapping[str, Result]
    prompt_ids: bytes = b""
    response_ids: bytes = b""
    stored_score: float | None = None

    def to_bytes(self) -> bytes:
        """Serialize the record. verl passes it through pydantic, which would convert a dataclass to a dictionary."""
        return pickle.dumps(self)

    @staticmethod
    def from_extra_fields(extra_fields: Mapping[str, Any]) -> "Record":
        """Return the record in a row's `extra_fields`.

        Raises:
            RunError: The row has no record, or the reward manager stored an error in its place.
        """
        value = (extra_fields.get("reward_extra_info") or {}).get(RECORD_KEY)
        if value is None:
            raise RunError(
                "A rollout was scored by its agent loop and never reached the reward manager. Use an agent loop that "
                "leaves reward_score unset, such as verl's default, single_turn_agent."
            )
        if isinstance(value, str):
            raise RunError(value)
        return pickle.loads(value)


def row_to_prompt(row: Mapping[str, Any], method: Method) -> Prompt:
    """Convert a row of verl's data set. The question is `extra_info.question`, or else the last user turn."""
    messages, extra_info = list(row["raw_prompt"]), row.get("extra_info") or {}
    if not isinstance(question := extra_info.get("question"), str):
        content = next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
        question = content if isinstance(content, str) else "".join(piece.get("text") or "" for piece in content)
    columns = method.select_columns({**extra_info, "question": question})
    return Prompt(messages=messages, question=question, problem_id=problem_id(question), columns=columns)
