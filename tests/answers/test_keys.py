import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from verl_urlvr.answers import canonical_keys, equivalent, grade, key, keys

DIRECTORY = Path(__file__).parent
PITFALLS = [json.loads(line) for line in (DIRECTORY / "pitfalls.jsonl").read_text(encoding="utf-8").splitlines()]
LINES = (DIRECTORY / "cases.txt").read_text(encoding="utf-8").splitlines()
EQUIVALENCE_CLASSES = [line.split(" ¦ ") for line in LINES if not line.startswith("#")]
ANSWERS = [answer for answers in EQUIVALENCE_CLASSES for answer in answers]
MATRIX = r"\begin{pmatrix}1&2\\3&4\end{pmatrix}"


@pytest.mark.parametrize("pair", PITFALLS, ids=lambda pair: f"{pair['a']} vs {pair['b']}")
def test_pitfall_pairs_match_labels(pair):
    assert equivalent(pair["a"], pair["b"]) == grade(pair["b"], pair["a"]) == pair["equal"]


@pytest.mark.parametrize("answers", EQUIVALENCE_CLASSES, ids=lambda answers: answers[0])
def test_equivalent_answers_share_key(answers):
    assert {answer: key(answer) for answer in answers} == dict.fromkeys(answers, (key(answers[0]).text, False))


def test_classes_have_different_keys():
    seen = {}
    for first, *_ in EQUIVALENCE_CLASSES:
        assert seen.setdefault(key(first).text, first) == first


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        (r"\sum_{k=1}^{10} k^2", "385", True),
        (r"\int_0^1 x^2\,dx", "1/3", True),
        (r"\frac{d}{dx} x^2", "2x", True),
        (r"\int_0^1 0.5x^2 dx", "1/6", True),
        (rf"\det{MATRIX}", "-2", True),
        (f"{MATRIX}^2", r"\begin{bmatrix}7&10\\15&22\end{bmatrix}", True),
        (r"17 \bmod 5", "2", True),
        (r"\sum_{i=1}^{n} i^2", r"\sum_{k=1}^{n} k \cdot k", True),
        (r"\sum_{k=1}^{n} k^2", r"\sum_{k=1}^{n} k^3", False),
        (r"\sum_{k=1}^{n} k^2", r"\sum_{k=2}^{n} k^2", False),
        (r"\sum_{k=1}^{3} x_k", "3x_k", False),
    ],
)
def test_math_verify_parses_calculus_and_matrices(a, b, equal):
    assert equivalent(a, b) == equal


def test_parser_imports_nothing_within_cpu_limit():
    code = (
        "import sys; from verl_urlvr.answers._math_verify import parse_latex; before = set(sys.modules); "
        "assert parse_latex(sys.argv[1]); print(sorted(sys.modules.keys() - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, r"\int_0^1 0.5x^2 dx"], text=True) == "[]\n"


def test_long_integers_are_exact():
    assert key("1" + "0" * 5000) == key("10^{5000}") != key("1" + "0" * 4999 + "1")
    assert not key("10^{5000}").fallback


@pytest.mark.parametrize(
    "template", [r"10^{{100}}+\sqrt{}", r"\sqrt{{10^{{100}}+{}}}", "{}+e^{{-500}}", "1+e^{{-50{}}}"]
)
def test_difference_below_precision_falls_back_to_text(template):
    a, b = keys([template.format(2), template.format(3)])
    assert a.fallback and a.text != b.text


def test_keys_match_across_processes():
    program = "import json, sys; from verl_urlvr.answers import keys; print(json.dumps(keys(json.load(sys.stdin))))"
    output = subprocess.check_output(
        [sys.executable, "-c", program],
        input=json.dumps(ANSWERS[::-1]).encode(),
        env={**os.environ, "PYTHONHASHSEED": "123"},
    )
    assert [tuple(fields) for fields in json.loads(output)][::-1] == keys(ANSWERS)


def test_keys_match_across_threads():
    expected = keys(ANSWERS)
    canonical_keys.clear_caches()
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(key, ANSWERS)) == expected
    finally:
        sys.setswitchinterval(switch_interval)


def test_heavy_libraries_load_only_when_needed():
    program = (
        "import sys; from verl_urlvr.answers import grade; assert grade('25', '025') and 'lark' not in sys.modules\n"
        "assert grade('1/2', '0.5') and not {'sympy', 'math_verify', 'torch', 'ray', 'verl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
