"""Multiple choice: the options that a question lists, and the letters that an answer selects."""

import re
import string
from functools import lru_cache
from itertools import pairwise

from verl_urlvr.answers.normalization import strip_markup

MAX_LENGTH = 1000
ALL_LETTERS = string.ascii_uppercase

_OPTION_MARKUP = re.compile(r"\\(?:text|math)(?:bf|rm)? ?\{ ?(\(?[A-Z][).:]?)[ \\]*\}|\*\*(\(?[A-Z][).:]?)\*\*")
_MARKER = r"(?:[(（\[]([A-Za-z])[)）\]][.:]?|([A-Z])(?:[)）．、：]|[.:](?![A-Za-z]\.))|([a-z])[.)](?= ))"
_LINE_MARKER = re.compile(rf"^[ \t]*(?:[-*] )?(?:Option )?{_MARKER}", re.MULTILINE)
_INLINE_MARKER = re.compile(rf"(?<![A-Za-z0-9\\_^(]){_MARKER}")
_OPTION_END = re.compile(r"\n|<[|｜]|<end_of_turn>|\[/INST\]| (?:Please reason|Let's think)")
_OPTION_PADDING = re.compile(r"^(?:\s|\\[ ,;:]|~)+|(?:[,;]| or|\\q?quad|\\\\|\s){1,12}$")

_PREFIX = r"(?:(?i:both|options?|choices?|letter) |选项)?"
_SEPARATOR = r"(?: ?(?:[,;&]|\\&|\\land|与) ?(?:and )?| and )"
_LETTER = rf"{_PREFIX}[(\[]? ?[A-Za-z] ?[)\]]?"
_LETTER_LIST = re.compile(rf"(?:\\?\{{|\[)?({_LETTER}(?:(?:{_SEPARATOR}| |(?<=\))){_LETTER})*)(?:\\?\}}|\])?(?: only)?")
_SINGLE_LETTER = re.compile(r"(?<![A-Za-z\\])[A-Za-z](?![A-Za-z])")
_OPTION_COLON = r":(?![A-Z]\b| [A-Z] ?[=:])"  # A:B = 3:4 is a ratio.
_LEADING_LETTER = (
    rf"{_PREFIX}(?:\( ?([A-Z]) ?\)[.:]?|([A-Z]) ?(?:[.)]|{_OPTION_COLON}| [-–] (?=[A-Za-z]{{3}})|(?<= )(?=\(\w\w)))"
)
_LETTER_WITH_TEXT = re.compile(rf"{_LEADING_LETTER} ?(?![+*/^=<>_]|[A-Z]\.|- |\\c[ua]p|\([A-Z]\))(\S.*)")
_TEXT_WITH_LETTER = re.compile(rf"(.*[\w%°]) \({_PREFIX}([A-Z])\)")
_NEXT_SELECTION = re.compile(rf"{_SEPARATOR}(?=\([A-Z]\)|[A-Z][.)] )")
_OTHER_SELECTION = re.compile(r"^(?:or|and|,)? ?\(?[A-J]\)?$|\([A-J]\)|\b(?:or|and) [A-J]\b|^[A-J]:|^is (?:not|wrong)")
_DEFAULT_LETTERS = frozenset("ABCDEFGHIJ")
# Without options, C, F, G and H in parentheses after a value may be its unit.
_TRAILING_LETTERS = frozenset("ABCDE")


def parse_options(question: str) -> dict[str, str]:
    """Return the options that `question` lists, by capital letter, or an empty dictionary.

    Options are lettered from A, as `A.`, `A)`, `A:`, `(A)` or `[A]`, on their own lines or inline. Of several lists, as
    in a few-shot prompt, the last counts.

    >>> parse_options("Which is a noble gas? (A) argon (B) iron")
    {'A': 'argon', 'B': 'iron'}
    """
    return dict(_parse_options(question))


@lru_cache(maxsize=256)
def _parse_options(question: str) -> tuple[tuple[str, str], ...]:
    text = _OPTION_MARKUP.sub(r" \1\2", question)
    markers = _find_last_sequence(_LINE_MARKER, text)
    inline_markers = _find_last_sequence(_INLINE_MARKER, text)
    # Several options may share a line.
    if not markers or (len(inline_markers) > len(markers) and inline_markers[0].end() >= markers[0].end()):
        markers = inline_markers
    if not markers:
        return ()
    texts = [text[marker.end() : following.start()] for marker, following in pairwise(markers)]
    texts.append(_OPTION_END.split(text[markers[-1].end() :].lstrip(), maxsplit=1)[0])
    if texts[-1].count("$") == 1 and texts[-1].rstrip().endswith("$"):  # The whole list is one formula.
        texts[-1] = texts[-1].replace("$", "")
    texts = [_OPTION_PADDING.sub("", option.strip()) for option in texts]
    return tuple((chr(ord("A") + index), option) for index, option in enumerate(texts)) if all(texts) else ()


def _find_last_sequence(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return the last sequence of at least two markers of one style whose letters count up from A."""
    sequences: dict[str, list[re.Match[str]]] = {}
    last_sequence: list[re.Match[str]] = []
    for marker in pattern.finditer(text):
        letter = marker[marker.lastindex or 0]
        style = marker[0].strip().replace(letter, "A" if letter.isupper() else "a")
        index = ord(letter.upper()) - ord("A")
        if index == 0:
            sequences[style] = [marker]
        elif index == len(sequence := sequences.get(style, [])):
            sequence.append(marker)
            last_sequence = sequence
    return last_sequence


def split_choice(answer: str) -> list[str]:
    """Split "(B) 12" or "12 (B)" into its letter and its value. Return an empty list for any other text."""
    return _split_plain_choice(strip_markup(answer[:MAX_LENGTH]), _DEFAULT_LETTERS)


def _split_plain_choice(text: str, letters: frozenset[str]) -> list[str]:
    if (match := _LETTER_WITH_TEXT.fullmatch(text)) and not _OTHER_SELECTION.search(match[3]):
        return [letter, match[3]] if (letter := match[1] or match[2]) in letters else []
    if (match := _TEXT_WITH_LETTER.fullmatch(text)) and not re.search(r"\([A-Z]\)|\b(?:not|or|but)\b", match[1]):
        return [match[2], match[1]] if match[2] in letters & _TRAILING_LETTERS else []
    return []


def parse_selection(answer: str, option_letters: str = "") -> str | None:
    """Return the letters that `answer` names, sorted and joined as "A, C", or None if it names none.

    Args:
        option_letters: The letters of the question's options. Without them, the answer may also be a formula or a word,
            so only unambiguous forms count.
    """
    if len(answer) > MAX_LENGTH:
        return None
    text, letters = strip_markup(answer), frozenset(option_letters) or _DEFAULT_LETTERS
    if re.fullmatch("[A-Z]{2,}", text):
        selected = list(text)
        # CAB uses each of the first letters, so it is an ordering.
        is_ordering = len(text) > 2 and selected != sorted(text) == list("ABCDEFGHIJ"[: len(text)])
        if option_letters in ("", ALL_LETTERS) and (is_ordering or max(text) > ("J" if option_letters else "F")):
            return None
    elif match := _LETTER_LIST.fullmatch(text):
        is_variable = not option_letters and not re.fullmatch(r"\([a-d]\)|(?i:option|choice) .*", text)
        selected = _SINGLE_LETTER.findall(match[1] if is_variable else match[1].upper())
        if not option_letters and re.fullmatch(r"[(\[][A-Z](?:, ?[A-Z])+\)", text):  # A tuple of variables.
            return None
    else:
        items = [_split_plain_choice(item, letters) for item in _NEXT_SELECTION.split(text)]
        selected = [item[0] if item else "" for item in items]
    is_valid = letters.issuperset(selected) and len(set(selected)) == len(selected)
    return ", ".join(sorted(selected)) if is_valid else None
