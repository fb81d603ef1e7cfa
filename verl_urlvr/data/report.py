"""Statistics of one preparation, and their text form."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Report:
    """Count the rows that were read, dropped and written.

    `rows_read` is the sum of `written`, `empty`, `overlong`, `outside_subset` and, unless they were kept, `duplicates`.
    """

    source: str
    out: Path | None = None
    rows_read: int = 0
    written: int = 0
    labelled: int = 0
    empty: int = 0
    duplicates: int = 0
    duplicates_kept: bool = False
    label_conflicts: int = 0
    overlong: int = 0
    outside_subset: int = 0
    longest_prompt: int | None = None  # in tokens, among those written; None without a model
    overlap: int | None = None  # validation problems that were also written; None without validation
    validation_size: int | None = None
    chat_template: str | None = None  # the result of get_chat_template
    question_columns: list[str] = field(default_factory=list)
    answer_columns: list[str] = field(default_factory=list)
    option_columns: list[str] = field(default_factory=list)
    context_columns: list[str] = field(default_factory=list)
    skipped_parts: list[str] = field(default_factory=list)  # files of a directory, or sheets of a workbook
    latex_repairs: int = 0  # cells in which LaTeX commands had been decoded as control characters
    extra_columns: list[str] = field(default_factory=list)
    withheld_columns: list[str] = field(default_factory=list)
    content_hash: str = ""  # SHA-256 of the prompts, labels and extra columns, in order

    def format_lines(self) -> list[str]:
        """Return the summary that `urlvr prepare` prints."""
        labels = f"labels from {', '.join(self.answer_columns)}" if self.answer_columns else "no label column"
        duplicates = "kept" if self.duplicates_kept else "left out (--keep-duplicates keeps them)"
        details = [
            (self.option_columns, f"options from {', '.join(self.option_columns)}"),
            (self.context_columns, f"passages from {', '.join(self.context_columns)}"),
            (self.skipped_parts, f"files or sheets not read: {', '.join(self.skipped_parts):.1000}"),
            (self.latex_repairs, f"cells whose LaTeX backslashes were restored: {self.latex_repairs:,}"),
            (self.extra_columns, f"other columns kept: {', '.join(self.extra_columns)}"),
            (self.withheld_columns, f"columns left out (see --keep-column): {', '.join(self.withheld_columns)}"),
            (self.empty, f"rows with no question, left out: {self.empty:,}"),
            (self.duplicates, f"duplicates: {self.duplicates:,}, {duplicates}"),
            (self.label_conflicts, f"duplicates whose label differs from the first: {self.label_conflicts:,}"),
            (self.overlong, f"prompts over the token limit, left out: {self.overlong:,}"),
            (self.outside_subset, f"outside the subset: {self.outside_subset:,}"),
            (self.longest_prompt, f"longest prompt: {self.longest_prompt} tokens"),
            (self.chat_template, "style: base (plain text, with no chat markup)"),
            (self.validation_size, f"validation problems also in this data: {self.overlap} of {self.validation_size}"),
        ]
        return [
            f"Read {self.rows_read:,} rows of {self.source}",
            f"  questions from {', '.join(self.question_columns)}; {labels}",
            *(f"  {line}" for value, line in details if value),
            f"Wrote {self.written:,} problems, {self.labelled:,} labelled, to {self.out}",
            f"  content hash: {self.content_hash[:16]}",
        ]
