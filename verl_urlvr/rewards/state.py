"""Save and load a reward's state. A state class may define `save_files` and `load_files` to choose its own format."""

import hashlib
import json
from pathlib import Path
from typing import Any

from verl_urlvr.errors import DataError
from verl_urlvr.rewards.contract import Messages
from verl_urlvr.utils import atomic_write


def compute_prompt_key(messages: Messages) -> str:
    """Return a key for a prompt's state. Unlike `problem_id`, it separates equal questions in different contexts.

    Raises:
        DataError: A message holds an object, such as a decoded image, that has no stable serialization.
    """
    try:
        text = json.dumps([message["content"] for message in messages], sort_keys=True)
    except TypeError as error:
        raise DataError(
            f"This reward stores state per prompt, and cannot identify the prompt {messages!r:.200} ({error}). "
            "Use prompts of text, or a reward without state."
        ) from None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def save_state(state: Any, reward_name: str, directory: Path) -> None:
    """Write `state`, a pydantic model, to `directory`."""
    if hasattr(state, "save_files"):
        state.save_files(directory)
    else:
        atomic_write.write_file(directory / f"urlvr_state_{reward_name}.json", state.model_dump_json())


def load_state(state_class: Any, reward_name: str, directory: Path) -> Any:
    """Return the state that `save_state` wrote.

    Raises:
        DataError: The file is missing or does not match `state_class`.
    """
    try:
        if hasattr(state_class, "load_files"):
            return state_class.load_files(directory)
        return state_class.model_validate_json((directory / f"urlvr_state_{reward_name}.json").read_bytes())
    except (OSError, ValueError) as error:
        raise DataError(
            f"{directory} does not hold the state of {reward_name} ({error}). Resume from a checkpoint of that reward, "
            "or start a new run from this model."
        ) from None
