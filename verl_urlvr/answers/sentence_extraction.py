"""Extract the value that a sentence or a worked solution states."""

import re
from itertools import pairwise

from verl_urlvr.answers.normalization import normalize_answer, strip_markup
from verl_urlvr.answers.numerals import SCALE_PATTERN
from verl_urlvr.answers.unit_definitions import parse_unit
from verl_urlvr.answers.words import NUMBER_WORDS, QUALIFIER_PATTERN

MAX_SENTENCES = 4

_MATH = re.compile(
    r"\$\$(.+?)\$\$|(?<!\\)\$((?:\\.|[^$\\])+)\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]"
    r"|(?<![\w.^{/\\-])(-?(?:\d{1,3}(?: \d{3})+\b|\d+,\d\d?\b(?!,)|\d+(?:,\d{3})*)(?:\.\d+)?(?:/\d+)?%?)"
    r"(?![\d^_}!/]|\.\d|[a-z]\b(?![²³]))",
    re.DOTALL,
)
_WORD = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{3}")
_TEXT = re.compile(r"\\text\w*\{([^{}]*)\}")
_HEDGE = re.compile(
    rf"\b(?:{QUALIFIER_PATTERN}|or|cannot|squared|cubed|times)\b|n't|[+^]| [-*/] |\\[a-z]|[<>≤≥≠±√π]", re.IGNORECASE
)
_NEGATION = re.compile(r"\b(?:not|never|cannot|wrong|incorrect|false|unless)\b|n't", re.IGNORECASE)
SENTENCE_END = re.compile(r"(?:(?<=[.!?])|(?<=\.\$)|(?<=\.\$\$)|(?<=\.\\\]))\s+(?=[A-Z\[<])|\n\n(?=[A-Z])")
_NAME = re.compile(r"\s*(?:[a-zA-Z](?:_\w|\([a-z]\))?|(?:\\triangle |\\angle )?[A-Z]{2,8})[\s.,]*")
_CONCLUSION = re.compile(
    r"(?:\b(?:is|are|was|equals?|be|get|gives|giving|obtain|have|has)"
    r"(?: (?:equal to|about|approximately|exactly))?|'s|[:=])[\s*$]*\Z"
)
_BARE_FORMULA = re.compile(r"\b(?:is|are|equals|get):? +((?=[^$]*[\\^(√π])(?!\\[(\[])[^$\n]+)\Z")
_SUBORDINATE_CLAUSE = re.compile(r"\b(?:since|because|when|where|which|attained|achieved|at|for|as)\b(?! least| most)")
_CASES = re.compile(r"\b(?:when|if|otherwise|odd|even|or|except)\b")
_MAIN_CLAUSE = re.compile(
    r"\b(?:so|thus|hence|therefore|then|we|which is|giving|total)\b|\b(?:is|are) [-$\d\\]", re.IGNORECASE
)
_COUNT = re.compile(rf"\b(is|are|has|have|gets|needs|takes) ({'|'.join(NUMBER_WORDS)})\b(?!-| of\b)")
_VERDICT = re.compile(r"\b(?:is|are) (?:an? |the |option )?\(?([a-z]+)\W*$", re.IGNORECASE)

_PROSE_WORD = re.compile(r"(?<![\\\w{])[^\W\d_]{2,}(?![\w(])")
_CLAUSE = re.compile(r"[^\W\d_]+,? +[a-zà-я]{2}")  # Two words, which are not a name as in World War 2.
_CJK_SENTENCE = re.compile(r"[\u3040-\u9fff，、 ]{2,}?(?<![第月年])(-?\d[\d./]*[%万亿]?) ?([\u3040-\u9fff]*)")
# Without these words, the number of a sentence would be a different answer.
_MODIFIER = re.compile(
    r"^(?:yes|no|true|false|all|any|every|for)\b|\b(?:(?:in|de)creas|north"
    r"|south|east\b|west\b|los[st]|fell|falls|drop|rises|"
    r"rose|divisible|multiple|except|either|even\b|odd\b|[ap]\.?m\b|BCE?\b"
    r"|january|february|march|april|may \d|june|july|"
    r"august|september|october|november|december|less\b|fewer\b|than\b|least\b|most\b)|\d:\d|\d-\d"
    r"|\b(?:nicht|kein\w*|pas|не|não|non|no|oder|ou|или)\b|[不没或非]|ない|ません|至[少多]|[大小]于|减少|增加",
    re.IGNORECASE,
)
# In "she needs 65 more", the number is the answer. "65 or more" and "65% more" are different answers.
_ADDITIONAL_AMOUNT = re.compile(r"(?<=\d)((?: (?!or |and )[a-z]+)?) more\b")
_SELECTED_LETTER = re.compile(
    r"(?:\b(?:pick|choose|select|say|with|is|be|option|choice)|'s) (\(?[A-J]\)?(?:(?:,|,? and) \(?[A-J]\)?)*)$"
    r"|^(?:[Oo]ption |[Cc]hoice )?(\(?[A-J]\)?) is (?:the )?(?:correct|right|best)(?: \w+)?$"
)
_PREDICATE = re.compile(
    r"(?:I (?:think|believe) )?(?:(?:[Ii]t|That|This)(?: is| was|'s) ((?:\S+ ?){1,4}+)"
    r"|The [^.,;]+ (?:is|was) ((?:the )?[*_]*[A-Z]\S*(?: [A-Z]\S*){0,3}))"
    r"|(?!(?:It|This|That|There|The) )([A-Z]\w+(?: [A-Z]\w+){0,3}) (?:is|was) the [^.,;\d]+"
)
_LETTER_PREFIX = re.compile(r"(?:[Oo]ption )?\(?[A-J][.):]")
_SCALE = re.compile(rf" (?:{SCALE_PATTERN})\b")
_MAX_UNIT_WORDS = 4


def _find_math_spans(sentence: str) -> list[re.Match[str]]:
    """Return the formulas and numbers. A bare name such as $n$ or $ABC$ counts only if there is nothing else."""
    spans = list(_MATH.finditer(sentence))
    return [span for span in spans if not _NAME.fullmatch(_get_span_text(span))] or spans


def _get_span_text(span: re.Match[str]) -> str:
    return span[span.lastindex or 0]


def _get_main_clause(sentence: str) -> str:
    """Remove a reason or condition that follows the statement, as in "it is 4 when x = 1"."""
    spans = _find_math_spans(sentence)
    for clause in _SUBORDINATE_CLAUSE.finditer(sentence):
        before = [span for span in spans if span.start() < clause.start()]
        if before and before[-1].end() <= clause.start() and not _CASES.search(sentence, clause.end()):
            last = before[-1]
            has_conclusion = _CONCLUSION.search(sentence, 0, last.start()) or "=" in last[0] or not last.start()
            if has_conclusion and not _MAIN_CLAUSE.search(sentence, clause.end()):
                return sentence[: clause.start()]
    return sentence


def _extract_stated_value(sentence: str) -> str | None:
    """Return the value that `sentence` states, or None if it is hedged or has several values and no conclusion."""
    sentence = _get_main_clause(sentence)
    if (bare := _BARE_FORMULA.search(sentence)) and "«" not in normalize_answer(bare[1]):
        return bare[1]
    if not (spans := _find_math_spans(sentence)):
        return None
    gaps = [sentence[left.end() : right.start()] for left, right in pairwise(spans)]
    first = len(spans) - 1
    while first and gaps[first - 1].strip(" ,") in ("", "and", "or"):
        first -= 1
    before = _MATH.sub(" ", gaps[first - 1] if first else sentence[: spans[0].start()])
    after = _MATH.sub(" ", sentence[spans[-1].end() :])
    has_conclusion = _CONCLUSION.search(before)
    if _HEDGE.search(after if has_conclusion else f"{before} {after}") or _NEGATION.search(before):
        return None
    # Two statements joined by "and" or "or" are one answer, of which the last is only a part.
    if first and not _MAIN_CLAUSE.search(before) and (not has_conclusion or re.search(r"\b(?:and|or)\b", before)):
        return None
    return ", ".join(map(_get_span_text, spans[first:]))


def extract_last_statement(text: str) -> str | None:
    """Return the single value or verdict that the last sentences of `text` state, or None."""
    text = _TEXT.sub(r" \1 ", text).strip()
    if not _WORD.search(text):
        return None
    text = _COUNT.sub(lambda match: f"{match[1]} {NUMBER_WORDS[match[2]]}", text)
    for sentence in reversed(SENTENCE_END.split(text)[-MAX_SENTENCES:]):
        if _MATH.search(sentence) or _BARE_FORMULA.search(sentence):
            return _extract_stated_value(sentence.strip())
        if _NEGATION.search(sentence):
            break
    verdict = _VERDICT.search(text)
    return verdict and (None if _HEDGE.search(text) else verdict[1])


def _find_unit(text: str) -> str:
    """Return the scale word and the unit with which `text` begins, with a leading space, or ""."""
    scale = match[0] if (match := _SCALE.match(text)) else ""
    tokens = re.split(r"[,;]|\.(?: |$)| in (?=\w)", text[len(scale) :])[0].split()
    candidates = (" ".join(tokens[:count]) for count in range(_MAX_UNIT_WORDS, 0, -1))
    return scale + next((f" {unit}" for unit in candidates if parse_unit(strip_markup(unit))), "")


def reduce_sentence(text: str) -> str:
    """Return the option, the value with its unit, or the name that `text` states. Return any other text unchanged."""
    text = re.sub(r"^([a-z]) (?:equals|is(?: equal to)?) (?=-?[\d.]+$)", r"\1 = ", text)
    if (len(_PROSE_WORD.findall(text)) < 2 and text.isascii()) or _LETTER_PREFIX.match(text):
        return text
    if not _NEGATION.search(text) and not re.search(r"\b(?:or|but|either)\b", text):
        if letter := _SELECTED_LETTER.search(text):
            return letter[1] or letter[2]
        if (name := _PREDICATE.fullmatch(text)) and not re.search(r"\d", text[name.start(name.lastindex or 0) :]):
            return name[name.lastindex or 0]
    sentence = SENTENCE_END.split(text)[-1].rpartition("\n")[2]
    sentence = _COUNT.sub(lambda match: f"{match[1]} {NUMBER_WORDS[match[2]]}", sentence)
    if _MODIFIER.search(sentence):
        return text
    if number := _CJK_SENTENCE.fullmatch(sentence):
        return number[1] + _find_unit(" " + number[2])
    spans = list(_MATH.finditer(sentence))
    if not spans or not _CLAUSE.search(_MATH.sub(" ", sentence[: spans[-1].start()])):
        return text
    if not (value := _extract_stated_value(sentence := _ADDITIONAL_AMOUNT.sub(r"\1", sentence))):
        return text
    return value + _find_unit(sentence.rpartition(value)[2].lstrip("$")) if value in sentence else value
