"""Format tables as Markdown or LaTeX, with all text escaped."""

import re
from collections.abc import Callable, Sequence

from verl_urlvr.analysis.report.tables import Table

# The first line of each format, which identifies a file as an earlier report.
MARKDOWN_HEADER = "<!-- Written by urlvr report. -->\n"
LATEX_HEADER = "% Written by urlvr report. Requires the booktabs and graphicx packages.\n"

# An underscore between two letters or digits cannot start emphasis, and brackets need a target to be a link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*<>|&~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")
_LATEX_FIT_WIDTH = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, the preceding line break would take these for its arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "†": r"\dag{}", "‡": r"\ddag{}"}
)


def to_printable_line(text: str) -> str:
    """Return `text` with a space for each line break, control character or lone surrogate."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_markdown(tables: Sequence[Table]) -> str:
    """Return a heading, a GitHub-flavored table and a note for each of `tables`."""
    sections = []
    for table in tables:
        heading, *rows = (f"| {' | '.join(cells)} |" for cells in _format_rows(table, _escape_markdown))
        lines = [f"## {table.title}", "", heading, "|---" * len(table.headings) + "|", *rows, "", table.note]
        sections.append("\n".join(lines))
    return MARKDOWN_HEADER + "\n" + "\n\n".join(sections) + "\n"


def format_latex(tables: Sequence[Table]) -> str:
    """Return a `table` environment for each of `tables`."""
    sections = []
    for table in tables:
        heading, *rows = (" & ".join(cells) + r" \\" for cells in _format_rows(table, _escape_latex))
        alignments = "".join("l" if name in ("Method", "Reference", "Alarms") else "r" for name in table.headings)
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{_escape_latex(f'{table.title}. {table.note}')}}}"]
        lines += [_LATEX_FIT_WIDTH + "{%", rf"\begin{{tabular}}{{{alignments}}}"]
        lines += [r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]
        sections.append("\n".join([*lines, r"\end{tabular}}", r"\end{table}"]))
    return LATEX_HEADER + "\n\n".join(sections) + "\n"


def _format_rows(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    headings = table.headings
    rows = ([row[heading] for heading in headings] for row in table.rows)
    texts = ([f"{cell.text} ({cell.note})" if cell.note else cell.text for cell in row] for row in rows)
    return [[escape(to_printable_line(text)) for text in row] for row in (headings, *texts)]


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return re.sub(r"(?<![\w.-])-(?=\d)", "$-$", text.translate(_LATEX_ESCAPES))
