"""Convert chat completions to text."""

from collections.abc import Mapping, Sequence
from typing import Any

from verl_urlvr.errors import DataError

type Completion = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def is_completion(value: Any) -> bool:
    """Return whether `value` is one response: a text, a chat message, or a non-empty list of chat messages."""
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(message, Mapping) for message in value)
    return isinstance(value, str | Mapping)


def completion_to_text(completion: Any) -> str:
    """Return a text as it is, or the content of the last assistant message without its separate reasoning.

    Raises:
        DataError: `completion` is not a response.
    """
    if isinstance(completion, str):
        return completion
    messages = ([completion] if isinstance(completion, Mapping) else completion) if is_completion(completion) else []
    replies = [message for message in messages if message.get("role") == "assistant"]
    content = (replies[-1].get("content") or "") if replies else None
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    if not isinstance(content, str):
        raise DataError(
            f"responses must be a list of texts, or of chat completions with an assistant message, "
            f"but it has {completion!r:.80}."
        )
    return content
