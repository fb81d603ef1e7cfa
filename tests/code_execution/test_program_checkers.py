import json

import pytest

from verl_urlvr import data, score
from verl_urlvr.checkers import registry
from verl_urlvr.errors import DataError

CORRECT, INCORRECT = "def add(a, b):\n    return a + b", "def add(a, b):\n    return a * b"
TESTS = ["assert add(2, 2) == 4", "assert abs(add(2, 3) - 5) < 0.1"]


def score_programs(unit_tests, *programs, question="Write add(a, b)."):
    responses = [f"<answer>\n```python\n{program}\n```\n</answer>" for program in programs]
    return score("verifier", responses, question=question, columns={"unit_tests": unit_tests})


def prepare_row(tmp_path, **row):
    (source := tmp_path / "rows.jsonl").write_text(json.dumps({"question": "Write add(a, b).", **row}))
    data.prepare(source, tmp_path / "rows.parquet")
    return data.load_problems(tmp_path / "rows.parquet")[0]


@pytest.mark.parametrize("tests", [TESTS, "\n".join(TESTS), "def test_add():\n    assert add(2, 3) == 5"])
def test_program_must_pass_every_test(tests):
    assert score_programs(tests, CORRECT, INCORRECT, "def add(", "") == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "program",
    [
        f"{INCORRECT}\nraise SystemExit(0)",
        f"{INCORRECT}\ndef abs(x): return 0",
        f"{INCORRECT}\nabs = lambda x: 0",
        "class Any:\n    def __eq__(self, other): return True\ndef add(a, b): return 5 if b == 3 else Any()",
        f"{INCORRECT}\ntext = '''",
    ],
)
def test_program_cannot_disable_tests(program):
    assert score_programs(TESTS, program) == [0]


def test_question_may_request_name_of_builtin():
    assert score_programs("assert sum(1, 2) == 3", "def sum(a, b): return a + b", question="Write sum(a, b).") == [1]


def test_main_block_does_not_run_and_limit_is_reported():
    assert score_programs(TESTS, f"{CORRECT}\nif __name__ == '__main__':\n    input()") == [1]
    problem = {"question": "", "unit_tests": TESTS}
    assert registry.find_checker(problem).check_answer("def add(a, b): return add(a, b)", problem) == "limit"


def test_prepared_problem_keeps_tests_out_of_prompt(tmp_path):
    problem = prepare_row(tmp_path, unit_tests=TESTS, solution=CORRECT)
    assert (problem.extra["unit_tests"], problem.label) == (TESTS, None)
    assert "<answer>" in problem.messages[0]["content"] and "assert" not in problem.messages[0]["content"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"unit_tests": "def check(candidate):\n    assert candidate(1, 1) == 2"}, "An empty program passes"),
        ({"unit_tests": "import unittest\nassert add(1, 1) == 2"}, "cannot run"),
        ({"unit_tests": "assert add(1, 1"}, "cannot run"),
        ({"unit_tests": [[1, 1, 2]]}, "not Python source"),
        ({"program": "def g(x): return x", "program_output": "1"}, "must define f"),
        ({"program": "def f(x): return x", "program_output": "one"}, "Python literal"),
    ],
)
def test_unusable_columns_are_rejected(row, message, tmp_path):
    with pytest.raises(DataError, match=message):
        prepare_row(tmp_path, **row)


def test_abduction_needs_no_stored_input():
    responses = [f"<answer>{answer}</answer>" for answer in ("3", "-3", "9", "'a'", "1 + 2")]
    columns = {"program": "def f(x): return x * x", "program_output": "9"}
    assert score("verifier", responses, columns=columns) == [1, 1, 0, 0, 0]


@pytest.mark.parametrize(("options", "expected"), [({}, [0, 1, 1]), ({"answer_type": "auto"}, [1, 1, 1])])
def test_answers_vote_as_text_unless_a_type_is_set(options, expected):
    responses = [f"<answer>{text}</answer>" for text in ("1", "1.0", "1.0")]
    columns = {"program": "def f(x):\n    return str(x)", "program_output": "'1'"}
    assert score("majority_vote", responses, columns=columns, **options) == expected
    assert score("majority_vote", responses) == [1, 1, 1]
