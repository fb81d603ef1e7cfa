"""Recognize text that stands where an answer should be, but is none."""

import re

_MAX_PLACEHOLDER_LENGTH = 80
_CONTENT = re.compile(
    r"\\(?:[hv]?phantom\{[^{}]*\}|text\w*|math(?:rm|bf)|mbox|boxed|q?quad|[cl]?dots|[ ,;:!()\[\]])|([^\s{}$~.*_?…:：`])"
)
_MARKUP = re.compile(r"\\(?:text\w*|math\w+|mbox)|[\W_]+")
_NOUN = r"(?:answers?|result|solution|letter|choice|option|response|placeholder|答案)"
_MODIFIER = r"(?:put|insert|write|enter|your|the|my|a|final|correct|numeric|numerical|short|option|你的|最终)"
_PLACEHOLDER = re.compile(
    rf"(?:{_MODIFIER} ?)*(?:{_NOUN}(?: {_NOUN})?(?: goes)? here|answers?|placeholder|答案)"
    rf"|(?:{_MODIFIER} )*(?:your|insert|final|correct) (?:{_NOUN}|number"
    rf"|value)(?: here)?|(?:number|value) here|tbd|todo"
)
# A template's variable, such as $LETTER, <number> or [option].
_VARIABLE = re.compile(rf"(?:[$<\[]|\\?\{{)(?:{_MODIFIER}[ _])*(?:{_NOUN}|number|value|integer)(?:[$>\]]|\\?\}})?\.?")
_TRIGGER = re.compile(r"nswer|here|esult|olution|etter|hoice|ption|umber|alue|espons|nteger|holder|t[bo]d|答案")


def is_placeholder(text: str) -> bool:
    """Return whether `text` is only markup, or echoes a prompt's placeholder such as "answer here"."""
    if text in ("(X)", "xxx") or not any(match[1] for match in _CONTENT.finditer(text)):
        return True
    if len(text) > _MAX_PLACEHOLDER_LENGTH or not _TRIGGER.search(text := text.lower()):
        return False
    return bool(_VARIABLE.fullmatch(text) or _PLACEHOLDER.fullmatch(" ".join(_MARKUP.sub(" ", text).split())))
