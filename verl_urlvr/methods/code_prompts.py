"""What the methods for code share: prompt templates, reading a program from a response, and structured columns."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import AfterValidator, TypeAdapter

from verl_urlvr.checkers import python_source
from verl_urlvr.checkers.interpreter import Program
from verl_urlvr.errors import DataError
from verl_urlvr.judges.verdicts import find_placeholders
from verl_urlvr.methods.tagged_text import extract_reply, extract_tagged
from verl_urlvr.rewards import Group, Prompt

# Ends a default prompt. A base model continues a document: without this cue it continues the instruction.
RESPONSE_CUE = "\n\nResponse:"


def require_placeholders(*names: str) -> AfterValidator:
    """Return the validator of a prompt option that must have each of the placeholders `names`."""

    def validate_template(template: str) -> str:
        for name in sorted(set(names) - find_placeholders(template)):
            raise ValueError(f"it has no {{{name}}}. Write {{{name}}} where that text goes")
        return template

    return AfterValidator(validate_template)


def build_prompt(template: str, values: Mapping[str, str], **fields: Any) -> Prompt:
    """Return a prompt with `fields`. The placeholders are filled in one pass, so braces in code are not expanded."""
    content = re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)
    return Prompt(messages=[{"role": "user", "content": content}], question=content, **fields)


def extract_solution(response: str) -> str:
    """Return the program between the answer tags, or else in the reply's fenced block."""
    return python_source.extract_code(extract_tagged(response, "answer") or extract_reply(response))


def build_solution_program(response: str, question: str, inputs: Iterable[str]) -> Program | None:
    """Return the response's program with a call for each argument list of `inputs`, or None without a function."""
    source = extract_solution(response)
    name = python_source.find_entry_point(source, question)
    return Program(source, tuple(f"{name}({arguments})" for arguments in inputs)) if name else None


def read_json_column[T](group: Group, name: str, adapter: TypeAdapter[T], expected: str) -> T:
    """Return the column `name`, which is JSON text in training, and may be an object in offline scoring.

    Raises:
        DataError: `adapter` rejects the value. The message says that it must have `expected`.
    """
    value = group.column(name)
    try:
        return adapter.validate_json(value) if isinstance(value, str) else adapter.validate_python(value)
    except ValueError as error:
        raise DataError(f"{name}={value!r:.80} is invalid. It must have {expected}. {error}") from None
