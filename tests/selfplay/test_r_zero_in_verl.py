import json
from collections import Counter

import harness
import pandas as pd
import pytest
from selfplay import proposer_models, run_helpers

from verl_urlvr.methods.text_similarity import compute_cluster_sizes
from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]


def build_arguments(writer, rounds):
    return [
        *("--method", "r_zero", "--model", writer, *proposer_models.FROM_TOPIC),
        *("--steps", 2, "data.train_batch_size=4"),
        *(f"++urlvr.rounds={rounds}", "++urlvr.challenger_steps=2", "++urlvr.candidates=24"),
    ]


def group_votes(reference, rows):
    """Return the solver's ten answers, by question."""
    groups = [rows[start : start + 10] for start in range(0, len(rows), 10)]
    return {
        reference.decode_text(group[0]["prompts"]).removesuffix("="): run_helpers.extract_answers(reference, group)
        for group in groups
    }


def extract_complete_question(reference, row):
    text = reference.decode_text(row["responses"])
    return proposer_models.extract_question(text) if proposer_models.extract_answer(text) else None


def check_challenger(directory, solver):
    """Return the majority answer of each question that the solver should be trained on."""
    trained, metrics = harness.Reference(directory / "model"), read_metrics(directory / "metrics.jsonl")
    *scoring, writing, labelling = (call["rows"] for call in run_helpers.read_lines(directory / "asked.jsonl"))
    assert all(run_helpers.is_sampled_by(solver, rows) for rows in [*scoring, labelling]), "the solver is frozen"
    assert run_helpers.is_sampled_by(trained, writing) and not run_helpers.is_sampled_by(solver, writing)
    assert metrics[2]["training/rollout_probs_diff_max"] < 1e-3, "the engine had the challenger's weights again"

    signal = 0
    for step, answered in zip((1, 2), scoring, strict=True):
        groups, answers = harness.read_recorded_rows(directory, step=step).values(), group_votes(solver, answered)
        assert [len(rows) for rows in groups] == [4] * 4
        valid = list(filter(None, (extract_complete_question(solver, row) for rows in groups for row in rows)))
        sizes = dict(zip(valid, compute_cluster_sizes(valid, 0.5), strict=True))
        reward = {
            q: max(0, 1 - 2 * abs(run_helpers.find_majority(answers[q])[1] / 10 - 0.5) - sizes[q] / 16) for q in valid
        }
        signal += sum(
            run_helpers.assert_grpo(rows, [reward.get(extract_complete_question(solver, r), 0) for r in rows])
            for rows in groups
        )
    assert signal

    answers = group_votes(solver, labelling)
    assert len(writing) == 24 and answers.keys() == {extract_complete_question(solver, row) for row in writing} - {None}
    expected = {
        question: top
        for question, values in answers.items()
        for top, n in [run_helpers.find_majority(values)]
        if 3 <= n <= 7
    }
    data = pd.read_parquet(directory / "questions.parquet")
    assert {info["question"]: info["voted_key"] for info in data.extra_info} == expected
    assert all(row["ground_truth"] is None for row in data.reward_model)
    return expected


def test_challenger_trains_against_frozen_solver_and_writes_data(writer, tmp_path):
    out = tmp_path / "run"
    run_helpers.train_and_kill(out, *build_arguments(writer, 1), once=out / "round-1-solver" / "run.json")
    assert check_challenger(out / "round-1-challenger", harness.Reference(writer))


def test_two_rounds_resume_after_kill_between_phases(writer, tmp_path):
    out = tmp_path / "run"
    run_helpers.train_and_kill(out, *build_arguments(writer, 1), once=out / "round-1-solver" / "run.json")
    output = run_helpers.run_training(out, *build_arguments(writer, 2))
    assert "Round 1 of 2: the challenger" not in output
    check_rounds(out, writer, 2)
    assert "contains another run: --steps was 2" in run_helpers.run_training(
        out, *build_arguments(writer, 2), "--steps", 3, status=1
    )


def check_rounds(out, writer, rounds):
    solver, metrics, overruled_count = harness.Reference(writer), read_metrics(out / "metrics.jsonl"), 0
    for round_number in range(1, rounds + 1):
        for role in ("challenger", "solver"):
            record = json.loads((out / f"round-{round_number}-{role}" / "run.json").read_text())
            assert record["model"] == str(
                out / f"round-{round_number - 1}-{role}" / "model" if round_number > 1 else writer
            )
        labels = check_challenger(out / f"round-{round_number}-challenger", solver)
        directory, signal = out / f"round-{round_number}-solver", Counter()
        for step in (1, 2):
            for rows in harness.read_recorded_rows(directory, step=step).values():
                label = labels[solver.decode_text(rows[0]["prompts"]).removesuffix("=")]
                answers = run_helpers.extract_answers(solver, rows)
                signal[run_helpers.assert_grpo(rows, [answer == label for answer in answers])] += 1
                overruled_count += label != run_helpers.find_majority(answers)[0]
            values, top = read_metrics(directory / "metrics.jsonl")[step], metrics[2 * (round_number - 1) + step]
            assert values.items() <= top.items() and top["urlvr/round"] == round_number
        assert signal[True] and signal.total() == 8
        assert metrics[2 * round_number - 1]["urlvr/challenger/questions/kept"] == len(labels)
        before, solver = solver, harness.Reference(directory / "model")
        assert solver.has_other_weights(before)
    assert overruled_count
    assert not harness.Reference(out / "model").has_other_weights(solver)
