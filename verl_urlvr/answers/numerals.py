"""Numbers that are written with scale words, such as 3 million, 4 миллиона or 3万5千."""

import re
from decimal import Decimal

_SCALE_WORDS = {
    12: "dozens?",
    10**2: "hundreds?",
    10**3: "thousands?|tausend|mille|mila|mil|тыс(?:яч[аи]?)?|ribu",
    10**5: "lakhs?",
    10**6: "millions?|millionen|mill[oó]n(?:es)?|milh(?:ão|ões)|milion[ei]|mln|миллион(?:а|ов)?|млн|juta|triệu",
    10**7: "crores?",
    10**9: "billions?|bn|milliards?|milliarden?|miliard[oi]|bilh(?:ão|ões)|миллиард(?:а|ов)?|млрд",
    10**12: "trillions?|триллион(?:а|ов)?|трлн",
}
SCALE_PATTERN = "|".join(_SCALE_WORDS.values())
_SCALE = re.compile(rf"(?<=[\d}}])(?: ?«(?:{SCALE_PATTERN})»)+", re.IGNORECASE)
_SCALE_NAMES = {scale: re.compile(f"«(?:{names})»", re.IGNORECASE) for scale, names in _SCALE_WORDS.items()}

_CJK_DIGITS = str.maketrans("零〇一二两三四五六七八九", "001223456789")
_CJK_SCALES = {
    character: 10**exponent
    for characters, exponent in (("十십", 1), ("百백", 2), ("千천", 3), ("万萬만", 4), ("亿億억", 8), ("兆조", 12))
    for character in characters
}
# In 千克 and 百分之, the scale is part of a word.
_CJK_SCALE = rf"[{''.join(_CJK_SCALES)}](?![克瓦卡帕焦]|分[之点比]|(?<=千)米)"
_CJK_NUMBER = re.compile(rf"(?:\d{{1,12}}(?:\.\d{{1,12}})? ?(?:{_CJK_SCALE}){{1,2}} ?){{1,6}}(?:\d{{1,5}})?")
_CJK_TOKEN = re.compile(r"[\d.]+|\S")
_SPELLED_CJK_NUMBER = re.compile(
    r"[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]{0,20}(?=[个元人次]?$)"
)


def _evaluate_cjk_number(match: re.Match[str]) -> str:
    terms: list[Decimal] = []
    number = Decimal(0)
    for token in _CJK_TOKEN.findall(match[0]):
        if not (scale := _CJK_SCALES.get(token)):
            number = Decimal(token)
            continue
        while terms and terms[-1] < scale:  # In 3千5百万, 万 applies to both terms.
            number += terms.pop()
        terms.append(number * scale)
        number = Decimal(0)
    return f"{sum(terms, number).normalize():f}"


def convert_cjk_numbers(text: str) -> str:
    """Convert Chinese, Japanese and Korean numbers to digits."""
    if spelled := _SPELLED_CJK_NUMBER.match(text):
        text = "1" * text.startswith("十") + spelled[0].translate(_CJK_DIGITS)
    return _CJK_NUMBER.sub(_evaluate_cjk_number, text)


def convert_scale_words(text: str) -> str:
    """Convert the scale words after a number to factors. The words of `text` are enclosed in « and »."""

    def format_factors(match: re.Match[str]) -> str:
        return "".join(f"*{scale}" for scale, names in _SCALE_NAMES.items() if names.search(match[0]))

    return _SCALE.sub(format_factors, text)
