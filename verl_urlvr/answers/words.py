"""Identify the words in an answer, and classify them as mathematics, units or quantifiers."""

import re
from collections.abc import Sequence

from verl_urlvr.answers.numerals import convert_scale_words

_FUNCTION_NAMES = (
    "arcsin arccos arctan arccot sinh cosh tanh sin cos tan cot sec csc exp ln lg log gcd lcm min max abs floor ceil"
)
_SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_SYMBOLS = {
    **{name: f"\\{name} " for name in [*_FUNCTION_NAMES.split(), "sqrt", "pi"]},
    **{name: f"\\arc{name[1:]} " for name in ("asin", "acos", "atan")},
    **{arc + old: f"\\{arc}{new} " for old, new in (("tg", "tan"), ("ctg", "cot")) for arc in ("", "arc")},
    **dict.fromkeys(("inf", "infty", "infinity", "oo"), r"\infty "),
    **dict.fromkeys(("degree", "degrees", "deg"), "°"),
    "and": ",",
    "or": r"\or ",
    **dict.fromkeys(("percent", "pct"), "%"),
    "approximately": r"\approx ",
}
NUMBER_WORDS = {name: str(value) for value, name in enumerate(_SMALL_NUMBERS.split())} | {
    f"{ten}{separator}{one}" if ones else ten: str(10 * tens + ones)
    for tens, ten in enumerate(_TENS.split(), 2)
    for ones, one in enumerate(_SMALL_NUMBERS.split()[:10])
    for separator in " -"
}
_PHRASES = {
    **dict.fromkeys(("no solution", "no solutions", "empty set", "the empty set"), r"\{\}"),
    **dict.fromkeys(("all real numbers", "all reals"), r"\mathbb{R}"),
    **dict.fromkeys(("infinitely many", "infinite"), r"\infty"),
    **{f"{word} {letter.lower()}": letter for word in ("option", "choice") for letter in "ABCDEFGHIJ"},
    "dne": "«does» «not» «exist»",
    **NUMBER_WORDS,
}
# Shorter letter sequences are products of variables unless they are listed here.
_SHORT_WORDS = (
    "no is of for all the not any odd yes are per day has let who one two six ten if at to by it car men pen egg cup "
    "box bag mil mln"
)
_SHORT_UNITS = "cm mm km kg mg ml ft yd mi lb lbs oz hr hrs sq mph kph rad usd gal hz in th st nd rd bn"
_WORDS, _UNITS = set(_SHORT_WORDS.split()), set(_SHORT_UNITS.split())
_UNIT_LETTERS = "mgshltLNJWVAKCF"
# These words change the meaning of a preceding number, so they are not dropped like units.
QUALIFIER_PATTERN = (
    "not|no|never|more|less|fewer|greater|smaller|larger|than|least|most|over|under|above|below|except|between|"
    "factorial|root|roots|power|plus|minus|mod|modulo|half|halves|thirds?|fourths?|fifths?|tenths?|hundredths?|"
    "sixths?|sevenths?|eighths?|ninths?|thousandths?|nor|neither|otherwise|negative|if|"
    "when|unless|multiples?|divisible|impossible|wrong|incorrect|false"
)
_SIGNIFICANT_WORD = re.compile(
    rf"«(?:{QUALIFIER_PATTERN}|[ap]m|bce?|is|are|north\w*|south\w*|east|west|left|right|up|down|\w*clockwise|increase|"
    r"decrease|gain|loss|profit|onwards?|upwards?|downwards?|permutations?|cyclic\w*)»|^\W*(?:squared|cubed)|[上下不]",
    re.IGNORECASE,
)

_LETTERS = re.compile(r"«[^»]*»|\\(?:begin|end|mathbb) ?\{[\w*]*\}(?:\{[lcr]+\})?|\\[a-zA-Z]+|([^\W\d_]+)")
_ANY_WORD = re.compile(r"«|(?<![\\a-zA-Z])[a-zA-Z]{2}|[^\x00-\x7f]|\d ?[ap]\.m|\\mathbb|\\in\b")
_UNSPACED_CALL = re.compile(r"(?<![\\a-zA-Z«])(?:[a-cx]?(?:(?:arc)?(?:sin|cos|tan)|cot|ln|log)[a-cxyA-C])+(?![a-zA-Z])")
_UNSPACED_CONJUNCTION = re.compile(r"(?<=[\d)}])(or|and)(?=[a-zA-Z][=<>(])")
_UNSPACED_NAME = re.compile(r"(?:arc)?(?:sin|cos|tan)|cot|ln|log")
_VOWEL = re.compile(r"[aeiou]")
_PRODUCT = re.compile(r"(?!.*(.).*\1)(?:[abcd]+|[wxyz]+|[pqrs]+|[kmn]+|[a-d]*(?:xy|yz|xz|uv)[a-dw-z]*)")
_NEXT_WORD = re.compile(r" [\w«\\]")
_MARKED = re.compile(r"«([^»]*)»")
_AM_PM = re.compile(r"(?<=\d) ?«?([ap])»?\.? ?«?m»?\.?(?![a-z])", re.IGNORECASE)
_ORDINAL = re.compile(r"(?<=\d) ?(?:\^ ?\{ ?«(?:st|nd|rd|th)» ?(«\w+» ?)?\}|\^? ?«(?:st|nd|rd|th)»)")
_ORDINAL_DIGITS = {"st": "1", "nd": "2", "rd": "3"}
_UNIT = r"(?:\\(?:mu|Omega) ?)?«[^»]+»(?: ?\^ ?(?:-?\d|\{ ?-?\d ?\}))?\.?"
_UNIT_SEQUENCE = re.compile(
    rf"(?:(?<=[\d}})%°])|(?<=\\pi)) ?(?:\\frac\{{ ?{_UNIT} ?\}}\{{ ?{_UNIT} ?\}}|\( ?{_UNIT} ?\)|"
    rf"{_UNIT}(?: ?(?:[/*-] ?)?{_UNIT}|/[a-z](?:\^\d)?)*)(?= ?(?:\.?$|[,;)\]=}}]|\\or|\\approx|\\\}}))"
)
_NUMBER_SET = r"(?:\\mathbb\{[A-Z]\}|\{[NZQR]\}|[NZQR])"
_DOMAIN = r"[a-z](?:, ?[a-z])* ?\\in ?" + _NUMBER_SET + r"(?: ?[\^_](?:\{[^{}]*\}|.)|\*)*"
_QUANTIFIER = re.compile(
    rf"(?<=.)(?:(?:, ?)?«for» «(?:all|any|every|some)»"
    rf"(?:(?!«(?:not|except|odd|even|with|such)»)[^,=<>\\])*?(?:{_DOMAIN})?"
    rf"|(?:,|,? ?«where»|,? ?«for») ?{_DOMAIN}|\( ?{_DOMAIN} ?\))(?= ?(?:$|[,.]|\\or|\\\}}))"
)
_REPEATED_SEPARATOR = re.compile(r", ?(,|\\or )")


def is_mathematical_phrase(text: str, tokens: Sequence[str]) -> bool:
    """Return whether `text`, whose lowercase words are `tokens`, names a value or may be a list of formulas."""
    if text.lower() in _PHRASES or "or" in tokens or all(token in NUMBER_WORDS for token in tokens):
        return True
    has_words = any(len(token) > 2 and _VOWEL.search(token) and not _PRODUCT.fullmatch(token) for token in tokens)
    return (text.isascii() and not has_words) or any(token in _WORD_SYMBOLS for token in tokens[:1])


def mark_words(text: str) -> str:
    r"""Enclose every letter sequence in « and », to mark it as a word, as in the argument of ``\text``."""
    return _LETTERS.sub(lambda match: f"«{match[1]}»" if match[1] else match[0], text)


def _is_word(letters: str, before: str, after: str) -> bool:
    lower, is_whole_text = letters.lower(), not before and not after.strip(".")
    if lower in _WORD_SYMBOLS or not letters.isascii():
        return True
    if lower in _WORDS:  # "by" is a word only before another: in ax + by it is a product.
        return len(letters) > 2 or is_whole_text or bool(_NEXT_WORD.match(after))
    if lower in _ORDINAL_DIGITS:  # 2st and 3nd are products.
        return before.rstrip("^{ ").endswith(_ORDINAL_DIGITS[lower])
    if lower == "mg" and not before.endswith((" ", "/")):  # 3mg is a weight in mechanics.
        return False
    if lower in ("in", "on") and before[-2:-1].isalpha() and before.endswith(" ") and _NEXT_WORD.match(after):
        return True
    if lower in _UNITS:
        return before.rstrip("^{ ").endswith((*"0123456789}/", "pi", "sq"))
    if len(letters) < 3 or _PRODUCT.fullmatch(letters):
        return False
    return is_whole_text or ((len(letters) > 3 or letters.istitle()) and bool(_VOWEL.search(lower)))


def _mark_word(match: re.Match[str]) -> str:
    is_word = match[1] and _is_word(match[1], match.string[: match.start()], match.string[match.end() :])
    return f"«{match[1]}»" if is_word else match[0]


def _drop_unit(match: re.Match[str]) -> str:
    names = _MARKED.findall(match[0])
    is_variable = len(names) == 1 and len(names[0]) == 1 and names[0].isascii() and names[0] not in _UNIT_LETTERS
    return match[0] if is_variable or _SIGNIFICANT_WORD.search(match[0]) else ""


def _replace_word(match: re.Match[str]) -> str:
    word = match[1].lower()
    if word in ("min", "sec") and not match.string[match.end() :].strip(". "):
        return match[0]
    return _WORD_SYMBOLS.get(word, match[0])


def normalize_words(text: str) -> str:
    """Mark words, convert mathematical words to symbols, and drop units and quantifiers such as "for all x"."""
    if not _ANY_WORD.search(text):
        return text
    text = _AM_PM.sub(r" «\1m»", " ".join(text.split()))
    # In 2sinx, sinx is not a unit.
    text = _UNSPACED_CALL.sub(lambda match: _UNSPACED_NAME.sub(r" \\\g<0> ", match[0]), text)
    text = _LETTERS.sub(_mark_word, _UNSPACED_CONJUNCTION.sub(r" \1 ", text))
    if phrase := _PHRASES.get(text.replace("«", "").replace("»", "").strip(". ").lower()):
        return phrase
    text = convert_scale_words(_ORDINAL.sub(r"\1", text))
    text = _REPEATED_SEPARATOR.sub(r"\1", " ".join(_MARKED.sub(_replace_word, text).split()))
    text = _UNIT_SEQUENCE.sub(_drop_unit, text)
    text = _MARKED.sub(lambda match: match[1] if len(match[1]) == 1 and match[1].isascii() else match[0], text)
    return " ".join(_QUANTIFIER.sub("", text).split())
