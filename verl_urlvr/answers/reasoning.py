"""Find the parts of a response that lie outside reasoning blocks."""

import re
from collections.abc import Iterable, Iterator

_TAG_NAMES = ("think", "Think", "THINK", "thinking", "thought", "reasoning", "scratchpad", "seed:think")
_CLOSING_BY_OPENING = {
    **{f"<{name}>": f"</{name}>" for name in _TAG_NAMES},
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|channel>": "<channel|>",
}
_OPENING_TAGS, _CLOSING_TAGS = tuple(_CLOSING_BY_OPENING), tuple(_CLOSING_BY_OPENING.values())
_TAGS = _OPENING_TAGS + _CLOSING_TAGS
_OPENING_PATTERN, _CLOSING_PATTERN = ("|".join(map(re.escape, tags)) for tags in (_OPENING_TAGS, _CLOSING_TAGS))
_OPENING_TAG = re.compile(_OPENING_PATTERN)
_LAST_TAG = re.compile(rf".*(?:{_OPENING_PATTERN}|{_CLOSING_PATTERN})", re.DOTALL)
_LAST_CLOSING_TAG = re.compile(rf".*(?:{_CLOSING_PATTERN})", re.DOTALL)
# Markers that are not tags enclose one block, at the start. "analysis" and "assistantfinal" are what remains of
# gpt-oss's channels without their special tokens.
_LEADING_BLOCK = re.compile(
    r"\s*(?:\[THINK\]|◁think▷|(?:assistant)?analysis(?=[A-Z\d\\$])"
    r"|Here (?:is my thought process|are my reasoning steps):)"
)
_LEADING_BLOCK_ENDS = ("[/THINK]", "◁/think▷", "assistantfinal", "Here is my response:", "[BEGIN FINAL RESPONSE]")
_BRACKET_MARKERS = ("[THINK]", "[/THINK]", "◁think▷", "◁/think▷", "[BEGIN FINAL RESPONSE]")
# The parts of each marker that a tokenizer may have as one token.
MARKER_TOKENS = frozenset((*_BRACKET_MARKERS, *re.findall(r"<[^<>]+>", "".join(_TAGS))))
_OPENING_AT_END = re.compile(rf"({_OPENING_PATTERN}|\[THINK\]|◁think▷)\s*\Z")
_MAX_REVERSE_SEARCHES = 100
_PROMPT_END_LENGTH = 100
_TAIL_LENGTH = 300  # Only a short reply could let an answer in the reasoning before it take precedence.


def _find_last_tag_end(text: str, end: int) -> int:
    """Return the end offset of the last tag before `end`, or 0. If ">" is rare, `rfind` is much faster than a regex."""
    search_count = 0
    while (end := text.rfind(">", 0, end)) > 0:
        if text[end - 1] != " " and text.endswith(_TAGS, 0, end + 1):
            return end + 1
        if (search_count := search_count + 1) == _MAX_REVERSE_SEARCHES:
            return match.end() if (match := _LAST_TAG.match(text, 0, end)) else 0
    return 0


def _find_span_before(text: str, end: int) -> tuple[int, int] | None:
    """Return the offsets of the last span before `end` that lies outside reasoning tags, or None."""
    tag_end = _find_last_tag_end(text, end)
    if not tag_end or text.endswith(_CLOSING_TAGS, 0, tag_end):
        return (tag_end, end) if end else None
    # The block is unclosed. It starts at the first opening tag after the last closing tag.
    start = closing.end() if (closing := _LAST_CLOSING_TAG.match(text, 0, tag_end)) else 0
    opening = _OPENING_TAG.search(text, start, tag_end)
    return (start, opening.start()) if opening and opening.start() else None


def find_reply(text: str) -> tuple[int, int] | None:
    """Return the (start, end) offsets of the last span outside reasoning blocks, or None.

    A block may have been opened by the prompt, and may be unclosed.
    """
    if _LEADING_BLOCK.match(text) or "[/THINK]" in text[-_TAIL_LENGTH:]:
        ends = [index + len(marker) for marker in _LEADING_BLOCK_ENDS if (index := text.rfind(marker)) >= 0]
        return (max(ends), len(text)) if ends else None
    return _find_span_before(text, len(text))


def strip_reasoning(text: str) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) offsets of each span outside reasoning blocks, last first."""
    span = find_reply(text)
    while span:
        yield span
        if not text.endswith(_CLOSING_TAGS, 0, span[0]):
            return
        tag_end = _find_last_tag_end(text, span[0] - 1)
        span = _find_span_before(text, tag_end) if text.endswith(_OPENING_TAGS, 0, tag_end) else None


def find_prompt_opening(prompt: str) -> str:
    """Return the marker with which the chat template opens a reasoning block at the end of `prompt`, or ""."""
    match = _OPENING_AT_END.search(prompt[-_PROMPT_END_LENGTH:])
    return match[1] if match else ""


def infer_prompt_opening(responses: Iterable[str]) -> str:
    """Return the marker of a reasoning block that one of `responses` closes without opening it, or ""."""
    for response in responses:
        for opening, closing in (("<think>", "</think>"), ("<seed:think>", "</seed:think>"), ("[THINK]", "[/THINK]")):
            if closing in response and opening not in response:
                return opening
    return ""
