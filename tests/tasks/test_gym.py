import json
import random

import pytest

from verl_urlvr import score
from verl_urlvr.checkers import gym, registry
from verl_urlvr.data import load_problems
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.tasks import gym as generators
from verl_urlvr.tasks.generation import generate_problems

pytestmark = pytest.mark.skipif(not gym.is_installed(), reason="requires reasoning-gym")

HANOI_MOVES = [f"Move disk {disk} from Peg {a} to Peg {b}" for disk, a, b in ((1, 1, 2), (2, 1, 3), (1, 2, 3))]
BOX_MOVES = [{"Agent[0.5, 0.5]": "move(box_red, square[0.5, 1.5])"}, {"Agent[0.5, 1.5]": "move(box_red, target_red)"}]
# For each task: its metadata, correct answers, and incorrect ones, most of which get a partial score from the library.
CASES = {
    "boxnet": (
        {"initial_state": {"0.5_0.5": ["box_red"], "0.5_1.5": ["target_red"]}},
        [json.dumps(BOX_MOVES), f"```json\n{json.dumps(BOX_MOVES)}\n```"],
        [json.dumps(BOX_MOVES[:1]), "[1]", "7", '[{"Agent": "move(a, b)"}]', '[{"Agent[0.5, 0.5]": 1}]'],
    ),
    "cryptarithm": (
        {"words_letters": ["A", "A"], "result_letters": "B", "allow_leading_zero": False},
        ["A=1,B=2", "B=8, A=4"],
        ["A=2,B=1", "A=0,B=0"],
    ),
    "graph_color": (
        {"puzzle": {"vertices": [0, 1, 2], "edges": [[0, 1], [1, 2]], "color_options": [1, 2]}},
        ['{"0": 1, "1": 2, "2": 1}'],
        ['{"0": 1, "1": 1, "2": 2}', '{"0": 1, "1": 2, "2": 3}'],
    ),
    "jugs": (
        {"puzzle": {"jug_capacities": [3, 5, 7], "target": 2}},
        ['["fill B", "pour B->A"]'],
        ['["fill A"]', "[]"],
    ),
    "kakurasu": (
        {"row_sums": [3, 2], "col_sums": [1, 3], "n_rows": 2, "n_cols": 2},
        ["1 1\n0 1"],
        ["1 1\n1 0"],
    ),
    "palindrome_generation": ({"letters": ["o", "n", "n", "o"]}, ["noon", "onno"], ["nono", "non"]),
    "rubiks_cube": ({"cube_size": 3, "scramble_moves": "U R"}, ["R' U'", "R3 U3"], ["U' R'", "R'"]),
    "rush_hour": (
        {"board_config": "oooooo" + "oooBoo" + "AAoBoo" + "o" * 18},
        ["B-1 A+4"],
        ["A+4", "B-1"],
    ),
    "sokoban": ({"gamestr": "+ + + + + +\n+ * - @ X +\n+ + + + + +\n"}, ["RR", "R R"], ["R", "LL"]),
    "tower_of_hanoi": (
        {"num_disks": 2, "num_pegs": 3, "start_peg": 1, "target_peg": 3},
        ["\n".join(HANOI_MOVES)],
        ["\n".join(HANOI_MOVES[:2]), "Move disk 1 from Peg 1 to Peg 9"],
    ),
    "word_ladder": ({"start_word": "CAT", "end_word": "DOG"}, ["CAT,COT,DOT,DOG"], ["CAT,DAT,DQT,DQG,DOG", "CAT,DOG"]),
}


def score_answers(task, metadata, answers, **options):
    columns = {"gym_task": task, "gym_metadata": json.dumps(metadata)}
    return score("verifier", [f"Thus <answer>{answer}</answer>" for answer in answers], columns=columns, **options)


@pytest.mark.parametrize("answer_type", ["auto", "exact"])
@pytest.mark.parametrize("task", gym.METADATA_KEYS)
def test_only_complete_solutions_are_rewarded(task, answer_type, capfd):
    metadata, correct, incorrect = CASES[task]
    rewards = score_answers(task, metadata, correct + incorrect, answer_type=answer_type)
    assert rewards == [1] * len(correct) + [0] * len(incorrect)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("task", gym.METADATA_KEYS)
def test_generated_problems_hold_no_solution_and_load_unchanged(task, tmp_path):
    rows = [row for difficulty in range(1, 6) for row in generate_problems(task, 2, difficulty=difficulty)]
    assert {tuple(json.loads(row["gym_metadata"])) for row in rows} == {gym.METADATA_KEYS[task]}
    assert rows[:2] == list(generate_problems(task, 2, difficulty=1))
    (path := tmp_path / "problems.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for row, problem in zip(rows, load_problems(path), strict=True):
        assert (problem.question, problem.label) == (row["question"], None)
        assert problem.messages[0]["content"].endswith("inside <answer></answer>.")
        assert registry.find_checker(problem.extra).name == "reasoning_gym"


@pytest.mark.parametrize("task", sorted(gym.METADATA_KEYS.keys() - {"boxnet", "rush_hour"}))
def test_library_solutions_pass_default_answer_extraction(task):
    for difficulty in range(1, 6):
        entry = generators._load_dataset(task, difficulty)[difficulty]
        metadata, solution = entry["metadata"], entry["answer"]
        if task == "graph_color":
            solution = json.dumps(metadata["possible_answer"])
        elif task == "rubiks_cube":
            inverses = (move[0] + "'" * (len(move) == 1) for move in reversed(metadata["scramble_moves"].split()))
            solution = " ".join(inverses)
        metadata = {key: metadata[key] for key in gym.METADATA_KEYS[task]}
        assert score_answers(task, metadata, [solution or "L"]) == [1], solution


def test_no_problem_starts_solved():
    rng = random.Random(0)
    for _ in range(40):
        assert "@" in json.loads(generators.sample_problem("sokoban", rng, 1, 1)["gym_metadata"])["gamestr"]
        moves = json.loads(generators.sample_problem("rubiks_cube", rng, 1, 1)["gym_metadata"])["scramble_moves"]
        assert len(set(moves.split())) == 1 or len(set(moves.replace("'", "").split())) == 2


def test_splits_ignore_order_of_letters():
    letter_sets = [
        {"".join(sorted(json.loads(row["gym_metadata"])["letters"])) for row in rows}
        for rows in (
            generate_problems("palindrome_generation", count, difficulty=1, split=split)
            for split, count in (("train", 600), ("val", 50))
        )
    ]
    assert list(map(len, letter_sets)) == [600, 50] and not letter_sets[0] & letter_sets[1]


@pytest.mark.parametrize(
    ("task", "answer", "outcome"),
    [
        ("rush_hour", "A+" + "9" * 15, "limit"),
        ("rubiks_cube", "U" + "9" * 11, "incorrect"),  # The scorer catches its own MemoryError.
        ("sokoban", "R" * (gym.MAX_LENGTH + 1), "limit"),
    ],
    ids=["time", "memory", "length"],
)
def test_answer_beyond_a_limit_is_rejected(task, answer, outcome, monkeypatch):
    monkeypatch.setattr(gym, "CPU_SECONDS", 0.3)
    problem = {"gym_task": task, "gym_metadata": json.dumps(CASES[task][0])}
    assert registry.find_checker(problem).check_answer(answer, problem) == outcome


@pytest.mark.parametrize(
    ("task", "reason"),
    [("n_queens", "to eval"), ("puzzle24", "parse_expr"), ("codeio", "executes"), ("sudoku", "stored answer")],
)
def test_unsupported_task_is_rejected_with_its_reason(task, reason, tmp_path):
    with pytest.raises(ConfigError, match=reason):
        generate_problems(task, 1)
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"question": "?", "gym_task": task, "gym_metadata": "{}"}))
    with pytest.raises(DataError, match=reason):
        load_problems(path)


def test_incomplete_metadata_is_an_error():
    with pytest.raises(DataError, match="start_word, end_word"):
        score_answers("word_ladder", {"start_word": "CAT"}, ["CAT"])


def test_exhausted_split_reports_its_size():
    # Two disks on 3 to 6 pegs give 6 + 12 + 20 + 30 problems.
    with pytest.raises(ConfigError, match=r"count=69 exceeds the [456]\d distinct"):
        list(generate_problems("tower_of_hanoi", 69, difficulty=1))
