import csv
import datetime
import json

import openpyxl
import pyarrow.parquet as pq
import pytest

from verl_urlvr.data import DataOptions, check_table_path, load_rows, write_table
from verl_urlvr.errors import ConfigError

FORMULAS = ["=1+1", "+A1", "-2+SUM(A1)", "@SUM(A1)", " =1", "\tx", "-5\n=1"]
PLAIN_TEXTS = ["-5", "-1/2", "-0.5%", "+3", "-1e-3", "007", "Größe 中", 'a,"b"\nc']


def test_load_rows_keeps_every_row_with_its_cells(save_file):
    path = save_file("Nr,Question,Note\n007,One?,1.10\n,,\n008,,x\n009,One?,\n010,Two?,\n", "a.csv")
    rows = load_rows(path, DataOptions(subset=1))
    assert list(rows[0][0].items()) == [("Nr", "007"), ("Question", "One?"), ("Note", "1.10")]
    assert [problem and problem.question for _, problem in rows] == ["One?", None, "One?", "Two?"]
    assert rows[0][1].id == rows[2][1].id != rows[3][1].id


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.TSV", "\t")])
def test_delimited_text_escapes_formulas_only(tmp_path, name, delimiter):
    write_table([{"=name": text} for text in FORMULAS + PLAIN_TEXTS], tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file, delimiter=delimiter)]
    assert cells == [f"'{text}" for text in ["=name", *FORMULAS]] + PLAIN_TEXTS


def test_xlsx_stores_text_as_text_within_format_limits(tmp_path):
    texts, date = [*FORMULAS, *PLAIN_TEXTS, "#N/A"], datetime.datetime(2020, 1, 2)
    values = [*texts, -5, date, 10**18 + 1, "a\x00\ud83db", [1, "é"], "😀" * 20_000]
    write_table([{"value": value} for value in values], tmp_path / "a.xlsx")
    _, *cells, long_cell = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [cell.value for cell in cells] == [*texts, -5, date, "1000000000000000001", "a\ufffd\ufffdb", '[1, "é"]']
    assert {cell.data_type for cell in cells[: len(texts)]} == {"s"}
    assert long_cell.value == "😀" * 16_377 + " [truncated]"


def test_mixed_types_survive_parquet_and_jsonl(tmp_path):
    rows = [{"a": 1, "b": 2, "c": {}}, {"a": "x", "b": None, "d": [1]}]
    write_table(rows, tmp_path / "a.parquet")
    write_table(rows, tmp_path / "a.jsonl")
    expected = {"a": ["1", "x"], "b": [2, None], "c": ["{}", None], "d": [None, [1]]}
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == expected
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == rows


@pytest.mark.parametrize(
    ("name", "message"), [("a.xls", "extension"), ("d.csv", "not a regular file"), ("d.csv/f/x/a.csv", "writable")]
)
def test_invalid_table_path_is_rejected(save_file, tmp_path, name, message):
    save_file("", "d.csv/f")
    with pytest.raises(ConfigError, match=message):
        check_table_path(tmp_path / name)
