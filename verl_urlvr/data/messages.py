"""Convert a cell to chat messages."""

import re
from typing import Any

from verl_urlvr.data.problem import Messages
from verl_urlvr.errors import DataError

_ROLE_ALIASES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
# DAPO's file has each question only between two fixed paragraphs.
_DAPO_PREFIX = re.compile(r"Solve the following [^\n]{0,200}\$Answer[^\n]{0,200}\n\n")
_DAPO_SUFFIX = re.compile(r'Remember [^\n]{0,200}"Answer:"\.')
# The start of a turn in the templates of Qwen, Llama 3, Gemma, Phi and DeepSeek.
_TURN_START = re.compile(
    r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<[|｜])(system|user|assistant|model)"
    r"(?:\n|<\|end_header_id\|>|<\|im_sep\|>|[|｜]>|\Z)",
    re.IGNORECASE,
)
_TURN_END = re.compile(r"(?:<\|(?:im_end|eot_id|end|endoftext)\|>|<end_of_turn>|</s>|<｜end▁of▁sentence｜>)\Z")
_BOS_TOKEN = re.compile(r"<s>|<bos>|<\|begin_of_text\|>|<｜begin▁of▁sentence｜>")


def parse_messages(value: Any) -> Messages | None:
    """Return the chat messages of a cell up to the last user turn, or None if it is not a list of messages.

    Raises:
        DataError: A message is malformed, or none has the role `user`.
    """
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return None
    messages = list(map(parse_message, value))
    # Messages after the last user turn are the reply, which would reveal the answer.
    while messages and messages[-1]["role"] != "user":
        messages.pop()
    if not messages:
        raise DataError("no message has the role 'user', so there is no question.")
    return messages


def parse_message(message: Any) -> dict[str, str]:
    """Return a message in OpenAI's or ShareGPT's format as `role` and `content`, or raise DataError."""
    fields = message if isinstance(message, dict) else {}
    role, content = fields.get("role") or fields.get("from"), fields.get("content", fields.get("value"))
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "".join(part["text"] for part in content)
    if not isinstance(role, str) or not isinstance(content, str):
        raise DataError(f"each message needs text in 'role' and 'content', or 'from' and 'value': {message!r:.80}.")
    return {"role": _ROLE_ALIASES.get(role.lower(), role.lower()), "content": content}


def parse_rendered_chat(text: str, column: str) -> Messages | None:
    """Return the messages from which a chat template rendered `text`, or None if it is ordinary text.

    Raises:
        DataError: The markup is Llama 2's or Mistral's, whose system message has no delimiter in every version.
    """
    if not (text := text.lstrip()).startswith(("<", "[INST]")):
        return None
    bos_token = _BOS_TOKEN.match(text)
    text = text[bos_token.end() :].lstrip() if bos_token else text
    if text.startswith("[INST]") and "[/INST]" in text:
        raise DataError(f"the column {column!r} contains the chat markup [INST]. Store the question without it.")
    preamble, *parts = _TURN_START.split(text)
    # A question about a token can start with it, but has no second marker.
    if (preamble and not bos_token) or not parts or (len(parts) < 4 and not _TURN_END.search(text.rstrip())):
        return None
    turns = [("system", preamble)] * bool(preamble) + list(zip(parts[::2], parts[1::2], strict=True))
    return parse_messages([{"role": role, "content": _TURN_END.sub("", body.strip()).strip()} for role, body in turns])


def strip_instructions(content: str) -> str:
    """Return the question in a user message, without DAPO's instructions."""
    if prefix := _DAPO_PREFIX.match(content):
        question, _, suffix = content[prefix.end() :].rpartition("\n\n")
        if _DAPO_SUFFIX.fullmatch(suffix):
            return question.strip()
    return content.strip()
