"""`urlvr.answer_type`, `urlvr.grader` and the check for missing answers, in real verl runs."""

import os
import re
import subprocess

import harness
import pytest

pytestmark = [pytest.mark.training, pytest.mark.extended]


def test_choice_type_and_math_verify_reach_training_and_validation(tiny_model, tmp_path):
    from math_verify import parse, verify

    data = harness.write_questions(
        tmp_path / "problems.jsonl", 4, question=lambda i: f"Pick {i}.\nA. c\nB. d", answer=lambda i: "B"
    )
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "majority_vote", "--model", tiny_model, "--data", data, "--val", data),
        *("--steps", 1, "--template", "none", "actor_rollout_ref.rollout.n=8"),
        *("++urlvr.answer_type=choice", "++urlvr.grader=math_verify"),
    )
    reference, letters, verdicts = harness.Reference(tiny_model), {"a": "A", "b": "B", "c": "A", "d": "B"}, []
    has_merged_vote = False
    for rows in harness.read_recorded_rows(tmp_path).values():
        answers = [reference.extract_answer(row) for row in rows]
        votes = [letters[answer] for answer in answers if answer]
        majority = max(votes, key=votes.count, default="")
        assert [harness.get_reward(row) for row in rows] == [letters.get(answer) == majority for answer in answers]
        has_merged_vote |= len({answer for answer in answers if letters.get(answer) == majority}) > 1
        verdicts += [verify(parse(r"\boxed{B}"), parse(reference.decode_text(row["responses"]))) for row in rows]
    assert has_merged_vote
    # The package's grader would accept every b and d, which math-verify does not extract from noise.
    assert metrics[1]["urlvr/ground_truth_reward"] == pytest.approx(sum(verdicts) / len(verdicts))
    assert any(re.match("val.*acc", name) for name in metrics[1])


def test_run_without_answers_stops_and_names_the_settings(tiny_model, tmp_path):
    command = harness.build_train_command(
        tmp_path,
        *("--method", "majority_vote", "--model", tiny_model, "--steps", 20, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", 4)),
        *("actor_rollout_ref.rollout.n=16", "data.max_response_length=4", "++urlvr.answer_pattern=RESULT"),
    )
    process = subprocess.run(command, env=os.environ | harness.ENVIRONMENT, capture_output=True, text=True)
    output = " ".join((process.stdout + process.stderr).split())
    assert process.returncode != 0
    assert "None of the first 128 responses has an answer" in output
    assert "urlvr.answer_type=text" in output
