"""The command line without verl, Ray, torch or transformers.

Commands run in subprocesses that cannot import those packages, so these tests also run where they are installed, and
conftest.py never turns their failures into skips.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BLOCK_IMPORTS = (
    "import sys; sys.modules.update(dict.fromkeys('verl ray torch transformers tokenizers orjson'.split()))\n"
)


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = {"problem": "Half?", "responses": [r"\boxed{0.5}", r"\boxed{\frac{1}{2}}", r"\boxed{2}"]}
    Path("rollouts.jsonl").write_text(json.dumps(row))
    Path("text.txt").write_text("One sentence. Another sentence. " * 20)


def run_module(command, module="verl_urlvr.cli"):
    code = f"{BLOCK_IMPORTS}import runpy; runpy.run_module({module!r}, run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code, *command.split()], capture_output=True, text=True)


def test_core_commands_need_no_training_dependency():
    for name in ("intact", "damaged"):
        Path("runs", name).mkdir(parents=True)
        Path("runs", name, "metrics.jsonl").write_text('{"step": 1, "data": {"urlvr/reward": 0.5}}\n')
    Path("runs/damaged/run.json").write_text('{"format_ver')
    results = [
        run_module(command)
        for command in (
            "methods --options",
            "generate countdown --count 5 --out problems.jsonl",
            "prepare problems.jsonl --out problems.parquet",
            "score rollouts.jsonl --method ttrl ++urlvr.min_agreement=0.5 --out scores.jsonl",
            "report runs --out report.html",
        )
    ]
    assert [result.stderr for result in results if result.returncode] == []
    assert "urlvr.judge_url" in results[0].stdout and "Wrote 5 problems" in results[2].stdout
    assert json.loads(Path("scores.jsonl").read_text())["rewards"] == [1, 1, 0]
    assert "intact" in Path("report.html").read_text()
    assert "damaged/run.json is damaged" in results[4].stderr and "Traceback" not in results[4].stderr


@pytest.mark.parametrize(
    ("command", "packages"),
    [
        ("score rollouts.jsonl --method self_certainty --model ./m --out out.jsonl", "torch transformers"),
        (
            "score rollouts.jsonl --method empo --out out.jsonl "
            "++urlvr.equivalence=entailment ++urlvr.entailment_model=./m",
            "torch transformers",
        ),
        ("prepare rollouts.jsonl --model ./m --out out.parquet", "transformers"),
        ("prepare rollouts.jsonl --rephrase-with ./m --out out.parquet", "torch transformers"),
        ("prepare text.txt --task next_token --model ./m --out out.parquet", "transformers"),
        ("out", "torch transformers"),
    ],
)
def test_model_without_torch_or_transformers_names_packages_to_install(command, packages):
    result = run_module(command, "verl_urlvr.tasks.tiny" if command == "out" else "verl_urlvr.cli")
    assert result.returncode == 1 and result.stderr.startswith("error: ")
    assert result.stderr.endswith(f"is not installed. Run: pip install {packages}\n")
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    "command",
    [
        "train --method ttrl --model ./m --data rollouts.jsonl --out out",
        "eval --model ./m --data rollouts.jsonl --out out",
        "probe --model ./m --data rollouts.jsonl --out out",
        "demo",
        "doctor",
    ],
)
def test_training_command_without_verl_states_requirement(command):
    result = run_module(command)
    expected = "requires verl" if sys.version_info[:2] == (3, 12) else "requires Python 3.12"
    assert result.returncode == 1 and result.stderr.startswith("error: ") and expected in result.stderr
    assert sorted(os.listdir()) == ["rollouts.jsonl", "text.txt"]


def test_skip_rule_applies_only_to_missing_dependencies_after_python_3_12():
    tests = Path("tests")
    tests.mkdir()
    shutil.copy(Path(__file__).with_name("conftest.py"), tests)
    Path("core_module.py").write_text("import undeclared_dependency")
    (tests / "test_module_import.py").write_text("import absent_package")
    (tests / "test_cases.py").write_text(
        "import pytest\n"
        "def test_import(): import absent_package\n"
        "@pytest.mark.training\n"
        "def test_training(): assert False\n"
        "def test_assertion(): assert False\n"
        "def test_undeclared_dependency(): import core_module\n"
        "def test_renamed_module(): import verl_urlvr.absent\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors", "--disable-plugin-autoload"]
    result = subprocess.run([*command, "-W", "ignore", "tests"], capture_output=True, text=True)
    summary = result.stdout.splitlines()[-1]
    assert summary.startswith("5 failed, 1 error " if sys.version_info[:2] == (3, 12) else "3 failed, 3 skipped ")
