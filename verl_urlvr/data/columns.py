"""Identify columns by their names."""

import functools
import re
from collections.abc import Collection, Sequence

from verl_urlvr.errors import DataError

Tiers = Sequence[Sequence[str]]

# Earlier tiers take precedence. Two columns in one tier are ambiguous.
QUESTION_TIERS = (
    ("question", "problem"),
    ("prompt",),
    ("messages",),
    ("questions", "problems", "prompts", "question_text", "problem_text", "problem_statement", "query"),
    ("instruction",),
    ("input",),
    ("text",),
    ("conversations", "conversation", "inputs", "stem", "goal", "ctx", "sentence"),
)
ANSWER_TIERS = (
    ("reward_model",),
    ("final_answer",),
    ("answer",),
    ("ground_truth", "gold", "gold_answer", "expected_answer", "correct_answer", "reference_answer", "gt", "answers"),
    ("label", "target"),
    ("solution",),
    ("answer_key", "correct_answers", "accepted_answers", "acceptable_answers", "possible_answers", "golden_answers"),
    ("answers_spans", "targets", "best_answer"),
)
# Beside options, these hold labels too. Without options, `correct` is usually a grade.
_SELECTOR_TIERS = (
    ("correct_option", "correct_choice", "correct_letter", "answer_letter", "answer_label", "right_answer", "cop"),
    ("answer_idx", "answer_index", "correct_idx", "correct_index", "correct_answer_num", "gold_index", "label_index"),
    ("correct", "correct_options", "labels", "key", "答案"),
)
OPTION_ANSWER_TIERS = (*ANSWER_TIERS[:5], *_SELECTOR_TIERS, *ANSWER_TIERS[6:], ANSWER_TIERS[5])
OPTION_LABEL_COLUMNS = frozenset({"label", "correct_answer", "answer_key"}.union(*_SELECTOR_TIERS) - {"key"})
QUESTION_COLUMNS = frozenset[str]().union(*QUESTION_TIERS)
KNOWN_COLUMNS = QUESTION_COLUMNS.union({"id", "nums"}, *ANSWER_TIERS)

# Only these reach extra_info by default, since a column of solutions can have any name, in any language.
METADATA_COLUMNS = frozenset(
    {"split", "ability", "source_id", "level", "difficulty", "subject", "topic", "category", "type", "year"}
)
REPHRASING_PATTERN = re.compile(r"(?:^|_)(?:re|para)phras")
MEDIA_COLUMNS = frozenset({"image", "images", "video", "videos", "audio", "audios"})

_LABEL_PATTERN = re.compile(
    r"(?:^|_)(?:answer|ans|solution|label|target|truth|gold|gt|correct|expected|reference|result|reward|response"
    r"|completion|generation|output|rationale|reasoning|explanation|cot|proof|chosen|rejected|message|conversation)"
    r"s?\d*(?:_|$)"
)


@functools.lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Convert `name` to snake case: `Final Answer`, `finalAnswer` and `FINAL-ANSWER` become `final_answer`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


@functools.lru_cache(maxsize=4096)
def is_label_column(name: str) -> bool:
    """Return whether a column named `name` may contain a label or a worked solution."""
    return _LABEL_PATTERN.search(normalize_name(name)) is not None


def find_column(columns: Collection[str], tiers: Tiers, flag: str) -> str | None:
    """Return the column that matches the earliest of `tiers`, or None.

    Raises:
        DataError: Two columns match that tier. The message suggests `flag`.
    """
    for tier in tiers:
        matches = [column for column in columns if normalize_name(column) in tier]
        if len(matches) > 1:
            raise DataError(f"the columns {matches[0]!r} and {matches[1]!r} are ambiguous. Choose one with {flag}.")
        if matches:
            return matches[0]
    return None


def find_column_by_name(columns: Collection[str], name: str) -> str | None:
    """Return the column `name`, or else the first with the same normalized name, or None."""
    if name in columns:
        return name
    return next((column for column in columns if normalize_name(column) == normalize_name(name)), None)
