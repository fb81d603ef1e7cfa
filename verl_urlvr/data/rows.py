"""Convert rows to problems."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from verl_urlvr.checkers import registry
from verl_urlvr.data import cells, passages
from verl_urlvr.data.choices import Choices, read_choices
from verl_urlvr.data.columns import MEDIA_COLUMNS, METADATA_COLUMNS, REPHRASING_PATTERN, is_label_column, normalize_name
from verl_urlvr.data.layout import Layout, find_layout
from verl_urlvr.data.limits import MAX_COLUMNS
from verl_urlvr.data.messages import parse_messages, parse_rendered_chat, strip_instructions
from verl_urlvr.data.options import DataOptions
from verl_urlvr.data.parquet import RESERVED_FIELDS
from verl_urlvr.data.problem import Messages, Problem, Record, problem_id
from verl_urlvr.data.templates import format_base_prompt, format_countdown_question, render_prompt
from verl_urlvr.errors import DataError

MAX_QUESTION_CHARS = 4_000_000


@dataclass(slots=True)
class Prompt:
    """The question without instructions, the messages that ask it, and any separately stored options."""

    question: str
    messages: Messages
    choices: Choices | None


class RowReader:
    """Read the rows of one source. JSON rows may differ in their keys, so each set of keys has its own layout."""

    def __init__(self, options: DataOptions, source_name: str, *, is_prepared: bool, is_json: bool = False) -> None:
        self.is_json = is_json
        self.options, self.source_name, self.is_prepared = options, source_name, is_prepared
        self.requested_columns = {normalize_name(name) for name in options.keep_columns}
        self.layouts: dict[tuple[str, ...], Layout] = {}
        self.columns: dict[str, None] = {}
        self.withheld_columns: dict[str, None] = {}
        self.option_columns: dict[str, None] = {}
        self.context_columns: dict[str, None] = {}
        self.latex_repair_count = 0

    def normalize_record(self, record: Record) -> tuple[Record, Layout]:
        """Return `record` with JSON's LaTeX restored and ARC's question object flattened, and its layout."""
        if isinstance(question := record.get("question"), dict) and "stem" in question:
            record = {**question, **record, "question": question["stem"]}
            del record["stem"]
        layout = self.get_layout(record)
        for column in layout.text_columns if self.is_json else ():
            value = record[column]
            if isinstance(value, str | list | dict) and (restored := cells.restore_latex(value)) != value:
                self.latex_repair_count += 1
                record = record | {column: restored}
        return record, layout

    def get_layout(self, record: Record) -> Layout:
        """Return the cached layout for the keys of `record`, and add its column names to `columns`.

        Raises:
            DataError: The question column is missing, a column is ambiguous, or there are too many.
        """
        columns = tuple(record)
        if isinstance(info := record.get("extra_info"), dict) and not info.keys() <= self.columns.keys():
            self._record_columns(info)
        if columns not in self.layouts:
            self._record_columns(columns)
            self.layouts[columns] = find_layout(columns, self.options)
        return self.layouts[columns]

    def _record_columns(self, columns: Iterable[str]) -> None:
        self.columns.update(dict.fromkeys(columns))
        if len(self.columns) > MAX_COLUMNS:
            raise DataError(f"more than {MAX_COLUMNS} columns, which is the limit. Use one row per problem.")

    def read_prompt(self, record: Record, layout: Layout, *, is_base_model: bool) -> Prompt | None:
        """Return the prompt of `record`, or None if its question is empty."""
        question, messages = self._read_question(record, layout)
        if not question:
            return None
        content, choices = messages[-1]["content"] if messages else question, None
        if layout.context or layout.options or layout.ambiguous:
            visible_text = "\n".join(message["content"] for message in messages) if messages else question
            before, after, choices = self.read_additions(record, layout, visible_text)
            for column in layout.ambiguous:
                if not (isinstance(record[column], str) and question in record[column]):
                    passages.check_ambiguous_cell(record[column], column, before + visible_text + after)
            question, content = before + question + after, before + content + after
        if len(question) > MAX_QUESTION_CHARS:
            raise DataError(f"the question is over {MAX_QUESTION_CHARS:,} characters, which is the limit. Remove it.")
        if messages is None or self.options.template != "auto":
            default = layout.template or ("choice" if choices and not choices.is_listed else "boxed")
            content = render_prompt(question, self.options.template, base=is_base_model, default=default)
        elif is_base_model and strip_instructions(content) != content.strip():
            content = format_base_prompt(content)
        return Prompt(question, [*(messages or [])[:-1], {"role": "user", "content": content}], choices)

    def _read_question(self, record: Record, layout: Layout) -> tuple[str, Messages | None]:
        """Return the text of the question, and its messages if the row has any."""
        cell = cells.parse_nested_cell(record.get(layout.question or ""))
        messages = self._read_messages(cell, layout.question)
        if messages is not None:
            info = record.get("extra_info")
            stored_question = info.get("question") if isinstance(info, dict) else None
            question = stored_question if isinstance(stored_question, str) else ""
            question = question if self.is_prepared else question.strip()
            return question or strip_instructions(messages[-1]["content"]), messages
        if layout.question is None and layout.countdown:
            return format_countdown_question(*cells.parse_countdown(*map(record.get, layout.countdown))), None
        if isinstance(cell, dict) or (isinstance(cell, list) and len(cell) > 1):
            raise DataError(
                f"the column {layout.question!r} contains {cell!r:.60}, which is neither text nor chat messages. "
                "Use one row per problem, or name another column with --question-column."
            )
        if layout.chat is None:
            return cells.cell_to_text(cell) or "", None
        chat_cell = cells.parse_nested_cell(record[layout.chat])
        return cells.cell_to_text(cell) or "", None if isinstance(chat_cell, str) else self._read_messages(
            chat_cell, layout.chat
        )

    def _read_messages(self, cell: Any, column: str | None) -> Messages | None:
        messages = parse_messages(cell)
        text = messages[-1]["content"] if messages else cell
        # With --style base no chat template is applied, so the text's own markup is the only one.
        if self.is_prepared or self.options.style == "base" or not isinstance(text, str):
            return messages
        rendered = parse_rendered_chat(text, str(column))
        return [*(messages or [])[:-1], *rendered] if rendered else messages

    def read_additions(self, record: Record, layout: Layout, text: str) -> tuple[str, str, Choices | None]:
        """Return what to put before and after the question, and its options. What `text` has is not added again."""
        before = after = ""
        for column in layout.context:
            is_input = normalize_name(column) == "input"
            passage = passages.format_passage(record[column], column, is_named=bool(self.options.context_columns))
            if passage and (is_input or " ".join(passage.split()) not in " ".join((before + text).split())):
                self.context_columns[column] = None
                before, after = (before, f"{after}\n\n{passage}") if is_input else (f"{before}{passage}\n\n", after)
        choices = read_choices(record, layout.options, layout.correct_option, text) if layout.options else None
        if choices:
            self.option_columns.update(dict.fromkeys(layout.options))
            after += "" if choices.is_listed else f"\n\n{choices.format_lines()}"
        return before, after, choices

    def build_problem(self, record: Record, layout: Layout, prompt: Prompt, label: str | None) -> Problem:
        """Build the problem of `record` from the result of `read_prompt`."""
        source = cells.cell_to_text(record.get(layout.source or "")) or self.source_name
        if self.is_prepared:
            # A program may have written these problems, so preserve their ids and fields exactly.
            info = record["extra_info"] | {"ability": record["ability"]}
            question_id = info["id"]
            extra = {name: value for name, value in info.items() if value is not None and name not in RESERVED_FIELDS}
        else:
            question_id = problem_id(prompt.question)
            extra = self._read_extra_fields(record, layout, question_id)
        return Problem(question_id, prompt.question, prompt.messages, label, source, extra)

    def _read_extra_fields(self, record: Record, layout: Layout, question_id: str) -> dict[str, Any]:
        if not (layout.remaining or layout.checker_inputs):
            return {}
        values = {column: record[column] for column in layout.remaining}
        if isinstance(values.get("extra_info"), dict):
            values = values.pop("extra_info") | values
        # A checker's inputs, such as Countdown's target, are part of the question. Any other target is a label.
        extra: dict[str, Any] = {}
        inputs = values | {name: record[key] for key in layout.checker_inputs for name in (normalize_name(key), key)}
        if checker := registry.find_checker(inputs):
            extra = {name: inputs[name] for name in checker.columns if name not in RESERVED_FIELDS}
            values = {column: value for column, value in values.items() if column not in extra}
        if layout.countdown or (checker and checker.is_built_in and "nums" in extra):
            extra["nums"], extra["target"] = cells.parse_countdown(inputs["nums"], inputs["target"])
        elif checker and checker.is_built_in and "integrand" in extra:
            extra["integrand"] = cells.cell_to_text(extra["integrand"])
        elif checker:
            checker.check_problem(inputs)
        for column, value in values.items():
            name = normalize_name(column) or column
            if name in MEDIA_COLUMNS and value:
                raise DataError(f"the column {column!r} contains media, and only text is supported. Remove it.")
            if name in ("id", "unique_id") or (name == "index" and isinstance(value, str)):
                if (source_id := cells.cell_to_text(value)) not in (None, question_id):
                    extra.setdefault("source_id", source_id)
            elif name in RESERVED_FIELDS:
                continue
            elif name in METADATA_COLUMNS:
                # Always text, since verl cannot concatenate two files in which a field differs in type.
                extra[name] = cells.cell_to_text(cells.remove_labels(value))
            elif name in self.requested_columns or (REPHRASING_PATTERN.search(name) and not is_label_column(name)):
                extra[name] = cells.remove_labels(value)
            else:
                self.withheld_columns[column] = None
        return {name: value for name, value in extra.items() if value is not None}
