"""The `Problem` record, its id and the overlap between datasets."""

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from verl_urlvr.errors import DataError

Messages = list[dict[str, str]]
Record = dict[str, Any]


class RowError(DataError):
    """An error in row `row_number` that is found only after all rows are read."""

    def __init__(self, message: str, row_number: int = 0) -> None:
        super().__init__(message)
        self.row_number = row_number


@dataclass(frozen=True, slots=True)
class Problem:
    """Represent one problem.

    Attributes:
        question: The question without any instruction.
        messages: The prompt.
        extra: Further fields for verl's `extra_info`. They never contain a label.
    """

    id: str
    question: str
    messages: Messages
    label: str | None = None
    source: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


def problem_id(question: str) -> str:
    """Return a hash of `question`, which is independent of the file, the row order and the prompt template."""
    return hashlib.sha256(" ".join(question.split()).encode()).hexdigest()[:16]


def find_overlap(problems: Iterable[Problem], candidates: Iterable[Problem]) -> list[Problem]:
    """Return the `candidates` whose question is also in `problems`, ignoring whitespace, case and dollar signs."""
    seen = {_normalize_question(problem.question) for problem in problems}
    return [problem for problem in candidates if _normalize_question(problem.question) in seen]


def _normalize_question(question: str) -> str:
    return "".join(unicodedata.normalize("NFC", question).casefold().replace("$", "").split())
