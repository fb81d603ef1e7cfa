"""Files that version 0.2.0 wrote, read without torch or verl. README.md describes the archive."""

import json
from dataclasses import asdict

import pytest

from verl_urlvr import data
from verl_urlvr.analysis.evaluated import read_evaluation
from verl_urlvr.analysis.report.writer import write_report
from verl_urlvr.analysis.summary import Summary

CONTENT_HASH = "8590d5110d621718ddb0577e6f23a244c7f19711e0924383508ed2dc8e65f538"


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("name", ["prepared.parquet", f"run/data/train-{CONTENT_HASH[:16]}.parquet"])
def test_prepared_data_loads_with_equal_problems_and_content_hash(stored_directory, tmp_path, name):
    problems = data.load_problems(stored_directory / name)
    assert list(map(asdict, problems)) == read_jsonl(stored_directory / "expected_problems.jsonl")
    assert data.write_problems(problems, tmp_path / "copy.parquet") == CONTENT_HASH


def test_source_file_is_prepared_to_stored_content_hash(stored_directory, tmp_path):
    options = data.DataOptions(template="none", keep_columns=("level",))
    problems = data.load_problems(stored_directory / "train.jsonl", options)
    assert data.write_problems(problems, tmp_path / "copy.parquet") == CONTENT_HASH


def test_read_evaluation_returns_stored_grades(stored_directory):
    problems = read_evaluation(stored_directory / "evaluation")
    rows = sorted(read_jsonl(stored_directory / "evaluation/rollouts.jsonl"), key=lambda row: row["position"])
    assert [problem.answer for problem in problems] == list("abcd")
    for problem, row in zip(problems, rows, strict=True):
        for field in ("id", "problem", "keys", "correct", "log_probs", "tokens", "truncated"):
            assert getattr(problem, field) == row[field]


def test_report_shows_stored_run_and_evaluation(stored_directory, tmp_path):
    write_report([stored_directory], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "majority_vote" in page
    assert "25.0" in page  # The validation accuracy of step 2.
    assert "Pick " in page  # A question of samples.json.
    (source,) = Summary.model_validate_json((stored_directory / "evaluation/summary.json").read_text()).sources
    assert str(source.figures["avg@4"]) in page
