import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from verl_urlvr import checker, generator
from verl_urlvr.data import DataOptions, load_problems
from verl_urlvr.errors import ConfigError, RunError
from verl_urlvr.rewards.method import Method
from verl_urlvr.tasks.curriculum import Curriculum, CurriculumState, Origin, TaskProgress
from verl_urlvr.tasks.generation import generate_problems

pytestmark = pytest.mark.usefixtures("letter_task")
TASK_FILE = Path(__file__).with_name("letter_task.py")


def build_curriculum(*names, reward="verifier", **options):
    settings = {"actor_rollout_ref.rollout.n": 4}
    return Curriculum(Method(reward, {"task_names": names, **options}), settings.get)


def sample_prompts(curriculum, count, is_valid=bool, is_base_model=False):
    return [curriculum.sample_prompt(is_valid, is_base_model=is_base_model) for _ in range(count)]


@pytest.mark.parametrize(
    ("correct_count", "response_count", "window", "stored_counts"),
    [(29, 32, range(2, 6), (0, 0)), (28, 32, range(1, 5), (0, 0)), (31, 31, range(1, 5), (31, 31))],
)
def test_window_moves_by_accuracy_at_its_top_difficulty(correct_count, response_count, window, stored_counts):
    curriculum = build_curriculum("countdown")
    curriculum.state.tasks["countdown"] = TaskProgress(difficulty=4)
    correctness = [index < correct_count for index in range(response_count)]
    metrics = curriculum.observe_step([(Origin("countdown", 4), correctness), (Origin("countdown", 3), [False] * 99)])
    progress = curriculum.state.tasks["countdown"]
    assert curriculum.get_window("countdown") == window
    assert (progress.correct_count, progress.response_count) == stored_counts
    assert metrics == {
        "task/countdown/accuracy": pytest.approx(correct_count / response_count),
        "task/countdown/difficulty": window[-1],
    }


def test_each_task_has_its_own_window_which_never_falls_or_passes_its_range():
    curriculum = build_curriculum("letters", "countdown", task_window=2)
    for is_correct in [True] * 4 + [False]:
        curriculum.observe_step([(Origin("letters", curriculum.get_window("letters")[-1]), [is_correct] * 32)])
    counts = Counter(origin for _, origin in sample_prompts(curriculum, 400))
    assert counts.keys() == {("letters", 2), ("letters", 3), ("countdown", 1)}
    assert 160 < counts["countdown", 1] < 240


def test_checker_does_not_choose_problems_of_label_free_reward():
    curricula = [build_curriculum("letters", reward="majority_vote") for _ in range(2)]
    curricula[0].observe_step([(Origin("letters", difficulty), [True] * 32) for difficulty in (1, 2, 3)])
    first, second = (sample_prompts(curriculum, 30) for curriculum in curricula)
    assert first == second and {origin.difficulty for _, origin in first} == {1, 2, 3}
    assert build_curriculum("letters", reward="majority_vote", task_adaptive=True).get_window("letters") == range(1, 2)


def test_restored_state_continues_the_sequence_of_problems():
    original, resumed = build_curriculum("countdown"), build_curriculum("countdown")
    earlier = sample_prompts(original, 5)
    original.observe_step([(Origin("countdown", 1), [True] * 32)])
    resumed.state = CurriculumState.model_validate_json(original.state.model_dump_json())
    assert sample_prompts(resumed, 5) == sample_prompts(original, 5) != earlier
    assert sample_prompts(build_curriculum("countdown", seed=1), 5) != earlier


def test_training_omits_held_out_splits_and_validation_problems():
    curriculum = build_curriculum("letters", task_difficulties=(2, 2))
    # 12 ordered pairs of letters and 4 numbers.
    splits = {name: curriculum.generate_fixed_rows(name, 100) for name in ("train", "val", "test")}
    assert len({row["question"] for rows in splits.values() for row in rows}) == sum(map(len, splits.values())) == 48
    curriculum.exclude_problems(splits["train"][:10])
    questions = {prompt.question for prompt, _ in sample_prompts(curriculum, 400)}
    assert questions == {row["question"] for row in splits["train"][10:]}


def test_validation_puzzle_is_excluded_in_any_order_of_its_numbers():
    original, curriculum = build_curriculum("countdown"), build_curriculum("countdown")
    rows = [prompt.columns for prompt, _ in sample_prompts(original, 20)]
    curriculum.exclude_problems({**row, "nums": row["nums"][::-1], "question": "Other words"} for row in rows)
    assert [prompt for prompt, _ in sample_prompts(curriculum, 20) if prompt.columns in rows] == []


@pytest.mark.parametrize("style", ["auto", "base"])
@pytest.mark.parametrize("task", ["countdown", "integration", "letters"])
def test_training_prompt_equals_that_of_a_data_file(task, style, tmp_path):
    ((prompt, _),) = sample_prompts(build_curriculum(task), 1, is_base_model=style == "base")
    row = prompt.columns | ({} if task == "countdown" else {"question": prompt.question})
    (path := tmp_path / "problem.jsonl").write_text(json.dumps(row))
    (problem,) = load_problems(path, DataOptions(style=style))
    assert prompt.messages == problem.messages
    assert prompt.messages[0]["content"].startswith("Problem: ") == (style == "base")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task_difficulties": (4, 5)}, "highest difficulty of letters is 3"),
        ({"task_difficulties": (2, 1)}, "range is empty"),
        ({"reward": "ground_truth"}, "needs labels"),
        ({"reward": "self_instruct"}, "other data"),
    ],
)
def test_conflicting_settings_are_rejected(arguments, message):
    with pytest.raises(ConfigError, match=message):
        build_curriculum("letters", **arguments)


def test_difficulty_whose_prompts_are_too_long_is_rejected_at_the_start():
    with pytest.raises(ConfigError, match=r"letters at difficulty 3 exceeds data\.max_prompt_length"):
        build_curriculum("letters").check_difficulties(lambda p: len(p.columns["allowed"]) > 1, is_base_model=False)


@pytest.mark.parametrize(
    ("row", "message"),
    [({"question": "?", "size": 1}, "No checker reads"), ("text", "under 'question'"), ({"question": {1}}, "JSON")],
)
def test_faulty_generator_is_named(row, message):
    generator("faulty")(lambda rng, difficulty: row)
    with pytest.raises(RunError, match=message):
        list(generate_problems("faulty", 1))


def test_only_checker_columns_of_a_generated_row_reach_rewards():
    generator("sums")(lambda rng, difficulty: {"question": f"{rng.random()}?", "addends": [1, 2], "solution": "3"})
    checker(lambda answer, addends: int(answer) == sum(addends))
    ((prompt, _),) = sample_prompts(build_curriculum("sums"), 1)
    assert prompt.columns == {"addends": [1, 2], "difficulty": "1"}


def test_generate_writes_and_replaces_problems_of_a_user_file(tmp_path):
    out = tmp_path / "letters.jsonl"
    for count in ("3", "5"):
        arguments = ["letters", "--file", TASK_FILE, "--count", count, "--difficulty", "1", "--out", out]
        subprocess.run([sys.executable, "-m", "verl_urlvr.cli", "generate", *arguments], check=True)
    assert [len(problem.extra["allowed"]) for problem in load_problems(out)] == [3] * 5
