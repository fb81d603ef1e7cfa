"""Read answers that a response states in words, as in "Answer: 5" or "so the answer is 5, because ..."."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from verl_urlvr.answers.placeholders import is_placeholder
from verl_urlvr.answers.sentence_extraction import reduce_sentence
from verl_urlvr.answers.text_answers import is_code, normalize_code

MAX_LINE_LENGTH = 1000
_MAX_STATEMENTS = 8
_MAX_SHORT_ANSWER_WORDS = 5

_NOUN = (
    r"answers?|respuesta|resposta|réponse|risposta|antwort|antwoord|ответ|відповідь|odpowiedź|jawaban(?:nya)?|cevap|"
    r"yanıt|svar(?:et)?|odpověď|đáp án|उत्तर|الإجابة|الجواب|คำตอบ"
)
_CJK_NOUN = r"答案|答え|正解|คำตอบ|解答|정답|답|最终结果|正确选项"
_ADJECTIVE = r"(?: (?:final|finale|correcta|correcte|correta|corretta|akhir|النهائية))?"
_OTHER_NOUN = r"(?:final|correct|right|best) (?:option|choice|result|letter)"
_EMPHASIS = r"[*_]{0,3}"
PREPOSITION_PATTERN = r"of|in|on|at|by|to|for|from"
_VERB = (
    r"is|are|(?:would|should|must|will|has to|seems to) be|es|é|è|est|ist"
    r"|lautet|adalah|là|равен|to(?= \d)|هي|هو|คือ"
)
LABEL = re.compile(
    rf"(?:(?:{_NOUN}|{_CJK_NOUN}|答|{_OTHER_NOUN}){_ADJECTIVE}|\bans\.?|^[*#\s]*(?:result|ergebnis|resultado|résultat))"
    rf"(?: \(\w+\))?[*_ \"】\]]{{0,4}}[:：]",
    re.IGNORECASE | re.MULTILINE,
)
_HEADING = (
    rf"^[^\w\n]{{0,12}}_*(?:final |correct |最终)?(?:{_NOUN}"
    rf"|{_CJK_NOUN}){_ADJECTIVE}(?:[ *_\]\r]*$|】|{_EMPHASIS} (?:=>?|->|[–—→]|- ))"
)
_PHRASE = (
    rf"(?:\b(?:{_NOUN})|{_OTHER_NOUN}){_ADJECTIVE}(?: (?:to|for) (?:the|this|your) \w+| here)?{_EMPHASIS} (?:{_VERB})\b"
    rf"|(?:{_CJK_NOUN}){_EMPHASIS} ?(?:应该?|就)?(?:[是为為は은는]|คือ)"
    rf"|(?:故|所以|因此|应|答案)，?选择?(?= ?[(（*$]*[A-J])"
    rf"|(?:{_NOUN})(?: [=–—]|(?<=उत्तर))(?= [-$*\d])"
    r"|\banswer(?:, \w+, is| of| comes(?: out)? to| equals)(?= [-$*\d])"
    r"|(?:\b(?:result is|resultado es|ergebnis ist|résultat est) |结果[是为] ?)(?=[-$*\d][^\n]{0,40}\s*\Z)"
)
_STATEMENT = re.compile(rf"(?P<label>{LABEL.pattern}|{_HEADING})|{_PHRASE}", re.IGNORECASE | re.MULTILINE)
_SELECTION = re.compile(
    r"\b(?:(?i:option|choice) \(?([A-J])\)?\** is (?:the )?(?:correct|right|best)\b"
    r"|I(?:'d| would| will)? (?:choose|pick|select|answer|go with) (?:option )?[*(]*([A-J])\b(?!,? (?:or|and)\b))"
    r"|(?:^|\n|(?<![A-J\d]), |\. |\b(?i:so|thus|hence|therefore) )"
    r"[*$(]*([A-J]"
    r"|-?\d[\d.,/]{0,20}%?)[*$)]* is (?:the|our|my) (?:\w+ )?(?<!wrong )answer\b"
)
# Each match of `_STATEMENT` or `_SELECTION` in ASCII text contains one of these.
KEYWORD_PATTERN = (
    r"ans(?:wer|[:.*])|result|option|choice|letter|choose|pick|select|go with|respuesta|sposta|antwo|ergebnis|jawaban|"
    r"cevap|svar"
)
_KEYWORD = re.compile(KEYWORD_PATTERN)
_HYPOTHESIS = re.compile(r"\b(?:if|might|may|mistake|tempting|common|whether|wrong|incorrect|suppose)\b", re.IGNORECASE)
_SENTENCE_START = re.compile(r".*[.!?。\n]", re.DOTALL)
_FINAL = re.compile(r"\b(?:final|correct|so|thus|therefore)\b", re.IGNORECASE)

_EMOJI = r"[\u2600-\u27bf\u2b50\ufe0f\U0001f300-\U0001faff∎■□]"
_LINE = re.compile(
    rf"(?:[*_]{{1,3}}(?=[\s:：])|as follows|[ \t\r:：,、]|{_EMOJI})*"
    r"(?P<newline>\n\s*(?:[-=]{3,}\s+)?(?:[-*•>] +)?)?"
    r"(?:```[\w+]*\n(?P<fenced>(?s:.*?))```|(?P<line>(?:(?<=\": )|(?<=\":))(?:\"[^\"\n]*\"|[^,}\n]+)(?=\s*[,}])|"
    r"\\\[(?s:.*?)\\\]|\$\$(?s:.*?)\$\$|.*))"
)
_NUMBERED_STEPS = re.compile(r"1\. \S+ \S+ .*\s+2\. ")
_NEXT_BULLET = re.compile(r"\n[ \t]*[-*•] +(.+)")
_LINE_END = re.compile(r"<[|｜][^<>]*>|</(?!(?:b|i|em|strong|su[bp])>)\w+>|(?<=[.$]) I hope\b|\[END FINAL")
_END_TOKEN = re.compile(r"(?:<[|｜](?:im_end|eot_id|end(?:oftext|_of_text|▁of▁sentence)?|return)[|｜]>|</s>)$")
_MATH = re.compile(r"\$\$.+?\$\$|(?<!\\)\$[^$]+\$(?!\d)|\\\(.+?\\\)|\\\[.+?\\\]|\{[^{}]*\}", re.DOTALL)
_ABBREVIATION = (
    r"(?<!\b[A-Z])(?<!\b(?:St|Dr|Mr|Ms|Mt|Jr|sq|vs))(?<!\b(?:Mrs|Jan|Feb|Aug|Oct|Nov|Dec))(?<!\.)(?<!\.[a-z])"
)
_SENTENCE_OPENER = r"(?:The|This|That|It|I|We|Let|Option|Options|Choice|Note|All|Both|Here|Hope|Please|If|In)\b"
_ANSWER_END = re.compile(
    rf"{_ABBREVIATION}\.[*_\"']{{0,3}}\s+(?=[^\sa-z])"
    rf"|\.[*_]{{0,3}}\s+(?={_SENTENCE_OPENER})|(?<=[^\W\d])[!?]\s|(?<=\d)! (?=[A-Z])|[。！]"
    r"|[,;]? [(\[]?(?:because|since|as(?= (?:the|it|we|I|there|shown|expected"
    r"|\w+ed)\b| [\d$])|which|rather than|instead of|"
    r"given that|due to|based on|according to|i\.e\.|porque|car(?= \w)|parce|weil|потому|так как)(?!\w)"
    r"|(?:,|;| and) (?:not|but|so|though|although|while|as|corresponding|obtained|found|I|we|it|that|this)\b"
    r"| \((?=(?:[^()]*\b[a-z]{3,} [^()]*|\d[^()]*[-+×*/=][^()]*|rounded"
    r"|approx\w*\.?|exactly)\)\W*$)(?!or\b|and\b|mod|in base)"
    r"| ?—| [–-]{1,2} (?=[A-Za-z]{2,} [a-z])|[，,] ?(?=[因即其不而也故这])"
    r"|です|である|でした|だ$|になります|となります|입니다|이다| है"
    rf"|(?<=\d)\.(?={_SENTENCE_OPENER})|(?:[,;]| and) (?:the (?:\w+ ){{1,2}}(?:is|are|was)|(?:exactly|just) as)\b"
    rf"|，(?![^，]*[\d或和])(?=[\u4e00-\u9fff]{{3}})| ?{_EMOJI}"
)
_INCOMPLETE_PHRASE = re.compile(rf"\w (?:{PREPOSITION_PATTERN}|upon|with|about)$")
_PAIRED_EMPHASIS = re.compile(r"(?<![a-zA-Z\d)}*_^])(\*{1,3}|_{1,3})(?=[^\s*_])(.+?)(?<=[^\s*_^])\1(?![a-zA-Z\d(*_])")
_HTML_EMPHASIS = re.compile(r"</?(?:b|i|em|strong)>")
_EDGE_EMPHASIS = re.compile(r"^(?:\*{2,3}|__)(?!.*(?:\*\*|__))|(?<![*_^])(?:\*{2,3}|__)$")
_LEADING_ADVERB = re.compile(
    r"^(?:(?:therefore|thus|then|clearly|simply|just|indeed|actually|definitely|probably|likely|still|exactly|"
    r"approximately|about|roughly|equal to|it's),? )+"
    r"|^(?:(?:la|el|a|die) )?(?:(?:opción|opção|opzione|вариант) )?(?=(?-i:\(?[A-J]\)?)$)",
    re.IGNORECASE,
)
_DELIMITERS = [
    ("$$", "$$"),
    ("==", "=="),
    (r"\(", r"\)"),
    (r"\[", r"\]"),
    *("$$", "``", "''", '""', "‘’", "“”", "「」", "«»", "„“"),
]
_NON_ANSWER = re.compile(
    r"(?:not(?! (?:possible|defined|enough))|hard|difficult|unclear|unknown"
    r"|impossible to|correct|right|wrong|incorrect|"
    r"helpful|clear|obvious|consistent|reasonable|given|shown|below|above"
    r"|as follows|in the|to be|that|what|\w+ed (?:by|as|in|to)|"
    r"an? (?:integer|number|whole)|unique|verified|confirmed|the same|one of|going|supposed|needed|required|boxed|"
    r"(?:expressed|written|rounded)|difícil|difficile|schwer|unklar"
    r"|inconnue)\b(?! ?\d)|多少|什么|哪|何|分か|わか|不明|不确定|무엇|.*[?？]$",
)
_OPENER = re.compile(
    r"(?:let(?:'s| us| me)|first(?:ly)?,|step \d|to (?:find|solve|determine|answer|calculate|compute)|"
    r"(?:we|i) (?:first|need to|start|begin|will|must|can|should)|我们|首先|让我)",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"(?:(?:sorry|hm+|um+|well|ok(?:ay)?|sure|wait|so|the|thanks?(?: you)?|hello|unsure|nothing|n/a)$|sorry\b|not sure|"
    r"no (?:idea|answer|clue)|i(?: do|'m| am| can| could| have| give| need"
    r"| think$)\w*(?:'t)?\b(?!.*\d)|.*不知道|.*无法确定)",
    re.IGNORECASE,
)
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2,}")
_LONG_CJK = re.compile(r"[\u3040-\u9fff]{9}|[，、].*[\u3040-\u9fff]{4}")
_PROSE = re.compile(r"(?!(?:the|an?|all|no) )[a-zа-я]\w+ \w+ \w|.*(?:ません|ない|不|没)")
_VALUE = re.compile(r"\d|\\[a-z]|^\W*(?:[Oo]ption )?\(?[A-J]\b(?! [a-z])|[+=^]")


class Statement(NamedTuple):
    """A stated answer, with the offsets of its label and of the line that holds it."""

    answer: str
    label_start: int
    start: int
    end: int


def has_value(answer: str) -> bool:
    """Return whether `answer` has a number, a formula or an option's letter, and is not a sentence."""
    return bool(_VALUE.search(answer)) and not _is_long(answer)


def _is_long(answer: str) -> bool:
    return len(_WORD.findall(_MATH.sub(" ", answer))) > _MAX_SHORT_ANSWER_WORDS or bool(_LONG_CJK.search(answer))


def strip_delimiters(answer: str) -> str:
    """Strip the period, emphasis, quotation marks and math delimiters around an answer."""
    answer = _HTML_EMPHASIS.sub("", answer)
    for _ in range(6):
        answer = answer.strip()
        if answer.endswith((".", "。", ",")) and not answer.endswith(("..", ".m.", "\\right.", "\\,")):
            answer = answer[:-1]
            continue
        plain = (
            _EDGE_EMPHASIS.sub("", _PAIRED_EMPHASIS.sub(r"\2", answer)) if len(answer) <= MAX_LINE_LENGTH else answer
        )
        for left, right in _DELIMITERS:
            if plain.startswith(left) and plain.endswith(right) and left not in plain[len(left) : -len(right)]:
                plain = plain[len(left) : -len(right)]
                break
        if plain == answer:
            break
        answer = plain
    return answer.strip()


def cut_trailing_text(line: str) -> str:
    """Remove what follows the answer: a further sentence, a reason, a remark in parentheses or an emoji."""
    masked = _MATH.sub(lambda match: "0" * len(match[0]), line)
    ends = (match.start() for match in _ANSWER_END.finditer(masked, 1))
    answer = line[: next(ends, len(line))]
    return re.sub(r"(?<=[^\W\d]{2})!+$|(?<=\*\*)!$", "", answer.rstrip())


def clean_answer(text: str) -> str | None:
    """Return the answer in `text`, the content of a tag or of a line, or None if it has none."""
    if is_code(text):
        return normalize_code(text)
    if len(text) <= MAX_LINE_LENGTH:
        text = strip_delimiters(_LEADING_ADVERB.sub("", strip_delimiters(text)))
        if _REFUSAL.match(text) and " " in text:
            return None
        text = strip_delimiters(reduce_sentence(text))
    return None if is_placeholder(text) or text.count("{") > text.count("}") else text


def read_line(text: str, start: int, end: int, truncated: bool, verbatim: bool) -> Statement | None:
    """Read the answer on the rest of the line at `start`, or on the next line if that is empty."""
    match = _LINE.match(text, start, end)
    assert match
    line_start, line_end = match.span("line" if match["fenced"] is None else "fenced")
    if marker := _LINE_END.search(text, line_start, line_end):
        line_end = marker.start()
    line = text[line_start:line_end]
    if match["newline"] and _NUMBERED_STEPS.match(text, line_start, end):
        return None
    if match["newline"] and match["newline"].strip():  # A list of several values.
        while (
            (bullet := _NEXT_BULLET.match(text, line_end, end)) and has_value(bullet[1]) and len(line) < MAX_LINE_LENGTH
        ):
            line, line_end = f"{line}, {bullet[1]}", bullet.end()
    is_literal = verbatim or match["fenced"] is not None or len(line) > MAX_LINE_LENGTH
    kept = line if is_literal else cut_trailing_text(line)
    if kept != line and _INCOMPLETE_PHRASE.search(kept) and not has_value(kept):  # The cut is inside a phrase.
        return None
    if truncated and line_end == end and len(kept) >= len(line.rstrip()) - 1:
        return None
    if not is_literal and text[max(0, start - 20) : start].count("*") % 2 and kept.count("*") == 1:
        kept = kept.rstrip(". ").removesuffix("*")  # *Answer: 5*
    answer = (None if is_placeholder(kept) else kept.strip()) if verbatim else clean_answer(kept)
    if answer and not is_literal:
        # A label may also open a worked solution.
        is_continued = bool(line[len(kept) :].strip(". ") or text[line_end:end].strip())
        is_opener = _OPENER.match(kept.strip("* ")) and (is_continued or not has_value(answer))
        if is_opener or answer.endswith(":") or (match["newline"] and _is_long(answer) and not _VALUE.match(answer)):
            return None
    return Statement(answer, start, line_start, line_end) if answer else None


def _iterate_statements(
    text: str, start: int, end: int, truncated: bool, verbatim: bool
) -> Iterator[tuple[Statement, bool]]:
    """Yield each statement, last first, and whether it is definite."""
    for label in list(_STATEMENT.finditer(text[start:end]))[: -_MAX_STATEMENTS - 1 : -1]:
        if not (statement := read_line(text, start + label.end(), end, truncated, verbatim)):
            continue
        answer = statement.answer
        prefix = _SENTENCE_START.sub("", text[max(start, start + label.start() - 100) : start + label.start()], count=1)
        is_rejected = _NON_ANSWER.match(
            text[statement.start : statement.end].strip("*_ ")[:MAX_LINE_LENGTH].partition(". ")[0]
        )
        is_declared = label["label"] or _FINAL.search(prefix + label[0])
        is_prose = not has_value(answer) and _PROSE.match(answer) and not is_declared
        if not label["label"] and (is_rejected or is_prose or answer.startswith("not ")):
            continue
        is_hypothetical = not label["label"] and _HYPOTHESIS.search(prefix) and not _FINAL.search(prefix)
        is_definite = label["label"] or has_value(answer) or (is_declared and not _is_long(answer))
        yield statement._replace(label_start=start + label.start()), bool(is_definite and not is_hypothetical)


def find_statement(text: str, start: int, end: int, truncated: bool, verbatim: bool = False) -> Statement | None:
    """Return the last definite statement of an answer in ``text[start:end]``, or else the last tentative one."""
    lowercase = text[start:end].lower()  # The keyword search is much faster than the full patterns.
    if lowercase.isascii() and not _KEYWORD.search(lowercase):
        return None
    tentative = None
    for statement, is_definite in _iterate_statements(text, start, end, truncated, verbatim):
        if is_definite:
            return statement
        tentative = tentative or statement
    if tentative or not (selections := list(_SELECTION.finditer(text, start, end))):
        return tentative
    group = selections[-1].lastindex or 0
    return Statement(selections[-1][group], selections[-1].start(), *selections[-1].span(group))


def read_whole_response(text: str, is_any_length: bool) -> str | None:
    """Return the answer of a response that consists of nothing else, such as "Paris." or "It is Paris".

    Args:
        is_any_length: Accept any single line, not only a few words.
    """
    line = _END_TOKEN.sub("", text.strip()).strip()
    if "\n" in line or len(line) > MAX_LINE_LENGTH or re.search(r"[?？:]$|<[|/\w]|\\boxed|^#", line):
        return None
    if _STATEMENT.search(line) or _OPENER.match(line) or _REFUSAL.match(strip_delimiters(line)):
        return None
    # In "Adding them, we get 5", the answer follows the comma.
    answer = clean_answer(line if ", we " in line else cut_trailing_text(line))
    if (
        answer
        and not is_any_length
        and (_is_long(line) or "=" in answer[3:] or re.search(r"\b(?:is|are|I|we)\b", answer))
    ):
        return None
    return answer
