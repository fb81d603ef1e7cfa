"""The keys that answers vote with: canonical values, refined by units, options and the type of answer."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from verl_urlvr.answers import choices, text_answers, units
from verl_urlvr.answers.canonical_keys import CACHE_SIZE, MAX_LENGTH, Key, compute_value_keys, make_key
from verl_urlvr.answers.extraction import AnswerType
from verl_urlvr.answers.normalization import strip_markup

UNIT_SEPARATOR = " @"

_MAY_HAVE_UNIT = re.compile(r"\d.*(?:(?<![\\a-zA-Z])[a-zA-Z]|\\Omega|[^\x00-\x7f]|%)|[€£]")
_MAY_HAVE_LETTER = re.compile(r"[A-J](?<![a-z\\][A-J])(?![a-z])|(?i:option|choice)|\([a-d]\)")
_ASKS_PERCENTAGE = re.compile(
    r"(?:what|which|the|a|in|as|nearest|how many) (?:whole )?percent|百分之[几多]", re.IGNORECASE
)
_PERCENT_SIGN = re.compile(r"\\?%|\bpercent\b")
_PLAIN_DECIMAL = re.compile(r"-?[\d.,]+(?:[eE][-+]?\d+| ?\* ?10\^\{?-?\d+\}?)? ")
_VARIABLES = re.compile(r"mg|[a-zA-Z](?:\^\d)?(?:[ *]+[a-zA-Z](?:\^\d)?)*")
# Answers omit these units so often that a key does not name them. Each has its size as a plain number.
_IMPLICIT_UNITS: dict[tuple[tuple[str, int], ...], str] = {(("°", 1),): "1", (("dollar", 1),): "1", (("%", 1),): "100"}


def _parse_quantities(answer: str) -> list[units.Quantity]:
    """Return the quantities of `answer`, or an empty list if its letters may be variables, as in 2m or 3mg."""
    if len(answer) > units.MAX_LENGTH or not _MAY_HAVE_UNIT.search(answer):
        return []
    quantities = units.parse_quantities(strip_markup(units.expand_currency_symbols(answer)))
    if "\\text" not in answer and "\\mathrm" not in answer:
        for quantity in quantities:
            if any(
                _VARIABLES.fullmatch(t.unit_text) and not _PLAIN_DECIMAL.fullmatch(t.number) for t in quantity.terms
            ):
                return []
    return quantities


@lru_cache(maxsize=CACHE_SIZE)
def _split_answer(answer: str, has_choices: bool) -> tuple[str, str]:
    """Return the text whose value identifies `answer`, and the key's suffix, which names its dimension."""
    if has_choices and _MAY_HAVE_LETTER.search(answer) and (letters := choices.parse_selection(answer)):
        return letters, ""
    if not (quantities := _parse_quantities(answer)):
        return answer, ""
    if len(dimensions := {quantity.dimension for quantity in quantities}) > 1:
        return answer, UNIT_SEPARATOR + ",".join(term.unit_text for quantity in quantities for term in quantity.terms)
    dimension = dimensions.pop()
    size = _IMPLICIT_UNITS.get(dimension)
    if size == "1" and all(term.unit.scale == 1 for quantity in quantities for term in quantity.terms):
        return answer, ""
    value = ", ".join(quantity.format_in_unit(f"({size or 1})") for quantity in quantities)
    return value, "" if size else UNIT_SEPARATOR + " ".join(f"{base}^{power}" for base, power in dimension)


def _make_text_key(answer: str, answer_type: AnswerType) -> Key:
    if answer_type == "exact":
        return make_key("exact:" + answer.strip())
    if text_answers.is_code(answer):
        return make_key("exact:" + text_answers.normalize_code(answer))
    return make_key(
        "text:" + text_answers.normalize_text(strip_markup(answer) if len(answer) <= MAX_LENGTH else answer)
    )


def keys(answers: Iterable[str], *, answer_type: AnswerType = "auto", question: str = "") -> list[Key]:
    """Return the key of each answer in a group. The total time is bounded for any input.

    Args:
        answer_type: The kind of answer that the question has.
        question: The problem. If it lists options, an option's letter and its text have one key.
    """
    answers = list(answers)
    distinct = list(dict.fromkeys(answers))
    if answer_type in ("text", "exact"):
        by_answer = {answer: _make_text_key(answer, answer_type) for answer in distinct}
        return [by_answer[answer] for answer in answers]
    if not question and "".join(distinct).isdigit():
        return compute_value_keys(answers)
    texts = distinct
    if question:
        texts = [select_options(answer, question, answer_type) or answer for answer in distinct]
        if _ASKS_PERCENTAGE.search(question):  # Then 50 means 50%.
            texts = [_PERCENT_SIGN.sub("", text) for text in texts]
    parts = [(text, "") if text.isdigit() else _split_answer(text, answer_type != "math") for text in texts]
    value_keys = compute_value_keys([value for value, _ in parts])
    by_answer = {
        answer: Key(value_key.text + suffix, value_key.fallback) if suffix else value_key
        for answer, value_key, (_, suffix) in zip(distinct, value_keys, parts, strict=True)
    }
    return [by_answer[answer] for answer in answers]


def key(answer: str, *, answer_type: AnswerType = "auto", question: str = "") -> Key:
    r"""Return the key of one answer. The arguments are those of `keys`.

    >>> key(r"\frac{\sqrt{8}}{4\sqrt{2}}")
    Key(text='1/2', fallback=False)
    """
    return keys([answer], answer_type=answer_type, question=question)[0]


def equivalent(a: str, b: str, *, answer_type: AnswerType = "auto", question: str = "") -> bool:
    """Return whether two answers have the same key. The relation is reflexive, symmetric and transitive."""
    first, second = (key(text, answer_type=answer_type, question=question).text for text in (a, b))
    return first == second


def select_options(answer: str, question: str, answer_type: AnswerType = "auto") -> str | None:
    """Return the letters of the options that `answer` selects by letter or by text, as "A, C", or None."""
    options = choices.parse_options(question) if answer_type in ("auto", "choice") else {}
    if not options:
        return choices.parse_selection(answer, choices.ALL_LETTERS) if answer_type == "choice" else None
    letters = choices.parse_selection(answer, "".join(options))
    # One letter is a letter even if it is another option's text. AB may be the text of an option.
    if letters and len(letters) == 1:
        return letters
    if letter := _match_option_text(answer, options) or letters:
        return letter
    items = re.split(r"[,;] (?:and )?| and ", answer)
    matches = {_match_option_text(item, options) or "" for item in items} if 1 < len(items) <= len(options) else {""}
    return None if "" in matches else ", ".join(sorted(matches))


def _match_option_text(answer: str, options: Mapping[str, str]) -> str | None:
    """Return the letter of the only option whose text is `answer`: literally, by key, or but for an omitted unit."""
    texts = [answer, *options.values()]
    comparisons = (
        lambda: [text.strip() for text in texts],
        lambda: keys(texts, answer_type="math"),
        lambda: keys(texts, answer_type="text"),
        lambda: [(compute_unitless_keys(text) or [key(text).text])[0] for text in texts],
    )
    for compute_forms in comparisons[: -1 if _parse_quantities(answer) else None]:
        answer_form, *option_forms = compute_forms()
        if letters := [letter for letter, form in zip(options, option_forms, strict=True) if form == answer_form]:
            return letters[0] if len({options[letter] for letter in letters}) == 1 else None
    return None


def compute_unitless_keys(answer: str) -> list[str]:
    """Return the keys of `answer` if its unit were omitted or read as variables, or an empty list if it has no unit."""
    if not (quantities := _parse_quantities(answer)):
        return []
    numbers = ", ".join(quantity.format_in_unit(quantity.terms[0].unit.size) for quantity in quantities)
    return [value_key.text for value_key in compute_value_keys([numbers, answer])]


def infer_omitted_units(keyed_answers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each key of a group whose answers have no unit to the only key that has the same number with a unit.

    So 5 votes with 5 cm, unless the group also has 5 kg. The classes of a group remain a partition.

    Args:
        keyed_answers: Each answer of the group, with the text of its key.
    """
    candidates, explicit_keys = defaultdict[str, set[str]](set), set()
    for answer, key_text in dict.fromkeys(keyed_answers):
        if key_text.startswith(("text:", "exact:")) and UNIT_SEPARATOR not in key_text:
            continue
        unitless_keys = compute_unitless_keys(answer)
        if unitless_keys or any(symbol in answer for symbol in ("\\$", "°", "\\circ")):
            explicit_keys.add(key_text)
        # A percent sign scales the number, so 50 is not 50% with its unit omitted.
        if UNIT_SEPARATOR in key_text or (unitless_keys and not _PERCENT_SIGN.search(answer)):
            for unitless_key in unitless_keys:
                candidates[unitless_key].add(key_text)
    return {old: new.pop() for old, new in candidates.items() if len(new) == 1 and old not in explicit_keys}
