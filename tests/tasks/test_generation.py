import itertools
import operator
import random
from fractions import Fraction

import pytest
from typer.testing import CliRunner

from verl_urlvr.checkers import correctness
from verl_urlvr.checkers.integration import check_integral
from verl_urlvr.cli import app
from verl_urlvr.data import load_problems
from verl_urlvr.tasks import integration
from verl_urlvr.tasks.generation import generate_problems


def find_reachable_values(values):
    if len(values) == 1:
        return set(values)
    results = set()
    for i, j in itertools.permutations(range(len(values)), 2):
        remaining = [value for k, value in enumerate(values) if k not in (i, j)]
        for apply in (operator.add, operator.sub, operator.mul, operator.truediv):
            if values[j] or apply is not operator.truediv:
                results |= find_reachable_values([*remaining, apply(values[i], values[j])])
    return results


def test_countdown_puzzles_are_solvable_seeded_and_disjoint_across_splits():
    rows = list(generate_problems("countdown", 20))
    assert all(row["target"] in find_reachable_values(list(map(Fraction, row["nums"]))) for row in rows)
    assert {len(row["nums"]) for row in rows} == {3, 4}
    assert list(generate_problems("countdown", 5)) == rows[:5] != list(generate_problems("countdown", 5, seed=1))
    # The test split has fewer than 1,300 puzzles with numbers below 100, so the range must grow.
    splits = [("train", 0, 3000), ("val", 1, 200), ("test", 2, 1300)]
    all_rows = [
        row
        for split, seed, n in splits
        for row in generate_problems("countdown", n, difficulty=1, split=split, seed=seed)
    ]
    assert len({(*sorted(row["nums"]), row["target"]) for row in all_rows}) == 4500


@pytest.mark.parametrize("difficulty", range(1, 6))
def test_checker_accepts_antiderivative_of_generated_integrand(difficulty):
    for seed in range(4):
        solution = integration.format_latex(integration.sample_antiderivative(random.Random(seed), difficulty, 1))
        row = integration.sample_problem(random.Random(seed), difficulty, 1)
        assert check_integral(solution, row["integrand"])
        assert not check_integral(solution + " + x/10^9", row["integrand"])


@pytest.mark.parametrize(("task", "columns"), [("countdown", {"nums", "target"}), ("integration", {"integrand"})])
def test_generated_files_are_gradable_without_labels(task, columns, tmp_path):
    output_path = tmp_path / "new" / "test.jsonl"
    result = CliRunner().invoke(app, ["generate", task, "--count", "2", "--split", "test", "--out", str(output_path)])
    assert result.exit_code == 0, result.output
    problems = load_problems(output_path)
    assert [(p.label, p.source, set(p.extra)) for p in problems] == [
        (None, task, {"split", "difficulty", *columns})
    ] * 2
    assert all(correctness.is_gradable(None, problem.extra) for problem in problems)
