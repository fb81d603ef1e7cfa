import datetime

import openpyxl
import pytest

from verl_urlvr.data import DataOptions, limits, load_problems, load_rows, prepare
from verl_urlvr.errors import ConfigError, DataError

HEADER = ["Question", "Answer"]


@pytest.fixture
def save_workbook(tmp_path):
    def write_workbook(sheets, edit_workbook=lambda workbook: None):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        edit_workbook(workbook)
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return write_workbook


def load_labels(source, **options):
    return [problem.label for problem in load_problems(source, DataOptions(**options))]


@pytest.mark.parametrize(
    ("value", "number_format", "label"),
    [
        (12.0, "General", "12"),
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, "#,##0.00", "1234.5"),
        ("007", "@", "007"),
        ("NA", "General", "NA"),
        (7, "000", "007"),
        (0.07, "0%", "7%"),
        (1 / 3, "# ?/?", "1/3"),
        (datetime.date(1969, 7, 20), "dd/mm/yyyy", "1969-07-20"),
        ("#DIV/0!", "General", None),
    ],
)
def test_cell_is_read_as_shown_below_title_and_empty_rows(save_workbook, value, number_format, label):
    rows = [["Questions"], [], [None, *HEADER], [], [None, "One?", value]]
    path = save_workbook({"S": rows}, lambda workbook: setattr(workbook["S"]["C5"], "number_format", number_format))
    assert load_labels(path) == [label]


def test_fraction_that_became_date_is_rejected(save_workbook):
    rows = [HEADER, ["Half?", datetime.date(2020, 1, 2)]]
    path = save_workbook({"S": rows}, lambda workbook: setattr(workbook["S"]["B2"], "number_format", "d-mmm"))
    with pytest.raises(DataError, match="'Answer' has the date 2020-01-02"):
        load_labels(path)


def test_every_visible_sheet_with_questions_is_read(save_workbook, tmp_path):
    sheets = {name: [HEADER, [f"{name}?", name]] for name in ("one", "two", "old")}
    sheets = {"notes": [["Read me"]], **sheets, "key": [HEADER, [1, "x"]]}
    path = save_workbook(sheets, lambda workbook: setattr(workbook["old"], "sheet_state", "hidden"))
    assert load_labels(path) == ["one", "two"]
    assert prepare(path, tmp_path / "a.parquet").skipped_parts == ["notes", "key", "old"]
    assert load_labels(path, split="two") == load_labels(f"{path}@two") == ["two"]
    with pytest.raises(ConfigError, match="'one', 'two'"):
        load_labels(path, split="three")


def test_sheets_named_like_splits_are_splits(save_workbook):
    path = save_workbook({name: [HEADER, [f"{name}?", name]] for name in ("Test", "Train")})
    assert (load_labels(path), load_labels(path, held_out=True)) == (["Train"], ["Test"])


def test_merged_passage_belongs_to_each_of_its_rows(save_workbook):
    rows = [["Nr", "Question", "Passage"], [1, "Who?", "Ann sings."], [2, "What?"], [3, "Why?"]]
    loaded = load_rows(save_workbook({"S": rows}, lambda workbook: workbook["S"].merge_cells("C2:C3")))
    assert [problem.question for _, problem in loaded] == ["Ann sings.\n\nWho?", "Ann sings.\n\nWhat?", "Why?"]
    assert [record["Nr"] for record, _ in loaded] == [1, 2, 3]


def test_limits_apply_to_decompressed_size_and_distant_cells(save_workbook, monkeypatch):
    with pytest.raises(DataError, match="1,000 columns"):
        load_labels(save_workbook({"S": [HEADER]}, lambda workbook: workbook["S"].cell(2, 16_384, "x")))
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 30_000)
    with pytest.raises(DataError, match="when decompressed"):
        load_labels(save_workbook({"S": [HEADER, ["x" * 30_000]]}))
