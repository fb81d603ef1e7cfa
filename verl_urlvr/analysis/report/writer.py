"""Write a report in the formats that the extensions of its files select."""

from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from pathlib import Path

import jinja2

from verl_urlvr.analysis.report import charts, figure, table_formats, tables
from verl_urlvr.analysis.report.page import Page, ReportOptions
from verl_urlvr.analysis.report.run_groups import CONTROLS, shorten_paths
from verl_urlvr.analysis.report.runs import MAX_RUNS, find_results, log_skipped_file
from verl_urlvr.analysis.summary import CAPTIONS
from verl_urlvr.data import write_table
from verl_urlvr.errors import ConfigError, DataError, suggest_name
from verl_urlvr.utils import atomic_write
from verl_urlvr.utils.output_files import check_output_file

TABLE_NAMES = ("comparisons", "budget", "runs")

# Every page starts with these bytes.
_PAGE_PREFIX = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>"""
_CSV_PREFIXES = (
    b"method,reference,seeds,min_step,max_step,token_budget,",
    b"method,seed,steps,status,initial_accuracy,",
)
_MAX_READ_BYTES = 1 << 26
_FIGURE_SUFFIXES = (".pdf", ".svg", ".png")
# By extension, whether a file's content is an earlier report.
_RECOGNIZERS: dict[str, Callable[[bytes], bool]] = {
    **dict.fromkeys(
        [".html", ".htm"], lambda data: data.lstrip().startswith(_PAGE_PREFIX) and b".legend.pinned {" in data
    ),
    ".png": lambda data: f"tEXtSoftware\0{figure.CREATOR}".encode() in data,
    ".svg": lambda data: f"<dc:title>{figure.CREATOR}</dc:title>".encode() in data,
    ".pdf": lambda data: f"/Creator ({figure.CREATOR})".encode() in data,
    ".csv": lambda data: data.removeprefix(b"\xef\xbb\xbf").startswith(_CSV_PREFIXES),
    ".md": lambda data: data.startswith(table_formats.MARKDOWN_HEADER.encode()),
    ".tex": lambda data: data.startswith(table_formats.LATEX_HEADER.encode()),
}


def check_report_file(out: Path, *, overwrite: bool) -> None:
    """Raise ConfigError unless `out` has a supported extension, and may be written or replaced."""
    if out.suffix.lower() not in _RECOGNIZERS:
        raise ConfigError(f"--out {out} has an unsupported extension. Use one of {', '.join(_RECOGNIZERS)}.")

    def is_earlier_report(path: Path) -> bool:
        with path.open("rb") as file:
            return _RECOGNIZERS[out.suffix.lower()](file.read(_MAX_READ_BYTES))

    check_output_file("--out", out, is_earlier_report, overwrite=overwrite)


class Report:
    """The runs and evaluations in or below `directories`. A damaged file is skipped with a warning.

    Raises:
        ConfigError: `options` names a metric or a baseline that the runs lack.
        DataError: `directories` contain no readable run or evaluation, or more than `MAX_RUNS` runs.
    """

    def __init__(self, directories: Iterable[Path], options: ReportOptions) -> None:
        runs, evaluations = find_results(directories, log_skipped_file)
        if not (runs or evaluations):
            raise DataError("No run or evaluation is readable. Repair the files that the warnings name.")
        if len(runs) > MAX_RUNS:
            raise DataError(f"{len(runs):,} runs exceed the limit of {MAX_RUNS} per report. Name fewer directories.")
        self._evaluations = dict(zip(shorten_paths(list(evaluations)), evaluations.values(), strict=True))
        self._probe_page = Page([run for run in runs if run.is_probe], options)
        self._page = Page([run for run in runs if not run.is_probe], options)
        # Figures and tables describe probe runs only if there are no others.
        self.main_page = self._page if self._page.groups else self._probe_page
        self.main_page.check_options()

    def write_file(self, out: Path, table_names: Sequence[str] = ()) -> None:
        """Write the page, the figure or tables to `out`, which `check_report_file` has accepted.

        Args:
            table_names: Of `TABLE_NAMES`. By default all that have rows, or for CSV the first of those.

        Raises:
            ConfigError: A table is unknown, CSV is to hold several, or `out` cannot be written.
            DataError: The runs have nothing for that figure or table.
        """
        suffix = out.suffix.lower()
        if suffix == ".csv":
            if len(table_names) > 1:
                raise ConfigError(f"--out {out} holds one table, and --table names {len(table_names)}. Name one.")
            rows = self._select_tables(table_names)[0].rows
            write_table([{k: v for cell in row.values() for k, v in cell.values.items()} for row in rows], out)
            return
        if suffix in _FIGURE_SUFFIXES:
            if not (panels := self.main_page.build_figure_charts()):
                raise DataError(f"--out {out} is a figure of training curves, and no run has logged a step yet.")
            content = figure.render_figure(panels, suffix[1:])
        elif format_tables := {".md": table_formats.format_markdown, ".tex": table_formats.format_latex}.get(suffix):
            content = format_tables(self._select_tables(table_names)).encode()
        else:
            content = self._render_page().encode(errors="replace")
        try:
            atomic_write.write_file(out, content)
        except OSError as error:
            raise ConfigError(f"--out {out} cannot be written ({error}). Choose another file.") from None

    def _select_tables(self, names: Sequence[str]) -> list[tables.Table]:
        available = self.main_page.tables
        for name in (name for name in names if name not in available):
            if name not in TABLE_NAMES:
                raise ConfigError(f"--table {name} is not a table. {suggest_name(name, TABLE_NAMES)}")
            raise DataError(f"--table {name} has no rows. Comparisons need runs that were validated with --val.")
        if not available:
            raise DataError("Tables describe training runs, and the directories contain none. Write HTML instead.")
        return [available[name] for name in names or available]

    def _render_page(self) -> str:
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        source = resources.files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
        return environment.from_string(source).render(
            title=self._page.options.title,
            page=self._page,
            probe_page=self._probe_page,
            evaluations=self._evaluations,
            captions=CAPTIONS,
            controls=CONTROLS,
            charts=charts,
        )


def write_report(
    directories: Iterable[Path],
    out: Path,
    options: ReportOptions = ReportOptions(),  # noqa: B008
    table_names: Sequence[str] = (),
    *,
    overwrite: bool = False,
) -> Path:
    """Write one file of the report on `directories`, and return its path. `Report` lists the errors.

    Args:
        overwrite: Allow `out` to be an existing file other than an earlier report.
    """
    check_report_file(out := out.expanduser(), overwrite=overwrite)
    Report(directories, options).write_file(out, table_names)
    return out
