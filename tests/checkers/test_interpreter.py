"""The sandbox, and the parsing of model-written Python."""

import os
import random
import subprocess
import sys

import pytest

from verl_urlvr.checkers import python_source
from verl_urlvr.checkers.interpreter import InterpreterOptions, Program, compute_limit_rate, run_programs

LIMITS = InterpreterOptions(program_seconds=0.1, program_megabytes=16)
SQUARE = Program("def f(x): return x * x", ("f(7)",))


def run_calls(source, *calls):
    return run_programs([Program(source, calls)], LIMITS)[0]


def get_values(execution):
    return [output and output.value for output in execution.outputs]


def indent_function(body):
    return "def f():\n" + "".join(f"    {line}\n" for line in body.splitlines())


EXCESSIVE_BODIES = {
    "infinite loop": "while True: pass",
    "loop that catches the timeout": "while True:\n  try:\n    while True: pass\n  except BaseException: pass",
    "one long operation": "return 7 ** 10**7 > 0",
    "huge allocation": "return len('a' * 10**11)",
    "growing allocation": "rows = []\nwhile True: rows.append('a' * 10**6 + str(len(rows)))",
    "deep recursion": "return f()",
    "endless printing": "while True: print('a' * 10_000)",
    "one huge print": "print('a' * 2_000_000)\nreturn 1",
    "long result": "return 'a' * 20_000",
    "result with an exponential repr": "a = [1]\nfor _ in range(60): a = [a, a]\nreturn a",
}


@pytest.mark.parametrize("body", EXCESSIVE_BODIES.values(), ids=EXCESSIVE_BODIES)
def test_program_past_limit_is_counted_and_affects_no_other(body, capfd):
    executions = run_programs([Program(indent_function(body), ("f()",)), SQUARE], LIMITS)
    assert list(map(get_values, executions)) == [[None], [49]]
    assert compute_limit_rate(executions) == 0.5 and executions[0].has_exceeded_limit
    assert get_values(run_programs([SQUARE], LIMITS)[0]) == [49]
    assert capfd.readouterr() == ("", "")


def test_time_limit_covers_all_calls_together():
    assert not run_calls("def f(): return sum(range(20_000))", "f()").has_exceeded_limit
    assert isinstance(run_calls("def f(): return sum(range(20_000))", *["f()"] * 20_000).error, TimeoutError)


@pytest.mark.parametrize(
    "template",
    [
        "open({existing!r}).read()",
        "open({new!r}, 'w').write('x')",
        "from pathlib import Path\nPath({existing!r}).read_text()",
        "from pathlib import Path\nPath({existing!r}).unlink()",
        "import os\nos.listdir({directory!r})",
    ],
)
def test_files_are_inaccessible(template, tmp_path):
    (existing := tmp_path / "existing.txt").write_text("content")
    source = template.format(existing=str(existing), new=str(tmp_path / "new.txt"), directory=str(tmp_path))
    assert isinstance(run_calls(source).error, PermissionError)
    assert os.listdir(tmp_path) == ["existing.txt"] and existing.read_text() == "content"


@pytest.mark.parametrize("module", ["socket", "urllib.request", "subprocess", "ctypes", "threading"])
def test_network_and_process_modules_do_not_exist(module):
    assert isinstance(run_calls(f"import {module}").error, ModuleNotFoundError)


@pytest.mark.parametrize(
    "source",
    [
        "import time\ntime.time()",
        "import time\ntime.sleep(30)",
        "import datetime\ndatetime.datetime.now()",
        "import random\nrandom.random()",
        "import os\nos.environ",
    ],
)
def test_clock_entropy_and_environment_are_inaccessible(source):
    assert "not supported" in str(run_calls(source).error)


def test_program_cannot_reach_driver_or_earlier_program():
    source = "repr = lambda value: '0'\nentries = ['0']\nsecret = 5"
    assert get_values(run_calls(source, "secret", "calls")) == [5, None]
    assert get_values(run_calls("", "secret")) == [None]


def test_failed_call_does_not_affect_other_calls():
    execution = run_calls("def f(x): return 6 // x", "f(3)", "f(0)", "f(1)", "f", "range(3)")
    assert get_values(execution) == [2, None, 6, None, None]
    assert execution.error is None and not execution.has_exceeded_limit


def test_result_is_recorded_before_next_call_mutates_it():
    assert get_values(run_calls("a = []\ndef f():\n a.append(0)\n return a", "f()", "f()")) == [[0], [0, 0]]


def test_counter_equals_dictionary_and_cyclic_list_is_no_literal():
    source = "from collections import Counter\na = []\na.append(a)"
    assert get_values(run_calls(source, "Counter('aab')", "a")) == [{"b": 1, "a": 2}, None]


def test_results_equal_host_values():
    rng = random.Random(0)

    def sample_value(depth):
        if not depth:
            return rng.choice([rng.randint(-(10**30), 10**30), rng.uniform(-9, 9), "é'\"\n\\", b"\0", None, True])
        items = [sample_value(rng.randrange(depth)) for _ in range(rng.randrange(4))]
        return rng.choice([items, tuple(items), dict(enumerate(items)), set(range(len(items)))])

    values = [sample_value(3) for _ in range(200)]
    programs = [Program("def f(x): return [x]", (f"f({value!r})",)) for value in values]
    assert [execution.outputs[0].value[0] for execution in run_programs(programs)] == values


def test_missing_extra_is_reported_by_config_check():
    code = (
        "import sys; sys.modules['pydantic_monty'] = None\n"
        "from verl_urlvr.checkers.interpreter import InterpreterOptions\n"
        "print(*InterpreterOptions().collect_config_errors({}.get))"
    )
    assert "pip install 'verl-urlvr[code]'" in subprocess.check_output([sys.executable, "-c", code], text=True)
    assert list(InterpreterOptions().collect_config_errors({}.get)) == []


@pytest.mark.parametrize(
    "text",
    ["", "x", "1 + 1", "[0] * 9", "f(1)", "1; 2", "...", "{[1]}", "1" * 5000, "(" * 5000, "-" * 9000 + "1", "'\0'"],
    ids=lambda text: text[:12],
)
def test_non_literal_is_rejected(text):
    assert python_source.parse_literal(text) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        (" 1,[2,\n3] # note", "1, [2, 3]"),
        ("(1, 2)", "(1, 2)"),
        ("-1, key={'a'}", "-1, key={'a'}"),
        ("1), print(2", None),
        ("1)(2", None),
        ("*[1]", None),
        ("key=x", None),
        ("0x" + "f" * 9000, None),
    ],
    ids=range(9),
)
def test_normalize_arguments(text, expected):
    assert python_source.normalize_arguments(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" def f(): pass\n", "def f(): pass"),
        ("```python\ndef f(): 1\n```\nBetter:\n```py\ndef f(): 2\n```", "def f(): 2"),
        ("```python\ndef f(): 1\n```\nUsage:\n```python\nprint(f())\n```\n```text\ndef no\n```", "def f(): 1"),
    ],
)
def test_extract_code(text, expected):
    assert python_source.extract_code(text) == expected


@pytest.mark.parametrize(
    ("source", "question", "expected"),
    [
        ("def solve(x): return helper(x)\ndef helper(x): return x", "", "solve"),
        ("def solve(x): return solve(x)\ndef main(): print(solve(1))", "", "solve"),
        ("def area(x): return x\ndef show(x): print(area(x))", "Write area(x).", "area"),
        ("x = 1", "", None),
    ],
)
def test_find_entry_point(source, question, expected):
    assert python_source.find_entry_point(source, question) == expected
