import random
from collections import Counter

import pytest

from verl_urlvr.data import DataOptions, load_problems, prepare, problem_id
from verl_urlvr.errors import DataError

TEXTS = ["oak", "iron", "wool"]
RENDERED = "Which is a metal?\n\nA. oak\nB. iron\nC. wool"


def build_columns(names):
    return dict(zip(names.split(), TEXTS, strict=True))


@pytest.fixture
def load_labels(save_file):
    def load_row_labels(labels, texts=TEXTS, **options):
        rows = [{"question": f"{index}?", "choices": texts, "answer": label} for index, label in enumerate(labels)]
        return [problem.label for problem in load_problems(save_file(rows), DataOptions(**options))]

    return load_row_labels


@pytest.mark.parametrize(
    "cells",
    [
        {"choices": TEXTS, "answer": "B"},
        {"choices": TEXTS, "answer": " Iron."},
        {"choices": TEXTS, "answer": "(b)"},
        {"choices": TEXTS, "answer": "B) iron"},
        {"choices": TEXTS, "answer": "Option B"},
        {"choices": TEXTS, "answer": None, "label": ["B"]},
        {"choices": TEXTS, "answer": 1, "answer_letter": "B"},
        {"choices": TEXTS, "labels": [0, 1, 0]},
        {"choices": TEXTS, "solution": "It conducts, so \\boxed{B}."},
        {"answers": TEXTS, "label": "B"},
        {"options": ["(A)oak", "(B)iron", "(C)wool"], "correct": "B"},
        {"options": {"B": "iron", "A": "oak", "C": "wool"}, "answer": "iron"},
        {"options": "A) oak B) iron C) wool", "answer": "B"},
        {"options": "a ) oak , b ) iron , c ) wool", "correct": "b"},
        {"options": "A. oak\nB. iron\nC. wool", "answer": "B"},
        {"options": "oak | iron | wool", "answer": "B"},
        {"options": str(TEXTS), "answer": "B"},
        {"options": "['oak' 'iron'\n 'wool']", "answer": "B"},
        {"choices": {"text": TEXTS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": [{"label": key, "text": text} for key, text in build_columns("F G H").items()], "answer": "G"},
        {"question": {"stem": "Which is a metal?", "choices": [{"text": text} for text in TEXTS]}, "answerKey": "B"},
        {**build_columns("A B C"), "D": "", "Answer": "B"},
        {**build_columns("A C D"), "B": None, "Answer": "C"},
        {**build_columns("a b c"), "answer": "B"},
        {**build_columns("opa opb opc"), "cop": "b"},
        {**build_columns("choice0 choice1 choice2"), "label": 1},
        {**build_columns("option_1 option_2 option_3"), "answer": "Option 2"},
        {**build_columns("answerA answerB answerC"), "label": "B"},
    ],
)
def test_options_are_rendered_and_label_is_letter(save_file, cells):
    (problem,) = load_problems(save_file([{"question": "Which is a metal?", **cells}]))
    assert (problem.question, problem.label) == (RENDERED, "B")
    assert problem.messages[0]["content"].startswith(f"{RENDERED}\n\nShow your working, then give the letter")


@pytest.mark.parametrize(
    ("labels", "texts", "expected"),
    [
        ([1, 0], TEXTS, ["B", "A"]),
        (["1", 3.0], TEXTS, ["A", "C"]),
        ([0, -1, "", None], TEXTS, ["A", None, None, None]),
        (["wool", "A", 0, 2], TEXTS, ["C", "A", "A", "C"]),
        (["AC", "c and a", ["C"], [0, 2]], TEXTS, ["A, C", "A, C", "C", "A, C"]),
        ([2, 0], ["2", "4", "6"], ["C", "A"]),
        ([2, 6], ["2", "4", "6"], ["A", "C"]),
        ([-1, 1], ["1", "-1"], ["B", "A"]),
        (["A", "O"], ["O", "B", "A"], ["C", "A"]),
        (["a", "A"], ["A", "B", "a"], ["A", "A"]),
    ],
)
def test_label_format_is_inferred_from_all_rows(load_labels, labels, texts, expected):
    assert load_labels(labels, texts) == expected


@pytest.mark.parametrize(
    ("labels", "texts", "options", "message"),
    [
        ([1, 2], TEXTS, {}, "row 1: .*B with --label-format index0 or A with --label-format index1"),
        ([0, 1], ["1", "0"], {}, "--label-format text"),
        ([0, 3], TEXTS, {}, "selects no option in the format of the other rows"),
        (["A", "D"], TEXTS, {}, "row 2: the label 'D' in 'answer' selects no option"),
        ([0], TEXTS, {"label_format": "index1"}, "selects no option"),
        (["A"], "oak", {}, "2 to 26 options"),
        (["A"], {"temperature": 1, "seed": 2}, {}, "--options-column"),
    ],
)
def test_ambiguous_or_invalid_rows_are_rejected(load_labels, labels, texts, options, message):
    with pytest.raises(DataError, match=message):
        load_labels(labels, texts, **options)


def test_label_format_flag_breaks_tie_and_yields_to_validation_data(load_labels):
    assert load_labels([1, 2], label_format="index0") == ["B", "C"]
    assert load_labels([1, 2], label_format="index1") == ["A", "B"]
    assert load_labels([0, 2], label_format="index1", held_out=True) == ["A", "C"]
    assert load_labels([1, 2], answer_column="none") == [None, None]
    assert load_labels([1, 2], options_columns=("none",)) == ["1", "2"]


@pytest.mark.parametrize("seed", range(10))
def test_random_labels_select_same_option_in_every_format(save_file, seed):
    rng = random.Random(seed)
    options = [[f"item {number}" for number in rng.sample(range(99), rng.randint(2, 10))] for _ in range(60)]
    indices = [rng.randrange(len(texts)) for texts in options]
    letters = ["ABCDEFGHIJ"[index] for index in indices]
    for labels in (indices, [index + 1 for index in indices], letters, list(map(list.__getitem__, options, indices))):
        rows = [{"question": "?", "options": texts, "answer": y} for texts, y in zip(options, labels, strict=True)]
        assert [problem.label for problem in load_problems(save_file(rows))] == letters


@pytest.mark.parametrize(
    "cells",
    [
        {"Correct Answer": "iron", "Incorrect Answer 1": "oak", "Incorrect Answer 2": "wool"},
        {"distractor2": "oak", "distractor1": "wool", "correct_answer": "iron"},
        {"correct_answer": "iron", "incorrect_answers": ["oak", "wool"]},
        {"mc1_targets": {"choices": ["iron", "oak", "wool"], "labels": [1, 0, 0]}},
        {"target_scores": {"iron": 1, "oak": 0, "wool": 0}},
    ],
)
def test_position_of_marked_option_is_uniform_and_independent_of_label(save_file, cells):
    path = save_file([{"question": f"{index}?", **cells} for index in range(300)])
    problems = load_problems(path)
    assert all(f"{problem.label}. iron" in problem.question for problem in problems)
    assert all(70 < Counter(problem.label for problem in problems)[letter] < 130 for letter in "ABC")
    unlabelled = load_problems(path, DataOptions(answer_column="none"))
    assert [(problem.id, problem.label) for problem in unlabelled] == [(problem.id, None) for problem in problems]
    swapped = [{"question": f"{index}?", "answer": "oak", "distractors": ["wool", "iron"]} for index in range(300)]
    assert [problem.id for problem in load_problems(save_file(swapped))] == [problem.id for problem in problems]


@pytest.mark.parametrize(
    ("question", "cells", "label"),
    [
        ("Which is a metal? (A) oak (B) iron (C) wool", {"choices": TEXTS, "answer": "iron"}, "B"),
        (RENDERED, {"answer": "iron", "distractors": ["wool", "oak"]}, "B"),
        (RENDERED, {"choices": ["A", "B", "C"], "answer": "B"}, "B"),
        ("Ann sings. Who?", {"context": "Ann sings.", "answer": "Ann"}, "Ann"),
        ("2 + 3?", {"a": 2, "b": 3, "answer": 5}, "5"),
        ("Element 50?", {"answer1": "tin", "answer2": "Sn", "num_choices": 2}, None),
        ("2 + 3?", {"choices": [], "answer": 5}, "5"),
    ],
)
def test_complete_question_keeps_its_id(save_file, question, cells, label):
    (problem,) = load_problems(save_file([{"question": question, **cells}]))
    assert (problem.id, problem.label) == (problem_id(question), label)


def test_duplicate_supplies_deferred_label_and_report_names_columns(save_file, tmp_path):
    rows = [{"goal": "Cut paper.", "sol1": "scissors", "sol2": "spoon", "label": label} for label in (None, 0, 1)]
    report = prepare(save_file(rows), tmp_path / "a.parquet")
    assert (report.option_columns, report.withheld_columns, report.label_conflicts) == (["sol1", "sol2"], [], 1)
    assert [problem.label for problem in load_problems(tmp_path / "a.parquet")] == ["A"]
