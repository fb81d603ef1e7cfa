"""The table of `urlvr answer`: the user's rows, each with the result of its question's vote."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from verl_urlvr.analysis.evaluated import GradedProblemWithTexts

_VOTE_COLUMNS = ("answer", "vote_share", "runner_up", "runner_up_share", "votes", "response")
_COMPARISON_COLUMNS = ("answer_before", "vote_share_before", "changed")
_RENAMING_PREFIX = "model_"


@dataclass(frozen=True, kw_only=True)
class Vote:
    """Store one question's vote. A share is of all `votes`, including the responses that have no answer.

    Attributes:
        key: The key of `answer`.
        response: The first response with that answer, or the first response if none has an answer.
        is_correct: Whether `answer` is correct, or None without a label.
    """

    key: str | None
    answer: str | None
    vote_share: float
    runner_up: str | None
    runner_up_share: float | None
    votes: int
    response: str
    is_correct: bool | None


def count_votes(problem: GradedProblemWithTexts) -> Vote:
    """Return the vote of `problem`. As in training, the answer that was sampled first wins a tie."""
    total = len(problem.keys)
    (key, count), (second_key, second_count), *_ = [*problem.votes.most_common(2), (None, 0), (None, 0)]

    def get_usual_spelling(answer_key: str | None) -> str | None:
        spellings = Counter(compress(problem.answers, (each == answer_key for each in problem.keys)))
        return None if answer_key is None else spellings.most_common(1)[0][0]

    return Vote(
        key=key,
        answer=get_usual_spelling(key),
        vote_share=round(count / total, 4),
        runner_up=get_usual_spelling(second_key),
        runner_up_share=round(second_count / total, 4) if second_count else None,
        votes=total,
        response=problem.responses[problem.keys.index(key)],
        is_correct=problem.majority_correct if problem.labelled else None,
    )


def choose_column_names(user_columns: Iterable[str], *, has_comparison: bool) -> dict[str, str]:
    """Map each added column to a name that differs, also in letter case, from every one of `user_columns`.

    Examples:
        >>> choose_column_names(["id", "Answer"], has_comparison=False)["answer"]
        'model_answer'
    """
    used_names = {str(column).strip().casefold() for column in user_columns}
    names = {}
    for column in (*_VOTE_COLUMNS[:-1], *_COMPARISON_COLUMNS * has_comparison, _VOTE_COLUMNS[-1]):
        names[column] = column
        while names[column] in used_names:
            names[column] = _RENAMING_PREFIX + names[column]
    return names


def build_rows(
    records: Sequence[Mapping[str, Any]],
    votes: Sequence[Vote | None],
    earlier_votes: Sequence[Vote | None] | None,
    column_names: Mapping[str, str],
) -> list[dict[str, Any]]:
    """Return each record with its vote and, after training, its earlier vote. A record without one gets empty cells."""
    # A column that only later records have still precedes the added ones.
    empty_record = dict.fromkeys(column for record in records for column in record)
    rows = []
    for index, (record, vote) in enumerate(zip(records, votes, strict=True)):
        values = {column: getattr(vote, column) for column in _VOTE_COLUMNS} if vote else {}
        if vote and earlier_votes and (earlier := earlier_votes[index]):
            comparison = (earlier.answer, earlier.vote_share, earlier.key != vote.key)
            values.update(zip(_COMPARISON_COLUMNS, comparison, strict=True))
        rows.append({**empty_record, **record, **{name: values.get(column) for column, name in column_names.items()}})
    return rows
