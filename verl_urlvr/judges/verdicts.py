"""Parse a judge's verdict, and sanitize the judged text so that it cannot inject one."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from verl_urlvr.answers.reasoning import strip_reasoning

# This contains no parsable verdict, so a judge that only repeats its instructions gives none.
VERDICT_INSTRUCTION = "End with your verdict, the word True or the word False, inside \\boxed{}."

# The ends of a line that states such a verdict. The line break excludes "\\boxed{True} or \\boxed{False}".
VERDICT_STOPS = tuple(
    f"{{{word}}}{end}\n" for word in ("True", "False") for end in ("", ".", "}", "$", "$.", "$$", " $$", " \\]")
)

_WORD_PAIRS = (("true", "false"), ("yes", "no"), ("correct", "incorrect"))
_WORD = "|".join(word for pair in _WORD_PAIRS for word in pair)
_VERDICT = re.compile(
    rf"\\boxed\s{{0,4}}\{{\s*(?:\\(?:text|math)\w{{0,6}}\{{\s*)?({_WORD})\.?\s*\}}\}}?"
    rf"|(?<![a-z])(?:verdict|final decision)[*_ ]{{0,4}}:[\s*_]{{0,8}}({_WORD})(?![a-z]| or\b|/)",
    re.IGNORECASE,
)
_BARE_VERDICT = re.compile(rf"[\s*]*({_WORD})[\s*.]*", re.IGNORECASE)
_ALTERNATIVE_SEPARATOR = re.compile(r"[\s$]*(?:or|/)[\s$]*")
# An endpoint's tokenizer is unknown, so match common model families' special tokens, and the tags of our prompts.
_MARKUP = (
    r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}[|｜]>|\[/?(?:INST|SYSTEM_PROMPT)\]|<</?SYS>>|<(?:start|end)_of_turn>"
    r"|</?(?:s|bos|eos|think|thinking|problem|response|prediction|reference)>"
)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Verdict(NamedTuple):
    """A parsed verdict.

    Attributes:
        accepted: Whether the verdict is positive.
        start: The offset of the verdict's word in the reply.
        words: The positive and the negative word, in the reply's wording and case.
    """

    accepted: bool
    start: int
    words: tuple[str, str]


def parse_verdict(reply: str, *, truncated: bool = False, opening: str = "") -> Verdict | None:
    """Return the last verdict outside reasoning blocks, or None. A `truncated` reply must end with its verdict.

    Args:
        opening: The marker with which the chat template opened a reasoning block, if it did.
    """
    start, end = (max(0, offset - len(opening)) for offset in next(strip_reasoning(opening + reply), (0, 0)))
    matches = list(_VERDICT.finditer(reply, start, end))
    match = matches[-1] if matches else _BARE_VERDICT.fullmatch(reply, start, end)
    if match is None or (truncated and reply[match.end() :].strip(" \n.$*")):
        return None
    if len(matches) > 1 and _ALTERNATIVE_SEPARATOR.fullmatch(reply, matches[-2].end(), match.start()):
        return None
    group = match.lastindex or 0
    word = match[group]
    pair = next((pair for pair in _WORD_PAIRS if word.lower() in pair), None)
    if pair is None:  # Some non-ASCII letters match the pattern under IGNORECASE.
        return None
    match_case = str.upper if word.isupper() else str.lower if word.islower() else str.capitalize
    return Verdict(word.lower() == pair[0], match.start(group), (match_case(pair[0]), match_case(pair[1])))


def find_placeholders(prompt: str) -> set[str]:
    """Return the names of the `{name}` placeholders in `prompt`."""
    return set(_PLACEHOLDER.findall(prompt))


class PromptSanitizer:
    """Fills a prompt's placeholders with text from which chat markup and verdicts are removed."""

    def __init__(self, tokenizer: Any = None) -> None:
        tokens = set()
        if tokenizer is not None:
            # Some tokenizers also add plain words or runs of spaces, which are not markup.
            added_tokens = tokenizer.added_tokens_decoder.values()
            tokens = {token.content for token in added_tokens if token.special or token.content.startswith(("<", "["))}
        special_tokens = sorted(filter(str.strip, tokens), key=len, reverse=True)
        self._markup = re.compile("|".join([*map(re.escape, special_tokens), _MARKUP]))

    def fill_prompt(self, prompt: str, values: Mapping[str, str]) -> str:
        """Fill the placeholders of `prompt` in one pass, so that a placeholder inside a value is not expanded."""
        return _PLACEHOLDER.sub(lambda m: self.sanitize_text(values[m[1]]) if m[1] in values else m[0], prompt)

    def sanitize_text(self, text: str) -> str:
        """Return `text` with no chat markup and no parsable verdict."""
        # Replace instead of deleting: the text around a deletion could form new markup. A verdict keeps its word,
        # which may be the problem's answer.
        return _VERDICT.sub(lambda verdict: f"({verdict[1] or verdict[2]})", self._markup.sub(" ", text))
