"""Answers that are words or programs, in which order, and in programs whitespace, is significant."""

import re
import textwrap
import unicodedata

from verl_urlvr.answers import words

_CODE = re.compile(
    r"^[ \t]*(?:(?:def|class|for|while|if|elif|else|with|try)\b.{0,200}:[ \t]*\n[ \t]*\S|def \w+\(|print\(|"
    r"(?:from [\w.]+ )?import \w|#include|(?:function|fn|func|public|int|void) [\w ]{1,60}\(|SELECT .{1,200} FROM )",
    re.MULTILINE,
)
_CHEMICAL_FORMULA = re.compile(r"(?=.*\d)(?!.*[A-Z]\(\d)(?:\(?[A-Z][a-z]?(?:[2-9]|[1-9]\d)?(?:\)[2-9])?){2,12}")
_FENCE = re.compile(r"\s*```[\w+]*\n(.*)```\s*", re.DOTALL)
_WORD_LIST = re.compile(r"[^\W\d_]{2,}(?:(?:[,;] ?| ?(?:-?>|→|\\to |\\rightarrow ) ?|[ '-])[^\W\d_]{2,})+")
_WORD_SEPARATOR = re.compile(r"\\[a-z]+|[\W_]+")
_ARTICLE = re.compile(r"^(?:[Tt]he|[Aa]n|a) (?=[^\W\d_]{3})|^A (?=[a-z]{4})")
_PUNCTUATION = re.compile(r"(?<!\d)[.,:;]|[.,:;](?!\d)|[!?\"'“”‘’«»「」。、()]|(?<=[^\W\d])-(?=[^\W\d])")


def normalize_chemical_formula(text: str) -> str | None:
    """Return H2O for H_2O, or None if `text`, which has no markup, is not a chemical formula with a count."""
    formula = re.sub(r"\\ce|[_{} ]", "", text)
    return formula if _CHEMICAL_FORMULA.fullmatch(formula) else None


def is_code(text: str) -> bool:
    """Return whether `text` is a program."""
    return bool(_CODE.search(text))


def normalize_code(text: str) -> str:
    """Remove a program's code fence, common indentation, blank lines and trailing whitespace."""
    fence = _FENCE.fullmatch(text)
    lines = (line.rstrip() for line in (fence[1] if fence else text).splitlines())
    return textwrap.dedent("\n".join(filter(None, lines)))


def normalize_text(text: str) -> str:
    """Normalize free text, which has no markup: remove its case, its punctuation and a leading article."""
    text = _ARTICLE.sub("", unicodedata.normalize("NFKC", text).strip("\"'“”‘’ "))
    return " ".join(_PUNCTUATION.sub(" ", text.casefold()).split()) or text


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`, which has no markup, if it consists of several words and no mathematics.

    Only the order of two words that "and" joins is insignificant, so those are sorted.
    """
    if not _WORD_LIST.fullmatch(text) and not (_ARTICLE.match(text) and text.replace(" ", "").isalpha()):
        return []
    tokens = list(filter(None, _WORD_SEPARATOR.split(_ARTICLE.sub("", text))))
    items = [token.casefold() for token in tokens if token != "and"]
    if words.is_mathematical_phrase(text, items) or all(token.isupper() and len(token) < 4 for token in tokens):
        return []
    if "," not in text and tokens.count("and") == 1:
        return [
            word
            for part in sorted(_ARTICLE.sub("", text).casefold().split(" and "))
            for word in re.findall(r"\w+", part)
        ]
    return items
