import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from verl_urlvr.data import files, limits, load_problems, read_records
from verl_urlvr.errors import DataError

ROWS = [{"question": "Add 20, then 5.", "answer": "025"}, {"question": "Café?", "answer": "NA"}]
CSV = 'question,answer\n"Add 20, then 5.",025\nCafé?,NA\n'
TSV = "question\tanswer\nAdd 20, then 5.\t025\nCafé?\tNA\n"
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)

FILE_VARIANTS = {
    "plain.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": "Question;ANSWER\nAdd 20, then 5.;025\nCafé?;NA\n",
    "title.csv": "Problems\nExported on Monday, by hand\n\n" + CSV,
    "empty_rows.csv": CSV.replace("025\n", "025\n\n,\n") + ",\n",
    "two_pasted.csv": CSV.replace("025\n", "025\nquestion,answer\n"),
    "spaces.csv": 'question , answer,\n"Add 20, then 5.", 025,\nCafé? , NA,\n',
    "tabs.csv": TSV,
    "plain.tsv": TSV,
    "spreadsheet.txt": "A title\n" + TSV,
    "plain.jsonl": JSONL + "\n",
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "array.json": json.dumps(ROWS, indent=2),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "fenced.jsonl": f"```jsonl\n{JSONL}```\n",
    "fenced.json": f"```json\n{json.dumps(ROWS, indent=2)}\n```\n",
    "known_title.csv": "Problems\n" + CSV,
    "commas.txt": CSV,
    "objects.txt": JSONL,
    "lines.json": JSONL,
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variants_load_as_equal_problems(save_file, name):
    problems = load_problems(save_file(FILE_VARIANTS[name], name))
    assert [(problem.question, problem.label) for problem in problems] == [("Add 20, then 5.", "025"), ("Café?", "NA")]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "One?\n\n Two? \n"), ("a.txt", "Questions:\nOne?\nTwo?"), ("a.json", '{"problems": ["One?", "Two?"]}')],
)
def test_questions_without_columns_are_read(save_file, name, content):
    assert list(read_records(save_file(content, name))) == [{"question": "One?"}, {"question": "Two?"}]


@pytest.mark.parametrize(
    ("separator", "questions"),
    [
        ("\n", ["Given the input, find x", "Add 1, 2, 3", "{1} has how many subsets?", "Let x = 1; is x odd?"]),
        ("\n\n", ["Ann has 8 figs.\nShe eats 2.\nHow many remain?", "Let x = 2.\nFind 3x.", "Is 1 odd?"]),
        ("\n---\n", ["Ann has 8 figs.\nHow many pairs?", "Is 1 odd?"]),
        ("\n", ["Which is odd?\nA. 1\nB. 2", "Which is even?\n(a) 1\n(b) 2"]),
        ("\n", ["1. Ann has 8 figs.\n\nHow many pairs?", "2. Let x = 2.\nFind 3x."]),
        ("\n", ["Find the least positive integer that is divisible by\nboth 4 and 6.", "Is 1 odd?"]),
    ],
)
@pytest.mark.parametrize("template", ["{}\n", "```text\n{}\n```\n"])
def test_plain_text_keeps_each_question_whole(save_file, separator, questions, template):
    path = save_file(template.format(separator.join(questions)), "a.txt")
    assert [record["question"] for record in read_records(path)] == questions


def test_blank_line_in_list_of_questions_does_not_merge_them(save_file):
    assert len(list(read_records(save_file("Find 1 + 1.\nFind 2 + 2.\n\nIs 1 odd?\nIs 2 odd?\n", "a.txt")))) == 4


def test_parquet_limit_applies_to_decoded_size(tmp_path, monkeypatch):
    column = pa.DictionaryArray.from_arrays([0] * 100, ["x" * 100_000])
    pq.write_table(pa.table({"question": column}), tmp_path / "a.parquet", compression="zstd", store_schema=False)
    monkeypatch.setattr(limits, "MAX_DECODED_BYTES", 1_000_000)
    assert (tmp_path / "a.parquet").stat().st_size < 2000
    with pytest.raises(DataError, match="when decoded"):
        next(read_records(tmp_path / "a.parquet"))


@pytest.mark.parametrize("name", ["a.json.gz", "a.jsonl.gz"])
@pytest.mark.parametrize("streaming", [False, True])
def test_value_count_is_limited_before_json_is_parsed(save_file, monkeypatch, name, streaming):
    monkeypatch.setattr(limits, "MAX_CHUNK_VALUES", 500_000)
    with pytest.raises(DataError, match="opening brackets"):
        next(read_records(save_file(gzip.compress(b"[" + b"{}," * 400_000 + b"{}]"), name), streaming=streaming))


@pytest.mark.parametrize(
    "row",
    [
        {"id": "a1", "source": "math", "problem": "1+1?", "answer": "2", "responses": [" 2\n", ""]},
        {"input": "user\n1+1?", "output": "a\u2028b ", "gts": None, "score": 0.0, "step": 1},
        {"responses": ["2", "3"]},
        {"uid": 10**30, "samples": [{"text": "2"}]},
    ],
)
def test_rollout_rows_are_read_unchanged(save_file, row):
    path = save_file(gzip.compress((json.dumps(row, ensure_ascii=False) + "\n").encode() * 2), "1.jsonl.gz")
    assert list(read_records(path)) == [row, row]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xls", "x", "type is unknown"),
        ("a.xlsx", "x", "not a readable workbook"),
        ("a.txt", "One?\nTwo?\n".encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "question\nOne?\n".encode("utf-16-be"), "not UTF-8"),
        ("a.csv", f"```\n{CSV}```\nAnything else?\n", "text follows the code fence"),
        ("a.txt", "Half of 8?,4\nHalf of 6?, 3\n", "table with no header"),
        ("a.txt", "Halve 8;4\nHalve 6;3\n", "table with no header"),
        ("a.txt", "Half of 8?\nAnswer: 4\n\nHalf of 6?\nAnswer: 3\n", "is an answer"),
        ("a.txt", "Q: Half of 8?\nA: 4\n", "is an answer"),
        ("a.txt", "Ann has 8 figs.\nHow many pairs?\nLet x = 2.\nFind 3x.\n", "separate questions or parts of one"),
        ("a.txt", "1+1\n2+2\n\n3+3\n", "separate questions or parts of one"),
        ("a.csv", CSV.encode("cp1252"), "not UTF-8"),
        ("a.csv", CSV.encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "question,answer\nHalf of 1,000?,500\n", "line 2 has 3 cells"),
        ("a.csv", 'question,answer\nOne?,1\n"Two?,2\nThree?,3\n', "line 3 has a misplaced or unclosed quote"),
        ("a.csv", "question,answer,answer\nOne?,1,2\n", "two columns are named 'answer'"),
        ("a.txt", "One?\t1\nTwo?\t2\n", "table with no header"),
        ("a.jsonl", JSONL + '{"question": \n', "line 3 is not valid JSON"),
        ("a.jsonl", '["One?", "1"]\n', "line 1 is a list"),
        ("a.json", "[1, 2]", "must be an object or a string"),
        pytest.param("a.json", "[" * 100_000, "nested", id="deep"),
        pytest.param("a.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "ended before", id="truncated"),
        ("a.parquet", "not parquet at all", "(?i)parquet magic bytes"),
    ],
)
def test_errors_name_file_and_cause(save_file, name, content, message):
    path = save_file(content, name)
    with pytest.raises(DataError, match=message) as error_info:
        list(read_records(path))
    assert str(path) in str(error_info.value)


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_ROWS", "rows or lines"), ("MAX_DECODED_BYTES", "GiB"), ("MAX_CHUNK_CHARS", "characters")],
)
def test_limits_apply_to_decompressed_text_before_first_row(save_file, monkeypatch, limit, message):
    path = save_file(gzip.compress((b"x" * 2000 + b"\n") * 2000, 9), "a.txt.gz")
    monkeypatch.setattr(files, "_BLOCK_SIZE", 500)
    monkeypatch.setattr(limits, limit, 100_000 if limit == "MAX_DECODED_BYTES" else 1000)
    with pytest.raises(DataError, match=message):
        next(read_records(path))


@pytest.mark.parametrize("seed", range(20))
def test_random_table_round_trips(save_file, seed):
    rng = random.Random(seed)

    def generate_cell():
        return "".join(rng.choices(['"', ",", ";", "\t", "|", "\n", " ", "\\", "é", "0", "{}"], k=6)).strip() or "0"

    rows = [{"question": generate_cell(), "answer": generate_cell()} for _ in range(30)]
    text = io.StringIO()
    writer = csv.DictWriter(text, rng.sample(["question", "answer"], 2), delimiter=rng.choice(",;\t|"))
    writer.writeheader()
    writer.writerows(rows)
    assert list(read_records(save_file(text.getvalue(), "a.csv"))) == rows


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_damaged_files_load_or_raise_data_error(save_file, name):
    rng, rejected_count = random.Random(name), 0
    for _ in range(60):
        content = bytearray(
            FILE_VARIANTS[name].encode() if isinstance(FILE_VARIANTS[name], str) else FILE_VARIANTS[name]
        )
        offset = rng.randrange(len(content))
        content[offset : offset + rng.randrange(4)] = rng.choices(b'"[]{},:\n\r\\\t0\xff', k=rng.randrange(3))
        try:
            assert all(problem.question for problem in load_problems(save_file(bytes(content), name)))
        except DataError:
            rejected_count += 1
    assert rejected_count
