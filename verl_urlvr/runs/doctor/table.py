"""The rows that `urlvr doctor` prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Row:
    """A check, or with an empty `status` a fact about the installation."""

    name: str
    status: Literal["", "ok", "FAIL", "skipped"]
    detail: str


def format_table(rows: Sequence[Row]) -> str:
    """Return a Markdown table. A detail of several lines shows its first, and follows the table in full."""
    cells = [("Check", "Result", "Detail")]
    cells += [(row.name, row.status, row.detail.partition("\n")[0].replace("|", r"\|")) for row in rows]
    name_width, status_width = (max(len(line[column]) for line in cells) for column in (0, 1))
    cells.insert(1, ("-" * name_width, "-" * status_width, "------"))
    lines = [f"| {name:{name_width}} | {status:{status_width}} | {detail} |" for name, status, detail in cells]
    lines += [f"\n{row.name}:\n\n```\n{row.detail}\n```" for row in rows if "\n" in row.detail]
    return "\n".join(lines)
