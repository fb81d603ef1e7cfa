"""Render charts as the panels of one figure, with one legend."""

import io
import math
import textwrap
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from verl_urlvr.analysis.report import charts
from verl_urlvr.analysis.report.table_formats import to_printable_line

# In each figure's metadata. It identifies a file as an earlier report.
CREATOR = "urlvr report"

_METADATA: dict[str, dict[str, str | None]] = {
    "pdf": {"Creator": CREATOR, "CreationDate": None},
    "svg": {"Creator": CREATOR, "Date": None},
    "png": {"Software": CREATOR},
}
# Publishers reject Type 3 fonts, which are the default. A $ in a name must not start a formula.
_STYLE = charts.STYLE | {"pdf.fonttype": 42, "text.parse_math": False}
_PANEL_INCHES, _LEGEND_ROW_INCHES, _CHARACTERS_PER_PANEL = (3.8, 2.7), 0.2, 46


def render_figure(panels: Sequence[charts.Chart], file_format: str) -> bytes:
    """Return the figure in `file_format`, which is pdf, svg or png."""
    column_count = 2 if len(panels) == 4 else min(len(panels), 3)
    row_count = math.ceil(len(panels) / column_count)
    lines = {line.name: line for panel in panels for line in panel.visible_lines}
    entries = [
        (Line2D([], [], color=line.color, linestyle=charts.LINE_STYLES[line.style_name]), name)
        for name, line in lines.items()
    ]
    markers = {point.name: point.marker for panel in panels for line in panel.visible_lines for point in line.points}
    entries += [(Line2D([], [], marker=marker, **charts.POINT_STYLE), name) for name, marker in markers.items()]
    labels = [_wrap_text(name) for _, name in entries]
    legend_column_count = max(1, column_count * (_CHARACTERS_PER_PANEL + 8) // (max(map(len, labels)) + 8))
    legend_height = _LEGEND_ROW_INCHES * math.ceil("\n".join(["", *labels]).count("\n") / legend_column_count)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        size = column_count * _PANEL_INCHES[0], row_count * _PANEL_INCHES[1] + legend_height
        figure = Figure(figsize=size, layout="constrained")
        for index, panel in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, index)
            panel.draw_chart(axes)
            axes.set_title(_wrap_text(panel.title), loc="left", fontsize=9.5)
        handles = [handle for handle, _ in entries]
        figure.legend(handles, labels, loc="outside lower center", ncols=legend_column_count, frameon=False)
        figure.savefig(file := io.BytesIO(), format=file_format, dpi=150, metadata=_METADATA[file_format])
    return file.getvalue()


def _wrap_text(text: str) -> str:
    return textwrap.fill(to_printable_line(text), _CHARACTERS_PER_PANEL, max_lines=3)
