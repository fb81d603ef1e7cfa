"""Assign a role to each column of a row."""

from dataclasses import dataclass

from verl_urlvr.checkers import registry
from verl_urlvr.data.choices import find_distractor_columns, find_option_columns
from verl_urlvr.data.columns import (
    ANSWER_TIERS,
    OPTION_ANSWER_TIERS,
    QUESTION_TIERS,
    Tiers,
    find_column,
    find_column_by_name,
    normalize_name,
)
from verl_urlvr.data.options import NO_COLUMN, DataOptions
from verl_urlvr.data.passages import find_ambiguous_columns, find_context_columns
from verl_urlvr.errors import DataError

Columns = tuple[str, ...]
_CORRECT_OPTION_TIERS = (
    ("correct_answer", "correct_option", "correct_choice", "right_answer", "best_answer"),
    ("answer",),
    ("correct",),
)


@dataclass(frozen=True)
class Layout:
    """Map each role in a row to its column names.

    Attributes:
        answers: The columns that may hold the label, in order of precedence.
        option_answers: The same, for a row that has options.
        correct_option: The column of the correct option, if `options` are only the incorrect ones.
        ambiguous: The columns that may or may not be part of the problem.
        template: The default prompt template, if the checker needs a particular answer format.
        text_columns: The columns from which the prompt and the label are read.
    """

    question: str | None
    chat: str | None
    answers: Columns
    option_answers: Columns
    options: Columns
    correct_option: str | None
    context: Columns
    ambiguous: Columns
    countdown: tuple[str, str] | None
    checker_inputs: Columns
    template: str | None
    source: str | None
    remaining: Columns
    text_columns: Columns


def find_layout(columns: Columns, options: DataOptions) -> Layout:
    """Return the roles of `columns`.

    Raises:
        DataError: The question column is missing, or a column is ambiguous.
    """
    question = _select_column(columns, options.question_column, QUESTION_TIERS, "--question-column", options)
    nums, target = find_column_by_name(columns, "nums"), find_column_by_name(columns, "target")
    checker = registry.find_checker_by_columns({*columns, *map(normalize_name, columns)})
    # A user's checker may read nums and target for a task of its own, which has its own question.
    countdown = (nums, target) if nums and target and checker and (checker.is_built_in or not question) else None
    checker_columns = set(checker.columns if checker else ())
    checker_inputs = tuple(c for c in columns if c != question and {c, normalize_name(c)} & checker_columns)
    checker_inputs += countdown or ()
    if question is None and (countdown is None or options.question_column):
        expected = f"the column {options.question_column!r}" if options.question_column else "a question"
        raise DataError(
            f"{expected} is not among the columns {list(columns)!r:.300}. "
            "Name the column with --question-column; a table needs a header row."
        )
    chat = None if options.question_column else find_column_by_name(columns, "prompt")
    answer_name = options.answer_column
    named_answer = find_column_by_name(columns, answer_name) if answer_name not in (None, NO_COLUMN) else None
    if question and question == named_answer:
        raise DataError(f"{question!r} is both the question and the label. Set --question-column to another.")

    unassigned = tuple(c for c in columns if c not in (question, chat, *checker_inputs))
    option_columns, correct_option = _find_options(unassigned, named_answer, options)
    context = _find_named_columns(columns, options.context_columns, options)
    ambiguous: Columns = ()
    if context is None:
        kept_names = set(map(normalize_name, options.keep_columns))
        candidates = [c for c in unassigned if c != named_answer and normalize_name(c) not in kept_names]
        context = find_context_columns(candidates, question)
        ambiguous = find_ambiguous_columns([c for c in candidates if c not in context])

    answers: Columns = ()
    option_answers: Columns = ()
    # The tasks of built-in checkers have many correct answers, most of which a label would grade as incorrect.
    if answer_name != NO_COLUMN and (answer_name or not (checker and checker.is_built_in)):
        excluded = (question, *option_columns, *(() if answer_name else checker_inputs))
        answer_candidates = tuple(c for c in columns if c not in excluded)
        if named_answer or correct_option:
            answers = option_answers = (str(named_answer or correct_option),)
        elif not answer_name or options.held_out:
            answers = _list_columns(answer_candidates, ANSWER_TIERS)
            option_answers = _list_columns(answer_candidates, OPTION_ANSWER_TIERS) if option_columns else ()
            if not option_columns:
                find_column(answer_candidates, ANSWER_TIERS, "--answer-column")
    if label_columns := [column for column in answers[:1] if column in context]:
        raise DataError(f"{label_columns[0]!r} is both a passage and the label. Set --context-column to another.")
    source = find_column_by_name(columns, "data_source") or find_column_by_name(columns, "source")
    remaining = tuple(c for c in unassigned if c not in (source, *answers[:1]))
    text_columns = dict.fromkeys((question, chat, correct_option, *option_columns, *context, *answers[:1]))
    return Layout(
        question=question,
        chat=chat,
        answers=answers,
        option_answers=option_answers,
        options=option_columns,
        correct_option=correct_option,
        context=context,
        ambiguous=ambiguous,
        countdown=countdown,
        checker_inputs=checker_inputs,
        template="countdown" if countdown else "tagged" if checker and checker.is_verbatim else None,
        source=source,
        remaining=remaining,
        text_columns=tuple(filter(None, text_columns)),
    )


def _select_column(columns: Columns, name: str | None, tiers: Tiers, flag: str, options: DataOptions) -> str | None:
    column = find_column_by_name(columns, name) if name else None
    if column or (name and not options.held_out):
        return column
    return find_column(columns, tiers, flag)


def _list_columns(columns: Columns, tiers: Tiers) -> Columns:
    return tuple(column for tier in tiers for column in columns if normalize_name(column) in tier)


def _find_named_columns(columns: Columns, names: Columns, options: DataOptions) -> Columns | None:
    """Return the columns that a repeatable flag names, or None if the default names apply."""
    if NO_COLUMN in names:
        return ()
    found = tuple(filter(None, (find_column_by_name(columns, name) for name in names)))
    return found if found or (names and not options.held_out) else None


def _find_options(columns: Columns, named_answer: str | None, options: DataOptions) -> tuple[Columns, str | None]:
    """Return the columns of options, and that of the correct option if they hold only incorrect ones."""
    named = _find_named_columns(columns, options.options_columns, options)
    if named is not None:
        return named, None
    candidates = tuple(column for column in columns if column != named_answer)
    if found := find_option_columns(candidates):
        return found, None
    distractors = find_distractor_columns(candidates)
    if distractors and (
        correct_option := named_answer or find_column(columns, _CORRECT_OPTION_TIERS, "--answer-column")
    ):
        return distractors, correct_option
    return (), None
