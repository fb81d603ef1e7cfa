import ast
import json
import operator
import random
from fractions import Fraction

import pytest
from external.support import box_answers, score_group

import verl_urlvr
from verl_urlvr.checkers import correctness, registry
from verl_urlvr.checkers.countdown import check_countdown
from verl_urlvr.data import load_problems
from verl_urlvr.errors import ConfigError, DataError, MissingInputError, RunError
from verl_urlvr.rewards import Rollout

BINARY_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def evaluate_python_ast(node):
    """Evaluate a tree from Python's parser, as the reference for precedence. Raise KeyError unless it is arithmetic."""
    if isinstance(node, ast.BinOp):
        return BINARY_OPERATORS[type(node.op)](evaluate_python_ast(node.left), evaluate_python_ast(node.right))
    if isinstance(node, ast.UnaryOp):
        return {ast.USub: -1, ast.UAdd: 1}[type(node.op)] * evaluate_python_ast(node.operand)
    return Fraction(vars(node)["value"])


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_countdown_matches_python_parser_on_random_strings():
    rng, valid_count = random.Random(0), 0
    separators = [*"+-*/" * 6, "", "**", "//", "*-", "-(", "*(", "/(", ")+", ")*", ")/", ")(", "--"]
    for _ in range(6000):
        nums = [rng.randint(0, 6) for _ in range(rng.randint(2, 4))]
        text = rng.choice(["", "", "(", "-"]) + str(nums[0])
        text += "".join(f" {rng.choice(separators)} {n}" for n in nums[1:]) + rng.choice(["", "", ")"])
        try:
            value = evaluate_python_ast(ast.parse(text, mode="eval").body)
        except (SyntaxError, KeyError, ZeroDivisionError):
            value = None
        valid_count += value is not None
        for target in {0, 1, int(value or 0)}:
            assert check_countdown(text, nums[::-1], target) == (value == target), text
    assert 1000 < valid_count < 5000


@pytest.mark.parametrize(
    ("answer", "is_correct"),
    [
        ("8/(3-8/3)", True),  # In floating point this is 23.99999999999999.
        (r"\frac{8}{3 − \dfrac{8}{3}}", True),
        (r"8 \div \left(3 - 8 ÷ 3\right)", True),
        ("8*3", False),
        ("8*3*8/8*3/3", False),
        ("24", False),
        ("8/(3-8/3) = 24", False),
        ("8/(3-8/3.0)", False),
        ("8/(3-8/３)", False),
        ("8)/((3-8/3)", False),
        ("8/(8/(3-3))", False),
        ("(" * 600 + "8/(3-8/3)" + ")" * 600, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_countdown_accepts_only_exact_solutions(answer, is_correct):
    puzzle = {"nums": [3, 3, 8, 8], "target": 24}
    assert verl_urlvr.score("verifier", [f"<answer>{answer}</answer>"], columns=puzzle) == [is_correct]


@pytest.mark.parametrize(
    ("integrand", "answer", "is_correct"),
    [
        ("x", "x**2/2 + C", True),
        ("x", r"\int x\,dx = \frac{(x+1)(x-1)}{2} + \text{constant}", True),
        (r"\frac{1}{x}", r"\log|x|", True),
        (r"\sin x \cos x", r"-\frac14 \cos 2x", True),
        (r"\frac{1}{\sqrt{1-x^2}}", r"-\arccos x", True),
        (r"\sqrt{x-20}", r"\frac23 (x-20)^{3/2}", True),
        ("x", "x^2", False),
        ("x", "t^2/2", False),
        ("x", "C x^2/2", False),
        ("x", r"\int x \, dx", False),
        ("x", r"x^2/2 + \lfloor x \rfloor", False),
        ("x^2", "0.3333333333 x^3", False),
        ("|x|", "x^2/2", False),
        ("e^{-x^2}", "0", False),
        ("x", "__import__('os')", False),
    ],
)
def test_integration_accepts_only_antiderivatives(integrand, answer, is_correct):
    assert verl_urlvr.score("verifier", box_answers(answer), columns={"integrand": integrand}) == [is_correct]


def test_answer_over_limit_is_counted_and_invalid_integrand_raises():
    result = score_group("verifier", box_answers("9^{9^{9^{9^x}}}", "x"), columns={"integrand": "1"})
    assert (result.scores, result.metrics["checker/limit_rate"]) == ([[0, 1]], 0.5)
    with pytest.raises(DataError, match="without the integral sign"):
        score_group("verifier", box_answers("x"), columns={"integrand": r"\int x dx"})


def test_is_correct_prefers_label_to_checker():
    rollout, puzzle = Rollout(index=0, text="", answer="2*3"), {"nums": [2, 3], "target": 6, "integrand": None}
    assert correctness.is_correct(rollout, None, puzzle) is True
    assert correctness.is_correct(rollout, None, puzzle | {"nums": [1, 6]}) is False
    assert correctness.is_correct(rollout, "7", puzzle) is False
    assert correctness.is_correct(rollout, None, {"nums": None, "target": None}) is None
    with pytest.raises(MissingInputError, match="no checker"):
        verl_urlvr.score("verifier", box_answers(1))


USER_CHECKER_SOURCE = """
from verl_urlvr import checker

@checker(seconds=0.3, megabytes=64)
def divides(answer, target, smallest=2):
    while answer == "loop":
        pass
    if answer == "allocate":
        return bool(bytearray(1 << 30))
    if answer == "bug":
        return {}["missing"]
    return 0.1 if answer == "score" else int(answer) >= smallest and target % int(answer) == 0
"""


def test_user_checker_runs_within_limits_and_selects_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(registry, "_user_checkers", {})
    (tmp_path / "user_checker.py").write_text(USER_CHECKER_SOURCE)
    settings = {"file": str(tmp_path / "user_checker.py"), "columns": {"target": 15}}
    result = score_group("verifier", [*box_answers(5, 4, "loop", "allocate", "many", "few"), "no answer"], **settings)
    assert result.scores == [[1, 0, 0, 0, 0, 0, 0]]
    assert result.metrics == {"checker/malformed_rate": 2 / 7, "checker/limit_rate": 2 / 7}
    assert capsys.readouterr().err.count(f"divides failed on an answer: ValueError at {settings['file']}:") == 1
    for answer, message in (("bug", "KeyError: 'missing'"), ("score", "neither True nor False")):
        with pytest.raises(RunError, match=message):
            score_group("verifier", box_answers(answer), **settings)

    (tmp_path / "divisors.jsonl").write_text(json.dumps({"question": "A divisor of 15?", "Target": 15, "hint": "3"}))
    (problem,) = load_problems(tmp_path / "divisors.jsonl")
    assert (problem.label, problem.extra) == (None, {"target": 15, "split": "train"})
    (tmp_path / "puzzles.csv").write_text('nums,target\n"[3, 5]",15\n')
    assert load_problems(tmp_path / "puzzles.csv")[0].extra == {"nums": [3, 5], "target": 15, "split": "train"}
    with pytest.raises(ConfigError, match="read the same columns"):
        verl_urlvr.checker(lambda answer, target: True)


def test_checker_from_calling_program_runs_in_worker(monkeypatch):
    monkeypatch.setattr(registry, "_user_checkers", {})
    verl_urlvr.checker(lambda answer, question: answer == question[::-1])
    assert verl_urlvr.score("verifier", box_answers("cba", "abc"), question="abc") == [1, 0]
