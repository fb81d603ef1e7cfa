"""Split a response into reasoning steps."""

import math
import re
from collections.abc import Sequence

import numpy as np

_MARKS = re.compile(r"\\\\|\\\[|\\\]|\$\$|\\begin\{|\\end\{|\n")
_CLOSERS = {"\\[": "\\]", "$$": "$$", "\\begin{": "\\end{"}


def find_step_ends(token_texts: Sequence[str], max_steps: int) -> list[int]:
    """Return, for each step, the number of tokens up to its end.

    A step is a line that is not blank, with display mathematics kept whole. Beyond `max_steps`, adjacent steps merge.
    """
    text, offsets = "".join(token_texts), np.cumsum([len(token_text) for token_text in token_texts])
    ends: list[int] = []
    start = 0
    for end in [*_find_line_ends(text), len(text)]:
        if text[start:end].strip():
            ends.append(int(np.searchsorted(offsets, end)) + 1)
        start = end
    ends = list(dict.fromkeys(ends))
    count = min(len(ends), max_steps)
    return [ends[math.ceil(len(ends) * (index + 1) / count) - 1] for index in range(count)]


def _find_line_ends(text: str) -> list[int]:
    ends: list[int] = []
    display_ends: list[int] = []
    opener, depth = "", 0
    for mark in _MARKS.finditer(text):
        if mark[0] == "\n":
            (display_ends if depth else ends).append(mark.end())
        elif depth and mark[0] == _CLOSERS[opener]:
            depth -= 1
            display_ends = display_ends if depth else []
        elif mark[0] in _CLOSERS and (not depth or mark[0] == opener):
            opener, depth = mark[0], depth + 1
    # An unclosed display is ordinary text.
    return ends + display_ends
