"""Find, parse and format the options of multiple-choice problems."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from verl_urlvr.data.cells import cell_to_text, parse_collection
from verl_urlvr.data.columns import OPTION_LABEL_COLUMNS, is_label_column, normalize_name
from verl_urlvr.data.problem import Record
from verl_urlvr.errors import DataError

_LIST_COLUMN = re.compile(
    r"(?:(?!(?:n|num|number|count|has)_)\w+_)?(?:choices|options)"
    r"|endings|candidates|alternatives|mc1_targets|target_scores|multiple_choice_targets|选项"
)
_OPTION_COLUMN = re.compile(
    r"(?:(option|opt|op|choice|ending|alternative|选项|(?:mc_)?answer|ans|sol)_?)?([a-j]|\d\d?)"
)
# Without a column that selects one of them, these are several correct answers.
_LABEL_PREFIXES = ("answer", "ans", "sol")
_DISTRACTOR_COLUMN = re.compile(r"(?:distractor|(?:incorrect|wrong)(?:_(?:answer|option|choice))?)s?_?(?:\d+|[a-j])?")
_MARKER = re.compile(r"^[(（\[]?([A-Za-z]|\d\d?(?=\)|\.\s)) ?[.):：\]）．、]")
_HINT = "Name the options with --options-column, or set it to none."


@dataclass(frozen=True, slots=True)
class Choices:
    """The options of one problem.

    Attributes:
        texts: The options in the order of the file, with None for an empty cell.
        keys: The lower-case name of each option in the file, if it has names.
        correct: The indices of the correct options, if the file marks them among the options.
        is_listed: Whether the question already lists the options.
    """

    texts: Sequence[str | None]
    keys: Sequence[str] = ()
    correct: tuple[int, ...] | None = None
    is_listed: bool = False

    def format_lines(self) -> str:
        """Return one line per option, as `A. text`."""
        return "\n".join(map("{}. {}".format, ascii_uppercase, filter(None, self.texts)))

    def format_label(self, indices: Collection[int]) -> str | None:
        """Return the letters that `format_lines` gives to `texts[index]` for each of `indices`, as `A, C`."""
        present = (index for index, text in enumerate(self.texts) if text)
        return (
            ", ".join(letter for letter, index in zip(ascii_uppercase, present, strict=False) if index in indices)
            or None
        )


def find_distractor_columns(columns: Collection[str]) -> tuple[str, ...]:
    """Return the columns of incorrect options."""
    return tuple(column for column in columns if _DISTRACTOR_COLUMN.fullmatch(normalize_name(column)))


def find_option_columns(columns: Collection[str]) -> tuple[str, ...]:
    """Return one column that holds all options, or one column per option in order, or no column."""
    names = {normalize_name(column): column for column in columns}
    has_selector = not OPTION_LABEL_COLUMNS.isdisjoint(names)
    if list_names := [name for name in names if _LIST_COLUMN.fullmatch(name)]:
        return (names[min(list_names, key=lambda name: (name not in ("choices", "options"), len(name)))],)
    series: dict[str, dict[str, str]] = {}
    for name, column in names.items():
        if match := _OPTION_COLUMN.fullmatch(name):
            series.setdefault(match[1] or "", {})[match[2]] = column
    for prefix, members in series.items():
        suffixes = sorted(members, key=_make_sort_key)
        if prefix:
            is_options = has_selector or prefix not in _LABEL_PREFIXES or (suffixes[0] == "a" and "answer" in names)
        else:
            is_options = suffixes[0] == "a"
        if is_options and _is_sequence(suffixes):
            return tuple(map(members.__getitem__, suffixes))
    return (names["answers"],) if has_selector and "answers" in names else ()


def _make_sort_key(key: str) -> tuple[int, str]:
    return len(key), key


def _is_sequence(keys: Sequence[str]) -> bool:
    """Return whether `keys` has several items, and counts from `a`, 0 or 1."""
    count = len(keys)
    sequences = (ascii_uppercase.lower()[:count], map(str, range(count)), map(str, range(1, count + 1)))
    return count > 1 and any(list(keys) == list(sequence) for sequence in sequences)


def read_choices(record: Record, columns: Sequence[str], correct_column: str | None, question: str) -> Choices | None:
    """Return the options of `record`, or None if it has none.

    Args:
        correct_column: The column of the correct option, if `columns` hold only the incorrect ones.
        question: The text that may already list the options. It also seeds their shuffling.

    Raises:
        DataError: A cell cannot be split into 2 to 26 options.
    """
    flags: list[bool] | None = None
    keys: list[str] = []
    if correct_column:
        texts = [text for column in columns for text in _read_distractors(record[column], column)]
        if not any(texts):
            return None
        if (correct_text := cell_to_text(record[correct_column])) is None:
            raise DataError(f"{correct_column!r} is empty, so no option is correct. Fill it, or remove the row.")
        texts, flags = [correct_text, *texts], [True] + [False] * len(texts)
    elif len(columns) == 1:
        texts, keys, flags = _parse_cell(record[columns[0]], columns[0])
    elif _has_operands(record, columns):
        return None
    else:
        texts, keys = [cell_to_text(record[column]) for column in columns], list(map(normalize_name, columns))
    if not (count := sum(map(bool, texts))):
        return None
    if not 2 <= count <= len(ascii_uppercase):
        raise DataError(f"{', '.join(map(repr, columns))} must hold 2 to 26 options, and not {count}. {_HINT}")
    texts, keys = _strip_markers(texts, keys)
    listed = _find_listed_options(question, list(filter(None, texts)))
    if flags is None:
        return Choices(texts, keys, is_listed=listed == list(filter(None, texts)))
    correct_texts = {text for text, is_correct in zip(texts, flags, strict=False) if is_correct}
    # Files put the correct option first. This order depends only on the texts, and not on which one is correct.
    shuffled = sorted(
        set(filter(None, texts)), key=lambda text: hashlib.sha256(f"{question}\0{text}".encode()).digest()
    )
    order = listed or (list(filter(None, texts)) if keys else shuffled)
    return Choices(order, (), tuple(index for index, text in enumerate(order) if text in correct_texts), bool(listed))


def _has_operands(record: Record, columns: Sequence[str]) -> bool:
    """Return whether `columns` are a, b and perhaps c, with numbers, and the label is not one of those letters."""
    if tuple(columns) not in (("a", "b"), ("a", "b", "c")):
        return False
    has_letter = any(is_label_column(name) and str(value).strip().lower() in columns for name, value in record.items())
    return not has_letter and all(re.fullmatch(r"[-+\d./]*", cell_to_text(record[name]) or "") for name in columns)


def _read_distractors(value: Any, column: str) -> list[str | None]:
    if normalize_name(column).endswith("s"):
        value = parse_collection(value)
        value = _split_text(value) if isinstance(value, str) else value
        return list(map(cell_to_text, value if isinstance(value, list) else [value]))
    # A grade in a column named `incorrect` is not an option.
    return (
        [] if normalize_name(column) in ("incorrect", "wrong") and not isinstance(value, str) else [cell_to_text(value)]
    )


def _parse_cell(value: Any, column: str) -> tuple[list[str | None], list[str], list[bool] | None]:
    """Return the texts, the keys and the correctness flags of the options in one cell. The last two are optional."""
    value = parse_collection(value)
    if cell_to_text(value) is None or value == {}:
        return [], [], None
    if isinstance(value, str):
        value = _split_text(value)
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        value = {name: [item.get(name) for item in value] for name in value[0]}
    if isinstance(value, list):
        return list(map(cell_to_text, value)), [], None
    if isinstance(value, dict):
        fields = {normalize_name(str(name)): item for name, item in value.items()}

        def get_list(*names: str) -> list[Any]:
            return next((fields[name] for name in names if isinstance(fields.get(name), list)), [])

        if texts := get_list("text", "choices", "content", "value", "option", "answer", "atext"):
            keys = [str(key).strip().lower() for key in get_list("label", "key", "letter", "id", "aid")]
            flags = get_list("labels", "correct", "is_correct")
            if not {type(flag) for flag in flags} <= {int, bool}:
                keys, flags = [str(key).lower() for key in flags], []
            return list(map(cell_to_text, texts)), keys, list(map(bool, flags)) or None
        keys = sorted(fields, key=_make_sort_key)
        if normalize_name(column) == "target_scores":
            return list(map(cell_to_text, value)), [], [score == 1 for score in value.values()]
        if all(len(key) == 1 or _OPTION_COLUMN.fullmatch(key) for key in keys):
            return [cell_to_text(fields[key]) for key in keys], keys, None
    raise DataError(f"the column {column!r} contains {value!r:.60}, which is not a list of options. {_HINT}")


def _split_text(text: str) -> list[str]:
    """Split options that share one string, at their markers or else at one kind of separator."""
    text = text.strip()
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and all(map(_MARKER.match, lines)) and _strip_markers([*lines], [])[1]:
        return lines
    if _MARKER.match(text):
        # MathQA writes `a ) 38 , b ) 27`.
        options = list(_parse_listed_options(re.sub(r"(^|, )([a-z]) \)", r"\1\2)", text)).values())
        if options and text.rstrip(",;").endswith(options[-1]):
            return options
    return next((text.split(separator) for separator in ("\n", "|", ";", ", ") if separator in text), [text])


def _parse_listed_options(text: str) -> dict[str, str]:
    from verl_urlvr.answers.choices import parse_options

    return parse_options(text)


def _strip_markers(texts: list[str | None], keys: list[str]) -> tuple[list[str | None], list[str]]:
    """Remove markers such as `(A)` if every option starts with the next one. They become the keys."""
    markers = [_MARKER.match(text) for text in texts if text]
    marker_keys = [marker[1].lower() if marker and marker.string[marker.end() :] else "" for marker in markers]
    if not _is_sequence(marker_keys):
        return texts, keys
    stripped = [text and _MARKER.sub("", text, count=1).strip() for text in texts]
    return stripped, keys or (marker_keys if all(texts) else [])


def _find_listed_options(question: str, texts: list[str]) -> list[str] | None:
    """Return `texts` in the order in which `question` lists them with letters, or None if it does not."""
    if not all(text in question for text in texts):
        return None
    options, by_length = _parse_listed_options(question), sorted(texts, key=len, reverse=True)
    if texts == list(options):  # The cell has only the letters.
        return texts
    listed = [next((text for text in by_length if option.startswith(text)), "") for option in options.values()]
    return listed if sorted(listed) == sorted(texts) else None
