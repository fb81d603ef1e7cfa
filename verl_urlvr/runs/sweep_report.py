"""The report at the end of a sweep."""

from collections.abc import Sequence
from pathlib import Path

from verl_urlvr.analysis.arm_record import ARM_RECORD_FILE
from verl_urlvr.analysis.report.page import ReportOptions
from verl_urlvr.analysis.report.table_formats import MARKDOWN_HEADER
from verl_urlvr.analysis.report.writer import TABLE_NAMES, Report, check_report_file
from verl_urlvr.errors import ConfigError, suggest_name
from verl_urlvr.runs.sweep_plan import SweepRun

_TABLES_FILE = "tables.md"
_FILES = ("report.html", "figure.png", "figure.pdf", _TABLES_FILE)
_CSV_FILES = {name: f"{name}.csv" for name in TABLE_NAMES}


def check_report(out: Path, runs: Sequence[SweepRun], options: ReportOptions) -> None:
    """Raise ConfigError if the report would replace a user's file in `out`, or its baseline is not an arm."""
    out = out.expanduser()
    for path in (out / name for name in (*_FILES, *_CSV_FILES.values())):
        try:
            check_report_file(path, overwrite=False)
        except ConfigError:
            raise ConfigError(f"The sweep writes {path}, which is not an earlier report. Move it.") from None
    names = {run.arm.name for run in runs} | {path.parent.name for path in out.glob(f"*/{ARM_RECORD_FILE}")}
    if options.baseline and options.baseline not in names:
        raise ConfigError(f"--baseline {options.baseline} is not an arm. {suggest_name(options.baseline, names)}")


def write_report_files(out: Path, options: ReportOptions) -> str:
    """Write the page, the figure and the tables of everything in `out`, and return the tables and the files' names."""
    report = Report([out := out.expanduser()], options)
    csv_files = {file: [name] for name, file in _CSV_FILES.items() if name in report.main_page.tables}
    files = {name: list[str]() for name in _FILES} | csv_files
    for name, table_names in files.items():
        # A user may have saved a file under that name during the sweep.
        check_report_file(out / name, overwrite=False)
        report.write_file(out / name, table_names)
    tables = (out / _TABLES_FILE).read_text(encoding="utf-8").removeprefix(MARKDOWN_HEADER)
    return f"{tables}\nWrote {', '.join(files)} in {out}"
