"""Map answers to the keys of their values. These ignore units, which `vote_keys` adds."""

import hashlib
import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from verl_urlvr.answers import dates, text_answers, worker
from verl_urlvr.answers.normalization import normalize_answer, normalize_for_key, strip_markup
from verl_urlvr.answers.tree import Node, ParseError

if TYPE_CHECKING:
    from verl_urlvr.answers.values import Value

MAX_LENGTH = 1000
MAX_WORKER_LENGTH = 300
MAX_KEY_LENGTH = 200
CACHE_SIZE = 8192
# The worker's budgets count Python calls and not time, so that keys do not depend on the machine or its load.
MAX_ANSWER_CALLS = 450_000
MAX_GROUP_CALLS = 400_000  # No worker request starts after a group has used this many.
_REQUEST_CALLS = 10_000  # The cost of the fork and the round trip.
_WORKER_SECONDS = 5.0  # Ends arithmetic on huge integers, which makes no calls. Far above the time of the budget.

_INTEGER = re.compile(r"\s*(-?)([0-9]+)(?:\.0*)?\s*")
_MAY_BE_TEXT = re.compile(r"[12]\d{3}|^\D*(?<![\\a-zA-Z])[^\W\d_]{2}\D*$|[A-Z].*[A-Z]")  # A year, words or elements.
_RATIONAL = re.compile(
    r"(-?)(?:(?:([0-9]{1,20}) ?)?\\[dt]?frac\{([0-9]{1,20})\}\{([1-9][0-9]{0,20})\}"
    r"|[0-9]{1,20}(?:/[1-9]|\.[0-9])[0-9]{0,20})"
)
# Syntax that only math-verify parses. Other text that the grammar rejects is not sent to the worker.
_WORKER_SYNTAX = re.compile(r"\\(?:sum|prod|int|lim|det|b?mod|partial|begin\{vmatrix|matrix)(?![a-zA-Z])|\\frac\{d\}")
_EXPENSIVE_SYNTAX = re.compile(r"\^\{?\d+\^|\d{5}|\d{3} ?!|! ?\)?!|\^\{?\d{3}")


class Key(NamedTuple):
    """The canonical form of an answer.

    Attributes:
        text: Equal for equivalent answers, in every process.
        fallback: The answer exceeded a resource limit, so `text` derives from its text and not from its value.
    """

    text: str
    fallback: bool


class ParsedAnswer(NamedTuple):
    """An answer's key, with its syntax tree and canonical value if it could be evaluated."""

    key: Key
    tree: Node | None = None
    value: "Value | None" = None


def make_key(text: str, fallback: bool = False) -> Key:
    """Return the key with `text`, or with its hash if it is long."""
    if len(text) > MAX_KEY_LENGTH:
        text = "#" + hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return Key(text, fallback)


def _make_text_answer(text: str, fallback: bool) -> ParsedAnswer:
    return ParsedAnswer(make_key("text:" + normalize_for_key(text), fallback))


def _parse_rational_key(answer: str) -> Key | None:
    """Return the key of a plain integer, decimal, fraction or mixed number. Most answers need no grammar."""
    if match := _INTEGER.fullmatch(answer):
        digits = match[2].lstrip("0")
        return make_key(match[1] + digits if digits else "0")
    if not (match := _RATIONAL.fullmatch(answer)):
        return None
    if not match[3]:
        return Key(str(Fraction(answer)), False)
    whole, numerator, denominator = int(match[2] or 0), int(match[3]), int(match[4])
    if match[2] and numerator >= denominator:  # A product, not a mixed number.
        return None
    return Key(str(Fraction((whole * denominator + numerator) * (-1 if match[1] else 1), denominator)), False)


def _evaluate_answer(tree: Node) -> ParsedAnswer:
    from verl_urlvr.answers import evaluation

    value = evaluation.evaluate_tree(tree)
    return ParsedAnswer(make_key(value.text), tree, value)


@lru_cache(maxsize=CACHE_SIZE)
def _parse_in_process(answer: str) -> ParsedAnswer | str:
    """Parse `answer` with the grammar, or return its normalized text if it needs math-verify."""
    from verl_urlvr.answers import grammar

    if _MAY_BE_TEXT.search(answer):
        plain_text = strip_markup(answer)
        if iso_dates := dates.parse_dates(plain_text):
            return ParsedAnswer(make_key("date:" + iso_dates[0]))
        if formula := text_answers.normalize_chemical_formula(plain_text):
            return ParsedAnswer(make_key("text:" + formula))
        if word_list := text_answers.split_words(plain_text):
            return ParsedAnswer(make_key("text:" + "".join(word_list)))
    text = normalize_answer(answer)
    try:
        if r"\frac{d}{d" in text:  # The grammar would cancel the d.
            raise ParseError
        return _evaluate_answer(grammar.parse_latex(text))
    except ParseError:
        if "«" in text or r"\dots" in text or not _WORKER_SYNTAX.search(text):
            return _make_text_answer(text, False)
        is_expensive = len(text) > MAX_WORKER_LENGTH or _EXPENSIVE_SYNTAX.search(text)
        return _make_text_answer(text, True) if is_expensive else text
    except Exception:  # A limit or a bug. Both count as fallbacks, because no answer may abort a run.
        return _make_text_answer(text, True)


_worker_cache: dict[str, tuple[ParsedAnswer, int]] = {}


def _parse_in_worker(text: str) -> tuple[ParsedAnswer, int]:
    """Return the parsed answer and the cost of parsing it, in calls. A cache hit returns the original cost."""
    if cached := _worker_cache.get(text):
        return cached
    parse_within_budget = worker.LazyFunction("verl_urlvr.answers._math_verify:parse_within_budget")
    call_count = MAX_GROUP_CALLS
    try:
        tree, call_count = worker.call(parse_within_budget, text, MAX_ANSWER_CALLS, seconds=_WORKER_SECONDS)
        parsed = _evaluate_answer(tree) if tree else _make_text_answer(text, call_count > MAX_ANSWER_CALLS)
    except Exception as error:
        parsed = _make_text_answer(text, not isinstance(error, ParseError))
    if len(_worker_cache) >= CACHE_SIZE:
        _worker_cache.clear()
    result = _worker_cache[text] = parsed, call_count + _REQUEST_CALLS
    return result


def parse_answers(answers: Iterable[str]) -> dict[str, ParsedAnswer]:
    """Parse each distinct answer. The answers share a worker budget of `MAX_GROUP_CALLS`."""
    by_answer: dict[str, ParsedAnswer] = {}
    pending = []
    for answer in dict.fromkeys(answers):
        if text_answers.is_code(answer):
            by_answer[answer] = ParsedAnswer(make_key("exact:" + text_answers.normalize_code(answer)))
        elif len(answer) > MAX_LENGTH:
            answer_key = _parse_rational_key(answer) or make_key("text:" + "".join(answer.split()), True)
            by_answer[answer] = ParsedAnswer(answer_key)
        elif isinstance(parsed := _parse_in_process(answer), str):
            pending.append((len(parsed), parsed, answer))
        else:
            by_answer[answer] = parsed
    total_calls, by_text = 0, {}
    for _, text, answer in sorted(pending):  # Shortest first, so that the result does not depend on row order.
        # A cache hit is charged too. Otherwise a group's keys would depend on earlier calls.
        if text not in by_text and total_calls < MAX_GROUP_CALLS:
            by_text[text], call_count = _parse_in_worker(text)
            total_calls += call_count
        by_answer[answer] = by_text.get(text) or _make_text_answer(text, True)
    return by_answer


def compute_value_keys(answers: Iterable[str]) -> list[Key]:
    """Return the key of each answer's value. The total time is bounded for any input."""
    answers = list(answers)
    by_answer = {answer: _parse_rational_key(answer) for answer in set(answers)}
    if others := [answer for answer, rational in by_answer.items() if rational is None]:
        by_answer.update((answer, parsed.key) for answer, parsed in parse_answers(others).items())
    return [by_answer[answer] for answer in answers]  # type: ignore[misc]


def clear_caches() -> None:
    """Clear this process's caches of parsed answers."""
    _parse_in_process.cache_clear()
    _worker_cache.clear()
