"""Extract final answers from responses, and compare them by canonical keys.

These functions are thread-safe, and never execute model output as code.
"""

from verl_urlvr.answers.boxes import Span
from verl_urlvr.answers.canonical_keys import Key
from verl_urlvr.answers.extraction import AnswerType, Form, extract, find
from verl_urlvr.answers.grading import grade, grades
from verl_urlvr.answers.vote_keys import equivalent, key, keys
from verl_urlvr.answers.worker import LimitError

__all__ = [
    "AnswerType",
    "Form",
    "Key",
    "LimitError",
    "Span",
    "equivalent",
    "extract",
    "find",
    "grade",
    "grades",
    "key",
    "keys",
]
