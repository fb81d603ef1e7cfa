"""Split plain text into questions."""

import itertools
import re

from verl_urlvr.errors import DataError

_SEPARATOR_LINE = re.compile(r"\s*(?:[-=*_]{3,}\s*)?")
_NUMBERED_LINE = re.compile(r"(?:#+ |\*\*)?(?:(?:problem|question|exercise|q) ?(\d+)\b|(\d+)[.)]\s)", re.IGNORECASE)
_OPTION_LINE = re.compile(r"\s*\(?[A-Ja-j][.):]\s")
_ANSWER_LINE = re.compile(
    r"[\s*]*(?:(?:final |correct )?answer|ans|solution|答案)[\s*]*[:：][\s*]*[^\s*]", re.IGNORECASE
)
# A last cell after a tab, after the end of a sentence, or after a delimiter that prose would follow with a space.
_LAST_CELL = re.compile(
    r"""\S\t|[?？]"?\s?[,;|][^?]{0,200}$|(?:[^.]\.|")[,;|]\S|;[^\s;]{1,40}$|^[^,]*,[-\w./]{0,40}\w$|^[^|]*\|[^|?)]{1,40}$"""
    r"|\S\s+(?i:answer):\s*\S"
)
_TASK = re.compile(
    r"[?？求]|计算|证明|\b(?:what|which|how|find|compute|calculate|solve|evaluate|determine|prove|show|simplify|express"
    r"|factor|expand|convert|write|give|name|list|explain|add|subtract|multiply|divide|round|integrate|differentiate)\b",
    re.IGNORECASE,
)


def split_questions(lines: list[str]) -> list[str]:
    """Return the questions in `lines`: numbered items, paragraphs, or else one per line.

    Raises:
        DataError: The text seems to contain answers, or its paragraphs may be either questions or lists of them.
    """
    lines = ["" if _SEPARATOR_LINE.fullmatch(line) else line.rstrip() for line in lines]
    text_lines = list(filter(None, lines))
    if not text_lines:
        return []
    _check_no_answers(text_lines)
    first_number = _NUMBERED_LINE.match(text_lines[0])
    if first_number:
        # Under `Problem 1`, a line that starts with `1.` is an item of a list within the problem.
        matches = enumerate(map(_NUMBERED_LINE.match, lines))
        starts = [index for index, match in matches if match and match.lastindex == first_number.lastindex]
        if len(starts) > 1:
            return ["\n".join(lines[start:end]).strip() for start, end in itertools.pairwise([*starts, len(lines)])]
    paragraphs = _split_paragraphs(lines, has_options=not _OPTION_LINE.match(text_lines[0]))
    multi_line = [paragraph for paragraph in paragraphs if len(paragraph) > 1]
    task_counts = [sum(bool(_TASK.search(line)) for line in paragraph) for paragraph in multi_line]
    # The lines of a list each set a task. Those of one problem are mostly premises.
    task_share = sum(task_counts) / sum(map(len, multi_line)) if multi_line else 1
    if len(paragraphs) > 1:
        if 0 < task_share <= 2 / 3 and max(task_counts) <= 2:
            return ["\n".join(paragraph).strip() for paragraph in paragraphs]
        is_ambiguous = task_share < 0.8
    else:
        premise_count = sum(line.endswith((".", "。")) and not _TASK.search(line) for line in paragraphs[0])
        is_ambiguous = task_share > 0 and 3 * premise_count >= len(paragraphs[0])
    if is_ambiguous:
        raise DataError(
            f"the lines from {multi_line[0][0]!r:.60} on may be separate questions or parts of one. "
            "Number the questions (1., 2.), put a blank line after each, or use JSONL."
        )
    return [line.strip() for paragraph in paragraphs for line in paragraph]


def _split_paragraphs(lines: list[str], *, has_options: bool) -> list[list[str]]:
    """Split at blank lines. An option, or the rest of an unfinished sentence, joins the previous line."""
    paragraphs: list[list[list[str]]] = []
    previous, is_after_blank = "", True
    for line in lines:
        if line:
            is_wrapped = len(previous) > 40 and previous[-1].isalnum() and line[0].islower() and not _TASK.match(line)
            is_continued = is_wrapped or previous.endswith(",") or (previous.endswith(":") and not line.endswith(":"))
            if previous and ((has_options and _OPTION_LINE.match(line)) or (is_continued and not is_after_blank)):
                paragraphs[-1][-1].append(line)
            elif is_after_blank:
                paragraphs.append([[line]])
            else:
                paragraphs[-1].append([line])
            previous = line
        is_after_blank = not line
    return [list(map("\n".join, paragraph)) for paragraph in paragraphs]


def _check_no_answers(lines: list[str]) -> None:
    head = lines[:50]
    if 2 * sum(bool(_LAST_CELL.search(line[-1000:])) for line in head) > len(head):
        raise DataError(
            "most lines seem to end in an answer, as in a table with no header. Add a first line that names the "
            "columns, such as question,answer. If the lines are whole questions, use JSONL."
        )
    is_dialogue = any(line.startswith("Q:") for line in head) and not any(line.startswith("B:") for line in head)
    for line in lines:
        if _ANSWER_LINE.match(line) or (is_dialogue and line.startswith("A: ")):
            raise DataError(
                f"the line {line!r:.60} is an answer, which must not be part of a prompt. "
                "Use CSV or JSONL with the columns question and answer."
            )
