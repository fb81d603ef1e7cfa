"""Find the final answer in a response. Every scan is linear in the response's length."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import islice
from typing import Literal, get_args

from verl_urlvr.answers import statements
from verl_urlvr.answers.boxes import PLAIN_BOX, Span, find_boxed, trim_span
from verl_urlvr.answers.boxes import find_closing_brace as find_closing_brace
from verl_urlvr.answers.choices import parse_selection
from verl_urlvr.answers.conclusions import read_conclusion
from verl_urlvr.answers.reasoning import MARKER_TOKENS, find_reply, strip_reasoning
from verl_urlvr.answers.text_answers import is_code
from verl_urlvr.errors import ConfigError

Form = Literal["auto", "boxed", "answer_line", "hashes", "tag", "choice"]
FORMS: tuple[Form, ...] = get_args(Form)
AnswerType = Literal["auto", "math", "choice", "text", "exact"]

# "auto" accepts an undelimited answer only within this many characters of the end. An earlier one is an
# intermediate result.
TAIL_LENGTH = 1000
_MAX_SPANS = 16  # Bounds the work on a response that repeats reasoning tags or problems.
_NEXT_PROBLEM_SEARCH_LENGTH = 8000

_LAST_LINE = re.compile(
    r"(?:####(?!#)|A:)(?= *[-−$\\(.*_`]*\d)(?! *\**\d+[.:)] +\**\w)|####(?=\s*(?:\(?[A-J]\)?|-?[\d.,]+)\s*$)"
)
_HASHES = re.compile(r"(?<!#)####(?!#)")
_TAG_NAME = r"(?:final[_ -]?)?answer|ans|final|result|solution"
_CLOSING_TAG = re.compile(
    rf"</(?:{_TAG_NAME})>|\[/(?:{_TAG_NAME})\]|<\|(?:end_of_(?:box|answer)|answer_end)\|>", re.IGNORECASE
)
_OPENING_TAG = re.compile(
    rf"<(?:{_TAG_NAME})(?: \w+=[^<>]{{1,40}})?>|\[(?:{_TAG_NAME})\]|<\|(?:begin_of_(?:box|answer)|answer_start)\|>",
    re.IGNORECASE,
)
_CHOICE = re.compile(
    r"(?:(?i:answer|option|choice)(?: is)?[\s:*$]{1,8}(?:(?i:option|choice) )?|\\boxed\{)"
    r"(?:\\(?:text|math)\w{0,6}\{)?[ (\[]{0,2}(?!(?:I|A) (?!because|since|is\b)[a-z])([A-J])(?![\w'])"
    r"(?![)*]{0,3}(?:,| or| and|/) ?\(?[A-J]\b)"
    r"|(?m:^)[*(]{0,3}([A-J])[*).]{0,4}\s*\Z"
)
_PROBLEM_NOUN = (
    r"Q(?:uestion|UESTION)?|Problem[ae]?|PROBLEM|Problème|Exercise|Example|Task|Instruction|Input|User|USER|Pregunta|"
    r"Frage|Aufgabe|Задача|Вопрос|问题?|题目|例题|問題?|質問|문제|질문"
)
_NEXT_PROBLEM = re.compile(
    rf"\n[#*\[ ]{{0,6}}+(?:(?:(?:Next|New|Another) (?:[Qq]uestion|[Pp]roblem)|{_PROBLEM_NOUN})"
    r" ?#?\d{0,4}(?:\** ?[:：\]]|(?<=\d)[.)]|\.\** (?=[A-Z])|\**(?=\n))"
    r"(?!\W*(?i:wait|did (?:i|we)|is (?:this|that)|that |it |(?:i|we) (?:mis|forgot|made)))|user\n)"
)
_NEXT_TURN = re.compile(
    r"Human:|\. (?:Question|Q): (?=[A-Z])|<\|im_start\|>user|<\|endoftext\|>|<\|user\|>|<｜User｜>|\[INST\]"
)
_REPLY_LABEL = re.compile(r"^[*# ]*+(?:A|Answer)\**:", re.MULTILINE)
_CORRECTION = re.compile(r"\b(?:wait|actually|mistake|oops|correction|(?:final|correct) answer)\b", re.IGNORECASE)
# Lowercase ASCII text after a box can replace its answer only if it has a statement, a closing tag or another box.
_MAY_REPLACE_BOX = re.compile(rf"{statements.KEYWORD_PATTERN}|</|\[/|box")
_FORMAT_REQUEST = re.compile(
    r"\\boxed|<answer>|####|[\"'`]Answer:|Answer: ?[$<\[]|answer is \(?X|step by step", re.IGNORECASE
)

# The arguments are the text, the start and end offsets, `truncated`, and whether to keep the answer verbatim.
_Finder = Callable[[str, int, int, bool, bool], Span | None]


def find(
    response: str,
    *,
    form: Form = "auto",
    pattern: str | None = None,
    truncated: bool = False,
    answer_type: AnswerType = "auto",
    question: str = "",
) -> Span | None:
    """Locate the final answer outside any reasoning block, or return None.

    Args:
        response: The model's output.
        form: The answer format that the prompt requests; one of `FORMS`.
        pattern: A regular expression that replaces `form`. The answer is group 1 of the last match, or the whole
            match if there is no group.
        truncated: The response reached the length limit, so an answer at its very end may be incomplete.
        answer_type: The kind of answer that the question has.
        question: The prompt. Unless it requests a format, a response of a few words is its own answer.

    Raises:
        ConfigError: `form` is unknown or `pattern` does not compile.
    """
    if is_auto := pattern is None and form == "auto":
        if not (reply := find_reply(response)):
            return None
        if box := _match_only_box(response, *reply):
            return Span(box[1], *box.span(1))
    if pattern is not None:
        finder = _build_pattern_finder(pattern)
    elif form in _FINDERS:
        finder = _FINDERS[form]
    else:
        raise ConfigError(f"Unknown answer form {form!r}. Use one of: {', '.join(FORMS)}.")
    verbatim, last_bounds = answer_type == "exact", None
    for start, end in islice(strip_reasoning(response), _MAX_SPANS):
        last_bounds = last_bounds or (start, end)
        span = finder(response, start, end, truncated and end == len(response), verbatim)
        if pattern is None:
            span = _find_before_next_problem(finder, response, start, end, span, verbatim) or span
        if span:
            return span
    if is_auto and not truncated and last_bounds and last_bounds[1] == len(response):
        return _find_unmarked(response, *last_bounds, answer_type, question)
    return None


def extract(
    response: str,
    *,
    form: Form = "auto",
    pattern: str | None = None,
    truncated: bool = False,
    answer_type: AnswerType = "auto",
    question: str = "",
) -> str | None:
    r"""Return the text of the answer that `find` locates with the same arguments, or None.

    >>> extract(r"<think>Is it \boxed{3}?</think> So $x = \boxed{4}$.")
    '4'
    """
    if pattern is None and form == "auto" and (box := PLAIN_BOX.fullmatch(response)):
        return box[1]
    span = find(response, form=form, pattern=pattern, truncated=truncated, answer_type=answer_type, question=question)
    return span and span.text


def is_marker_token(token: str) -> bool:
    """Return whether `token` delimits reasoning or an answer, so that extraction needs it in the decoded text."""
    return token in MARKER_TOKENS or bool(_OPENING_TAG.fullmatch(token) or _CLOSING_TAG.fullmatch(token))


def _match_only_box(text: str, start: int, end: int) -> re.Match[str] | None:
    """Match the box of a typical reply: it is the only one, and no other text can take precedence.

    This is a shortcut. `_find_any_form` and `_find_before_next_problem` would give the same answer.
    """
    if (index := text.find("\\boxed", start, end)) < 0 or not (box := PLAIN_BOX.match(text, index, end)):
        return None
    tail = text[box.end() : end]
    if len(tail) >= len("\\boxed") and (not tail.isascii() or _MAY_REPLACE_BOX.search(tail.lower())):
        return None
    return None if "\\boxed" in box[1] or _has_problem_before_box(text, start, index) else box


def _has_problem_before_box(text: str, start: int, box_index: int) -> bool:
    """Return whether an answer and a new problem may precede the only box. Most replies need no regex search."""
    end = box_index + len("\\boxed{")
    if start < end - TAIL_LENGTH:
        start = end - TAIL_LENGTH
    window = text[start:box_index][: -len("answer is $")]
    if window.isascii() and "nswer" not in window and ("#" not in window or "####" not in window):
        return False
    return bool(_NEXT_PROBLEM.search(text, start, end))


def _find_before_next_problem(
    finder: _Finder, text: str, start: int, end: int, last_span: Span | None, verbatim: bool
) -> Span | None:
    """Return the first answer that another problem follows, as when a base model does not stop."""
    if last_span:
        end = last_span.start
        if end - start < len("A: 1\nQ:\\boxed{"):
            return None
    window_start = max(start, end - _NEXT_PROBLEM_SEARCH_LENGTH)
    box_index = end - len("\\boxed{")
    if text.endswith("\\boxed{", start, end) and text.rfind("\\boxed", window_start, box_index) < 0:
        if not _has_problem_before_box(text, start, box_index):
            return None
    elif not (_NEXT_PROBLEM.search(text, window_start, end) or _NEXT_TURN.search(text, window_start, end)):
        return None
    markers = (islice(pattern.finditer(text, start, end), _MAX_SPANS) for pattern in (_NEXT_PROBLEM, _NEXT_TURN))
    indices = sorted(marker.start() for matches in markers for marker in matches)
    span = next(filter(None, (finder(text, start, index, False, verbatim) for index in indices)), None)
    return None if span and last_span and _is_subquestion_answer(text, start, span, last_span) else span


def _is_subquestion_answer(text: str, start: int, span: Span, last_span: Span) -> bool:
    """Return whether `span` answers a question that the response posed itself, as a step towards `last_span`.

    Then each question has a labelled reply, and the conclusion follows the last reply in another form.
    """
    first_line, last_line = (
        text[max(start, text.rfind("\n", start, item.start) + 1) : item.end] for item in (span, last_span)
    )
    return bool(
        _REPLY_LABEL.match(first_line)
        and "nswer is" not in first_line
        and not _REPLY_LABEL.match(last_line)
        and _REPLY_LABEL.search(text, span.end, last_span.start)
        and _NEXT_PROBLEM.search("\n" + text[start : span.start])
    )


def _locate_answer(text: str, answer: str | None, start: int, end: int) -> Span | None:
    """Return the span of `answer`, which derives from ``text[start:end]``."""
    if not answer:
        return None
    index = text.find(answer, start, end)
    return Span(answer, start, end) if index < 0 else Span(answer, index, index + len(answer))


def _locate_statement(text: str, statement: statements.Statement | None) -> Span | None:
    if statement and "\\boxed" in statement.answer:
        return find_boxed(text, statement.start, statement.end, False)
    return statement and _locate_answer(text, statement.answer, statement.start, statement.end)


def _find_unmarked(text: str, start: int, end: int, answer_type: AnswerType, question: str) -> Span | None:
    if answer_type == "exact" or (answer_type == "text" and is_code(text[start:end])):
        return trim_span(text, start, end)
    if answer_type in ("auto", "math") and _FORMAT_REQUEST.search(question):
        return None
    answer = statements.read_whole_response(text[start:end], answer_type in ("text", "choice"))
    answer = read_conclusion(text[max(start, end - TAIL_LENGTH) : end], question) or answer
    if answer_type == "math" and not (answer and statements.has_value(answer)):
        return None
    span = _locate_answer(text, answer, start, end)
    return span or (_find_choice(text, start, end, False, False) if answer_type == "choice" else None)


def _find_in_box(text: str, start: int, end: int, truncated: bool, verbatim: bool) -> Span | None:
    return find_boxed(text, start, end, truncated)


def _find_labeled(
    label: re.Pattern[str], text: str, start: int, end: int, truncated: bool, verbatim: bool
) -> Span | None:
    for match in list(label.finditer(text, start, end))[: -_MAX_SPANS - 1 : -1]:
        if statement := statements.read_line(text, match.end(), end, truncated, verbatim):
            # As in "Final Answer: The final answer is 5."
            inner = None if verbatim else statements.find_statement(text, statement.start, statement.end, False)
            return _locate_statement(text, inner or statement)
    return None


def _find_in_tag(text: str, start: int, end: int, truncated: bool, verbatim: bool) -> Span | None:
    for opening in list(_OPENING_TAG.finditer(text, start, end))[: -_MAX_SPANS - 1 : -1]:
        if not (closing := _CLOSING_TAG.search(text, opening.end(), end)):
            if not truncated:
                return None
        elif span := _read_tag_content(text, opening.end(), closing.start(), verbatim):
            return span
        end = opening.start()
    return None


def _read_tag_content(text: str, start: int, end: int, verbatim: bool) -> Span | None:
    if verbatim:
        return trim_span(text, start, end)
    content = text[start:end]
    if not is_code(content):
        span = find_boxed(text, start, end, False) or _find_stated(text, start, end, False, False)
        if span or "\\boxed" in content:
            return span
    return _locate_answer(text, statements.clean_answer(content), start, end)


def _find_choice(text: str, start: int, end: int, truncated: bool, verbatim: bool) -> Span | None:
    span = _find_any_form(text, start, end, truncated, False)
    if span and (letters := parse_selection(span.text)):
        return _locate_answer(text, letters, span.start, span.end)
    matches = list(_CHOICE.finditer(text[start:end]))
    if not matches or (truncated and start + matches[-1].end() == end):
        return None
    index = start + matches[-1].start(matches[-1].lastindex or 0)
    return Span(text[index], index, index + 1)


def _find_stated(text: str, start: int, end: int, truncated: bool, verbatim: bool) -> Span | None:
    tail_start = max(start, end - TAIL_LENGTH)
    # "####" is also a Markdown heading and "A:" a choice, so they count only before a number.
    line_start = max(tail_start, text.rfind("\n", tail_start, tail_start + len(text[tail_start:end].rstrip())) + 1)
    label = _LAST_LINE.match(text, line_start, end)
    statement = None if label else statements.find_statement(text, tail_start, end, truncated, verbatim)
    if not label and (index := text.rfind("####", statement.end if statement else tail_start, end)) >= 0:
        label = _LAST_LINE.match(text, index, end)
    return _locate_statement(
        text, statements.read_line(text, label.end(), end, truncated, verbatim) if label else statement
    )


def _find_any_form(text: str, start: int, end: int, truncated: bool, verbatim: bool) -> Span | None:
    box = find_boxed(text, start, end, truncated)
    if box and end - box.end < len("}Answer: C"):
        return box
    tail_start = max(box.end if box else start, end - TAIL_LENGTH)
    has_tag = text.find(">", tail_start, end) >= 0 or text.find("[/", tail_start, end) >= 0
    if (
        has_tag
        and _CLOSING_TAG.search(text, tail_start, end)
        and (tagged := _find_in_tag(text, start, end, truncated, verbatim))
    ):
        return tagged
    if not box:
        return _find_stated(text, start, end, truncated, verbatim)
    # A later statement usually repeats the box. It takes precedence if it selects an option or corrects the box.
    if statement := statements.find_statement(text, tail_start, end, truncated, verbatim):
        is_correction = _CORRECTION.search(text, tail_start, statement.start) and statements.has_value(statement.answer)
        if is_correction or parse_selection(statement.answer):
            return _locate_statement(text, statement) or box
    return box


_FINDERS: dict[str, _Finder] = {
    "auto": _find_any_form,
    "boxed": _find_in_box,
    "answer_line": partial(_find_labeled, statements.LABEL),
    "hashes": partial(_find_labeled, _HASHES),
    "tag": _find_in_tag,
    "choice": _find_choice,
}


@lru_cache(maxsize=32)
def _build_pattern_finder(pattern: str) -> _Finder:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ConfigError(f"The answer pattern {pattern!r} is not a regular expression: {error}.") from error
    group = min(compiled.groups, 1)

    def find_pattern(text: str, start: int, end: int, truncated: bool, verbatim: bool) -> Span | None:
        substring = text[start:end]  # A slice, so that ^ matches just after a reasoning block.
        spans = [match.span(group) for match in compiled.finditer(substring) if match[0] and match[group] is not None]
        if truncated and spans and spans[-1][1] == len(substring):
            spans.pop()
        return trim_span(text, start + spans[-1][0], start + spans[-1][1]) if spans else None

    return find_pattern
