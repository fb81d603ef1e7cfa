"""Convert users' files and datasets to verl's parquet. Heavy libraries are imported only where they are used."""

from verl_urlvr.data.chat import PLAIN_CHAT_TEMPLATE, get_chat_template
from verl_urlvr.data.files import read_records
from verl_urlvr.data.options import DataOptions
from verl_urlvr.data.parquet import write_problems
from verl_urlvr.data.pipeline import Loader, MissingColumnError, load_problems, load_rows, prepare
from verl_urlvr.data.problem import Problem, find_overlap, problem_id
from verl_urlvr.data.report import Report
from verl_urlvr.data.table_writer import check_table_path, write_table

__all__ = [
    "PLAIN_CHAT_TEMPLATE",
    "DataOptions",
    "Loader",
    "MissingColumnError",
    "Problem",
    "Report",
    "check_table_path",
    "find_overlap",
    "get_chat_template",
    "load_problems",
    "load_rows",
    "prepare",
    "problem_id",
    "read_records",
    "write_problems",
    "write_table",
]
