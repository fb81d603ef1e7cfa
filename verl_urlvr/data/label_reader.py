"""Read the labels of one source."""

from collections.abc import Iterable
from typing import Any

from verl_urlvr.data.cells import cell_to_text
from verl_urlvr.data.choice_labels import resolve_labels
from verl_urlvr.data.choices import Choices
from verl_urlvr.data.labels import parse_label
from verl_urlvr.data.layout import Columns, Layout
from verl_urlvr.data.options import NO_COLUMN, DataOptions
from verl_urlvr.data.problem import Record, RowError


class LabelReader:
    """Read labels row by row. Those of multiple-choice rows are deferred, since their format depends on all rows.

    Args:
        head: The first rows. A label column that is empty in all of them yields to the next one.
    """

    def __init__(self, options: DataOptions, head: Iterable[Record], *, is_prepared: bool = False) -> None:
        self.options, self.is_prepared = options, is_prepared
        self.columns: set[str] = set()
        self._filled_columns = {column for record in head for column, value in record.items() if _is_filled(value)}
        self._deferred_rows: dict[Columns, dict[int, tuple[list[Any], Choices]]] = {}

    def read_label(self, row_number: int, record: Record, layout: Layout, choices: Choices | None) -> str | None:
        """Return the label of `record`, or None if it has none or `resolve_deferred_labels` returns it."""
        if choices and choices.correct is None:
            values = [record[column] for column in layout.option_answers]
            self._deferred_rows.setdefault(layout.option_answers, {})[row_number] = values, choices
        elif choices and choices.correct:
            if self.options.answer_column != NO_COLUMN:
                self.columns.add(layout.correct_option or layout.options[0])
                return choices.format_label(choices.correct)
        elif self.is_prepared and layout.answers[:1] == ("reward_model",):
            self.columns.add("reward_model")
            return record["reward_model"]["ground_truth"]
        else:
            for column in layout.answers:
                if column in self._filled_columns or _is_filled(record[column]):
                    self.columns.add(column)
                    return parse_label(record[column], column, self.options.label_format)
        return None

    def resolve_deferred_labels(self) -> dict[int, str | None]:
        """Return the letters of multiple-choice rows by row number, from the first column that determines them.

        Raises:
            RowError: Every label column that has values is ambiguous, or has one that selects no option.
        """
        labels: dict[int, str | None] = {}
        label_format, is_required = self.options.label_format, not self.options.held_out
        for columns, rows in self._deferred_rows.items():
            errors = []
            for index, column in enumerate(columns):
                cells = {number: (values[index], choices) for number, (values, choices) in rows.items()}
                try:
                    if resolved := resolve_labels(cells, column, label_format, is_format_required=is_required):
                        labels |= resolved
                        self.columns.add(column)
                        break
                except RowError as error:
                    errors.append(error)
            else:
                if errors:
                    raise errors[0]
        return labels


def _is_filled(value: Any) -> bool:
    return bool(value) if isinstance(value, bytes | list | dict) else cell_to_text(value) is not None
