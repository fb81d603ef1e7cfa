"""Compare an answer with a label. Unlike keys, grading accepts non-transitive matches."""

import itertools
import re
from collections.abc import Iterable
from functools import lru_cache

from verl_urlvr.answers import dates, phrases, text_answers, units
from verl_urlvr.answers.canonical_keys import CACHE_SIZE, MAX_LENGTH, compute_value_keys, parse_answers
from verl_urlvr.answers.choices import parse_options, parse_selection, split_choice
from verl_urlvr.answers.extraction import TAIL_LENGTH, AnswerType, extract
from verl_urlvr.answers.labels import parse_alternatives
from verl_urlvr.answers.normalization import normalize_answer, strip_markup
from verl_urlvr.answers.reasoning import find_reply
from verl_urlvr.answers.sentence_extraction import SENTENCE_END, extract_last_statement
from verl_urlvr.answers.statements import has_value
from verl_urlvr.answers.variants import generate_variants
from verl_urlvr.answers.vote_keys import equivalent, select_options

_BOOLEAN_WORDS = {"true": "yes", "false": "no"}
# A name followed by a synonym in parentheses. A Roman numeral or a number would be part of the name.
_LABEL_WITH_SYNONYM = re.compile(r"([^\W\d_]{3}[^\d()]*) \((?![IVX]+\))[^\W\d_]{2}[^()]*\)")
_PLAIN_INTEGER = re.compile(r"-?\d+(?:\.0*)?")
_TIME_OF_DAY = re.compile(r"\d:[0-5]\d\b")
_AXIS = re.compile(r"([xyz]) ?=[^=]*")
_PARAMETERS = re.compile(r"for (?:some|any)|where|constant|arbitrary|mod\b|\b[kmnt] ?\\in ?(?:\\mathbb)?\W?[NZ]")


def grade(answer: str | None, label: str, *, answer_type: AnswerType = "auto", question: str = "") -> bool:
    r"""Return whether `answer` is correct for `label`. A missing or empty answer is incorrect.

    The label {"any_of": [...]} accepts each of its elements. `answer_type` and `question` are as for `keys`.

    >>> grade("0.667", r"\frac{2}{3}"), grade("0.7", r"\frac{2}{3}"), grade(None, "1")
    (True, False, False)
    """
    if answer is None or not answer.strip():
        return False
    return any(_grade_alternative(answer, text, answer_type, question) for text in parse_alternatives(label))


def grades(
    answers: Iterable[str | None], label: str, *, answer_type: AnswerType = "auto", question: str = ""
) -> list[bool]:
    """Grade each answer of a group. As in `keys`, they share one budget, so the time is bounded for any input."""
    answers = list(answers)
    labels = parse_alternatives(label)
    all_keys = compute_value_keys([*labels, *(answer or "" for answer in answers)])
    label_keys, answer_keys = {key.text for key in all_keys[: len(labels)]}, all_keys[len(labels) :]
    return [
        key.text in label_keys
        if key.fallback and len(answer or "") <= MAX_LENGTH and answer_type in ("auto", "math")
        else grade(answer, label, answer_type=answer_type, question=question)
        for answer, key in zip(answers, answer_keys, strict=True)
    ]


def _grade_alternative(answer: str, label: str, answer_type: AnswerType, question: str) -> bool:
    if answer_type == "text" and equivalent(answer, _BOOLEAN_WORDS.get(label.lower(), label), answer_type="text"):
        return True
    if answer_type in ("text", "exact") or text_answers.is_code(label):
        return equivalent(answer, label, answer_type=answer_type)
    if question or answer_type == "choice":
        answer_letters, label_letters = (select_options(text, question, answer_type) for text in (answer, label))
        if answer_letters and label_letters:
            return answer_letters == label_letters
        if answer_letters and answer_type == "auto":  # The label is an option's value, in another notation.
            answer = parse_options(question).get(answer_letters, answer)
    return (_grade_answer if len(answer) + len(label) <= MAX_LENGTH else _grade_answer.__wrapped__)(answer, label)


@lru_cache(maxsize=CACHE_SIZE)
def _grade_answer(answer: str, label: str) -> bool:
    answer_key, label_key = compute_value_keys([answer, label])
    has_same_key = answer_key.text == label_key.text
    integers = [_PLAIN_INTEGER.fullmatch(text) for text in (answer, label)]
    if all(integers) or answer == label or (has_same_key and any(integers)):
        return has_same_key
    answer_text, label_text = _simplify_short_text(answer), _simplify_short_text(label)
    if (answer_letters := parse_selection(answer_text)) and (label_letters := parse_selection(label_text)):
        return answer_letters == label_letters  # The same value under another letter is incorrect.
    if (answer_dates := dates.parse_dates(answer_text)) and (label_dates := dates.parse_dates(label_text)):
        # Two ambiguous dates have the same convention.
        return has_same_key or (len(answer_dates) != len(label_dates) and bool({*answer_dates} & {*label_dates}))
    is_enumeration = " and " in label_text and not phrases.has_verb(label_text)  # Its order is insignificant.
    label_words = sorted(text_answers.split_words(label_text)) if is_enumeration else []
    if label_words and label_words == sorted(text_answers.split_words(answer_text)):
        return True
    is_same_formula = has_same_key and answer_key.text.startswith("f:")  # In 2 m g, the letters are not units.
    if not is_same_formula and (converted := units.convert_to_label_unit(answer_text, label_text)):
        is_comparable = converted != units.INCOMPARABLE
        return is_comparable and _has_matching_pair([converted[0]], [converted[1]], answer_text, label_text)
    if phrases.has_contradiction(answer_text, label_text):
        return False
    if has_same_key:  # x = 2 and y = 2 are different lines.
        axes = [match[1] for text in (answer_text, label_text) if (match := _AXIS.fullmatch(text))]
        return len(set(axes)) < 2
    answers, labels = _unwrap_answer(answer), _unwrap_answer(label)
    if phrases.is_matching_phrase(answer_text, label_text):
        return True
    inner_answer, inner_label = _simplify_short_text(answers[-1]), _simplify_short_text(labels[-1])
    answers += split_choice(answers[-1])
    answers += generate_variants(answer_text, label_text) + generate_variants(inner_answer, inner_label)
    labels += split_choice(labels[-1])
    labels += [synonym[1]] if (synonym := _LABEL_WITH_SYNONYM.fullmatch(label_text)) else []
    labels += generate_variants(label_text, answer_text) + generate_variants(inner_label, inner_answer)
    return _has_matching_pair(answers, labels, answer_text, label_text)


def _simplify_short_text(text: str) -> str:
    """Return `text` without markup, or "" if it is too long to be an answer, as a worked solution is."""
    return strip_markup(units.expand_currency_symbols(text)) if len(text) <= phrases.MAX_LENGTH else ""


def _unwrap_answer(text: str) -> list[str]:
    """Return `text`, followed by up to two answers that are nested in its prose."""
    candidates = [text]
    for _ in range(2):  # "Final answer: the volume is 120."
        text = candidates[-1]
        is_prose = len(text) > MAX_LENGTH or "\\boxed" in text or "«" in normalize_answer(text)
        if is_prose and (inner := _extract_from_prose(text)):
            candidates.append(inner)
    return candidates


def _extract_from_prose(text: str) -> str | None:
    """Return the single answer that the prose `text` states, or None."""
    start, end = find_reply(text) or (0, 0)
    # Any amount of text may follow a declared final answer.
    if (index := text.rfind("inal answer is", start, end)) > text.rfind("\\boxed", start, end):
        declared = SENTENCE_END.split(text[index : index + TAIL_LENGTH])[0]
        if (answer := extract("F" + declared)) and has_value(answer):
            return answer
    # A truncated response is never its own answer, and the line break keeps its last line complete.
    return extract(text + "\n", truncated=True) or extract_last_statement(text[max(start, end - TAIL_LENGTH) : end])


def _has_matching_pair(answers: list[str], labels: list[str], answer: str, label: str) -> bool:
    from verl_urlvr.answers.lenient_comparison import is_lenient_match

    parsed = parse_answers(answers + labels)
    has_times = bool(_TIME_OF_DAY.search(answer) and _TIME_OF_DAY.search(label))
    has_parameters = bool(_PARAMETERS.search(f"{answer} {label}"))
    pairs = itertools.product(dict.fromkeys(answers), dict.fromkeys(labels))
    return any(is_lenient_match(parsed[a], parsed[b], has_times, has_parameters) for a, b in pairs)
