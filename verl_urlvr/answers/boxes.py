"""Find the answers in LaTeX boxes."""

import re
from typing import NamedTuple

from verl_urlvr.answers.placeholders import is_placeholder

_MAX_BRACES = 5000
_MAX_BOXES = 20
_MAX_GAP_LENGTH = 60
_MAX_LISTED_BOX_LENGTH = 300
_FRAME_SEARCH_LENGTH = 1000

# A box that starts with a value and has at most two levels of braces needs no further checks.
_GROUP = r"\{(?:[^{}\\]++|\\.|\{[^{}\\]*+\}){0,50}+\}"
PLAIN_BOX = re.compile(
    rf"\\boxed\{{((?=[-(]*(?:\d|\\d?frac|\\sqrt|[a-z][-+^=]))(?:[^{{}}\\]++|\\.|{_GROUP}){{1,50}}+(?<=\S))\}}"
)
_BOX_OPENING = re.compile(r"\\(?:boxed|fbox|framebox)(?:\s*(\{)| +(?![a-zA-Z]{2})([^\s${}]*[^\s${}.,]))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_MARKUP = re.compile(r"\\text\w*|\\q?quad|\\[ ,;()\[\]]|[\s${}*]")
_NAME = re.compile(r"(?<![\w\\^+/-])(\\?[a-zA-Z]+(?:_\w|_\{\w+\})?) ?=[\s$]*\Z")
_SEPARATOR = re.compile(r"(?:[,;，、&•-]|and|or|und|oder|et|ou|[yoeи]|или|或者?|和|と|\(?[a-z\d]\))+")
_CONJUNCTION = re.compile(
    r"[^.\n]*\b(?:and|or|as well as)\b[^.\n]*"
)  # Within one sentence: "\boxed{1} cm and \boxed{2} cm".
_NEW_CLAUSE = re.compile(
    r"\b(?:so|thus|hence|therefore|then|we|which|giving|gives|total|but|wait|rather|answer|is|are|get)\b", re.IGNORECASE
)


class Span(NamedTuple):
    """An answer, and the offsets of the part of the response that states it.

    `text` is ``response[start:end]``, unless markup inside that part was removed or several boxes were joined.
    """

    text: str
    start: int
    end: int


def trim_span(text: str, start: int, end: int) -> Span | None:
    """Strip surrounding whitespace. Return None if the span contains only markup or a placeholder."""
    substring = text[start:end]
    if is_placeholder(answer := substring.strip()):
        return None
    start = end - len(substring.lstrip())
    return Span(answer, start, start + len(answer))


def find_closing_brace(text: str, start: int, end: int) -> int | None:
    """Return the index of the brace that closes the group whose content begins at `start`, or None before `end`."""
    depth = 1
    for count, brace in enumerate(_BRACE.finditer(text, start, end)):
        if brace[0] == "{":
            depth += 1
        elif brace[0] == "}" and (depth := depth - 1) == 0:
            return brace.start()
        if count > _MAX_BRACES:  # Degenerate repetition: the brace counts suffice to tell whether the group closes.
            return text.rfind("}", start, end) if text.count("}", start, end) > text.count("{", start, end) else None
    return None


def _find_last_box(text: str, start: int, end: int, truncated: bool) -> tuple[Span, int] | None:
    """Return the content of the last box that has an answer, and the index of that box's command."""
    search_end = end
    for _ in range(_MAX_BOXES):
        index = text.rfind("\\boxed", start, search_end)
        if index >= 0 and (plain_box := PLAIN_BOX.match(text, index, end)):
            return Span(plain_box[1], *plain_box.span(1)), index
        if index < 0:
            tail_start = max(start, end - _FRAME_SEARCH_LENGTH)
            if (index := max(text.rfind(name, tail_start, search_end) for name in ("\\fbox", "\\framebox"))) < 0:
                return None
        span, search_end = None, index
        if not (opening := _BOX_OPENING.match(text, index, end)):
            continue
        if opening[2]:
            span = None if truncated and opening.end() == end else trim_span(text, *opening.span(2))
        elif (close_index := find_closing_brace(text, opening.end(), end)) is not None:
            span = trim_span(text, opening.end(), close_index)
        elif not truncated:  # Only if the response was truncated inside the last box does an earlier box count.
            return None
        if span:
            return span, index
    return None


def _is_list_separator(gap: str) -> bool:
    """Return whether `gap`, the text between two boxes, makes them items of one list."""
    if not 0 < len(gap) < _MAX_GAP_LENGTH:
        return not gap
    unnamed_gap = _NAME.sub("", gap)
    if _SEPARATOR.fullmatch(separator := _MARKUP.sub("", unnamed_gap)) or (not separator and unnamed_gap != gap):
        return separator != "-" or "\n" in gap
    return bool(_CONJUNCTION.fullmatch(gap) and not _NEW_CLAUSE.search(gap))


def find_boxed(text: str, start: int, end: int, truncated: bool) -> Span | None:
    """Return the content of the last box, or the joined contents of the last boxes if they form a list."""
    if not (box := _find_last_box(text, start, end, truncated)):
        return None
    boxes, separator = [box], ", "
    while len(boxes) < _MAX_BOXES:
        index = boxes[0][1]
        window_start = max(start, index - _MAX_LISTED_BOX_LENGTH)
        if text.find("\\boxed", window_start, index) < 0:
            break
        previous = _find_last_box(text, window_start, index, False)
        if not previous or not _is_list_separator(gap := text[previous[0].end + 1 : index]):
            break
        separator = " or " if re.search(r"\bor\b", gap) else separator
        boxes.insert(0, previous)
    if len(boxes) == 1 or len({span.text for span, _ in boxes}) == 1:
        return box[0]
    names = [_NAME.search(text, max(start, index - _MAX_GAP_LENGTH), index) for _, index in boxes]
    has_names = len({name[1] for name in names if name}) > 1 and all(names)
    items = (
        f"{name[1]} = {span.text}" if name and has_names else span.text
        for name, (span, _) in zip(names, boxes, strict=True)
    )
    return Span(separator.join(dict.fromkeys(items)), boxes[0][0].start, box[0].end)
