"""Read the conclusion of a response that does not mark its answer, because the prompt requests no format."""

import re

from verl_urlvr.answers.sentence_extraction import SENTENCE_END
from verl_urlvr.answers.statements import PREPOSITION_PATTERN, clean_answer, cut_trailing_text, has_value

_QUESTION_END_LENGTH = 1000

_CLOSING_OFFER = re.compile(r"\n\s*(?:Let me know|I hope|Hope this|Feel free|Would you like)[^\n]*\s*\Z")
_BOLD = r"\*{2,3}[^*\n]+\*{2,3}"
_COPULA = r"is|are|was|were|equals"
_EMPHASIZED = rf"(?P<answer>{_BOLD}(?:(?:,|,? and) {_BOLD})*)(?P<after>[^*]*)"
_EMPHASIZED_PREDICATE = re.compile(rf"(?P<before>[^*]*\b(?:{_COPULA}|be|of|get|gives) (?:[a-z]+ )?){_EMPHASIZED}")
_EMPHASIZED_VALUE = re.compile(
    rf"(?P<before>[^*]*\b(?:needs?|{PREPOSITION_PATTERN}) (?:[a-z]+ )?|(?=\*+[^*]*[=≈])){_EMPHASIZED}"
)
_STATED_VALUE = re.compile(
    rf"(?P<before>[^\d=]* (?:{_COPULA}) (?:about |approximately )?)(?P<answer>[-−$]?\d[^=]*)(?P<after>\.)"
)
_ASKS_NUMBER = re.compile(r"\d|\b(?:how (?:many|much|long|far|old|fast)|when|year|date)\b", re.IGNORECASE)
_HEDGE = re.compile(
    r"\b(?:not|never|or|if|unless|might|may(?! \d)(?<!\d may)|could|maybe|perhaps|wrong|incorrect|suppose|need to)\b"
    r"|n't|\?|:$",
    re.IGNORECASE,
)
# "Can you ...?" is a request, and "Is it A or B?" is a choice.
_YES_NO_QUESTION = re.compile(
    r"(?:^|[.?:,] |\n)(?:(?:is|are|was|were|do|does|did|has|have)\b|(?:can|could|will|would|should|must)\b(?! you))"
    r"(?:(?! or )[^?.\n]){1,300}\?",
    re.IGNORECASE,
)
_VERDICT = re.compile(r"(?:^|\n|\b(?:So|Thus|Therefore|Hence),? )\**([Yy]es|[Nn]o)\**(?:[.!]|,(?! wait))")


def read_conclusion(text: str, question: str) -> str | None:
    """Return the answer with which the complete reply `text` concludes, or None.

    That is the verdict on a yes-or-no `question`, or the only bold text of the last line. If `question` asks for a
    number, it may also be the value that the last sentence states. A negated or hedged sentence has no answer.
    """
    text, question = _CLOSING_OFFER.sub("", text).strip(), question[-_QUESTION_END_LENGTH:]
    verdicts = _VERDICT.findall(text)
    if len({verdict.lower() for verdict in verdicts}) == 1 and _YES_NO_QUESTION.search(question):
        return verdicts[-1]
    line = text.rpartition("\n")[2]
    if match := _EMPHASIZED_PREDICATE.fullmatch(line):
        return _read_unhedged_answer(match)
    if not _ASKS_NUMBER.search(question):
        return None
    match = _EMPHASIZED_VALUE.fullmatch(line) if "**" in line else _STATED_VALUE.fullmatch(SENTENCE_END.split(line)[-1])
    answer = match and _read_unhedged_answer(match)
    return answer if answer and has_value(answer) else None


def _read_unhedged_answer(match: re.Match[str]) -> str | None:
    clause = match["before"].rpartition(". ")[2]
    if _HEDGE.search(clause + match["answer"] + match["after"]):
        return None
    return clean_answer(cut_trailing_text(match["answer"]))
