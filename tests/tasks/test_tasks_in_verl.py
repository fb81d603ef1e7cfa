import json
import re
from pathlib import Path

import harness
import pytest
from selfplay.run_helpers import assert_grpo
from typer.testing import CliRunner

from verl_urlvr import answers
from verl_urlvr.cli import app
from verl_urlvr.data import load_problems
from verl_urlvr.errors import ConfigError
from verl_urlvr.runs.eval_plan import EvalRequest
from verl_urlvr.runs.evaluation import run_evaluation
from verl_urlvr.utils.hydra_overrides import parse_overrides

TASK_FILE = Path(__file__).with_name("letter_task.py")


def run_dry(model, tmp_path, *arguments):
    flags = ["--model", model, "--out", tmp_path / "run", "--cpu", "--dry-run", *arguments]
    return CliRunner(env={"XDG_CACHE_HOME": str(tmp_path)}).invoke(app, ["train", *map(str, flags)])


def test_task_needs_no_data_and_has_a_held_out_validation_set(tiny_model, tmp_path):
    arguments = [
        "--task",
        "countdown",
        "--task",
        "sokoban",
        "++urlvr.task_val_size=10",
        "++urlvr.task_difficulties=[1,2]",
    ]
    result = run_dry(tiny_model, tmp_path, "--method", "rlve", *arguments, "data.max_response_length=8")
    assert result.exit_code == 0, result.exception
    values = parse_overrides(re.findall(r"\+\+(?:urlvr\.task_names|data\.train_b\w+)=[^\s']+", result.output))
    assert values == {"urlvr.task_names": ["countdown", "sokoban"], "data.train_batch_size": 128}
    train, val = (load_problems(*tmp_path.glob(f"urlvr/{split}-*.parquet")) for split in ("train", "val"))
    assert [problem.source for problem in val] == ["countdown"] * 10 + ["sokoban"] * 10
    assert {problem.extra["difficulty"] for problem in val} == {"1", "2"}
    assert not {problem.id for problem in train} & {problem.id for problem in val}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method verifier --task countdown --data a.jsonl", "Remove --data"),
        ("--method verifier --task countdown --epochs 2", "has no epochs"),
        ("--method verifier --task countdwn", "Did you mean countdown"),
        ("--method verifier --data a.jsonl ++urlvr.task_names=[countdown]", "Use --task"),
        ("--method sqlm --task countdown", "cannot train on --task"),
    ],
)
def test_conflicting_flags_are_rejected(arguments, message, tiny_model, tmp_path):
    error = run_dry(tiny_model, tmp_path, *arguments.split()).exception
    if "Python 3.12" in str(error):
        pytest.skip("requires verl")
    assert isinstance(error, ConfigError) and message in str(error)


@pytest.mark.training
@pytest.mark.extended
def test_difficulty_follows_accuracy_across_a_resume(tiny_model, tmp_path):
    # Half of the easiest problems, most of which are in the training split.
    held_out = [f"Pick from {a}{b}{c}, {n}." for a in "ab" for b in "abcd" for c in "abcd" for n in range(4)]
    rows = [
        {"question": question, "allowed": question[10:13]} for question in held_out if len(set(question[10:13])) == 3
    ]
    (val := tmp_path / "val.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    arguments = [
        *("--method", "verifier", "--model", tiny_model, "--task", "letters", "--task", "palindrome_generation"),
        *("--val", val, "--template", "none", f"++urlvr.file={TASK_FILE}", "data.train_batch_size=6"),
        *("++urlvr.task_threshold=0.15", "++urlvr.task_min_groups=3", "++urlvr.task_window=2"),
        *("data.max_prompt_length=512", "trainer.test_freq=6"),
    ]
    harness.run_training(tmp_path, *arguments, "--steps", 3)
    output, metrics = harness.run_training(tmp_path, *arguments, "--steps", 6)
    assert "Resuming from step 3" in output

    reference, top, pending, nonzero_count, prompts_by_step = harness.Reference(tiny_model), 1, [], 0, {}
    for step in range(1, 7):
        for rows in harness.read_recorded_rows(tmp_path, step=step).values():
            prompt = reference.decode_text(rows[0]["prompts"])
            prompts_by_step.setdefault(step, []).append(prompt)
            if not (match := re.fullmatch(r"user: (Pick from (\w+), \d\.)\nassistant: ", prompt)):
                assert "palindrome" in prompt
                assert_grpo(rows, [0] * len(rows))  # One letter is no palindrome of three.
                continue
            difficulty = 4 - len(match[2])
            assert match[1] not in held_out and top - 1 <= difficulty <= top
            rewards = [reference.extract_answer(row) in list(match[2]) for row in rows]
            nonzero_count += assert_grpo(rows, rewards)
            pending += rewards * (difficulty == top)
        if len(pending) >= 3 * 8:
            top, pending = min(3, top + (sum(pending) / len(pending) >= 0.15)), []
        assert metrics[step]["urlvr/task/letters/difficulty"] == top
        assert metrics[step]["urlvr/task/palindrome_generation/difficulty"] == 1
    assert nonzero_count and metrics[3]["urlvr/task/letters/difficulty"] > 1
    assert prompts_by_step[4] != prompts_by_step[1]
    assert json.loads((tmp_path / "run/urlvr_state_curriculum.json").read_text())["problem_count"] == 36
    assert any(name.startswith("val-core/") for name in metrics[6])


@pytest.mark.training
@pytest.mark.extended
def test_filtered_groups_count_towards_the_difficulty(tiny_model, tmp_path):
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "verifier", "--model", tiny_model, "--task", "letters", "--template", "none", "--steps", 3),
        *(f"++urlvr.file={TASK_FILE}", "++urlvr.task_min_groups=1000", "++urlvr.task_val_size=0"),
        *("algorithm.filter_groups.enable=true", "actor_rollout_ref.rollout.n=2", "data.max_response_length=64"),
    )
    evicted_count, surplus_count = (
        sum(int(values.get(f"training/filter_groups/{name}_samples", 0)) for values in metrics.values())
        for name in ("evicted", "discarded_surplus")
    )
    trained_groups = harness.read_recorded_rows(tmp_path).values()
    assert all(sorted(map(harness.get_reward, rows)) == [0, 1] for rows in trained_groups)
    progress = json.loads((tmp_path / "run/urlvr_state_curriculum.json").read_text())["tasks"]["letters"]
    assert progress["response_count"] == 2 * (len(trained_groups) + surplus_count + evicted_count)
    # A group that passes the filter has one correct response, and an evicted one has none or two.
    assert progress["correct_count"] - len(trained_groups) - surplus_count in range(2, 2 * evicted_count + 1, 2)


@pytest.mark.training
@pytest.mark.extended
def test_answers_to_programs_vote_as_text(tiny_model, tmp_path):
    """The reward workers parse the first responses, and the trainer those of later rounds."""
    columns = {"program": lambda _: "def f(x):\n    return x", "program_output": str}
    data, out = harness.write_questions(tmp_path / "programs.jsonl", 4, **columns), tmp_path / "evaluation"
    overrides = [f"++urlvr.answer_pattern='{harness.PATTERN}'", "data.max_response_length=24"]
    run_evaluation(
        EvalRequest(model=str(tiny_model), data=[str(data)], out=out, stop_votes=True, cpu=True, overrides=overrides)
    )
    problems = list(map(json.loads, (out / "rollouts.jsonl").read_text().splitlines()))
    assert max(len(problem["keys"]) for problem in problems) > 20
    expected_keys = {key.text for key in answers.keys("abcd", answer_type="exact")}
    assert {key for problem in problems for key in problem["keys"]} - {None} == expected_keys
