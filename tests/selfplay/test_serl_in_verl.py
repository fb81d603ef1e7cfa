import re

import harness
import pytest
from selfplay import proposer_models, run_helpers

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]


def build_arguments(writer, data):
    return [
        *("--method", "serl", "--model", writer, "--data", data, *proposer_models.FROM_EXAMPLES),
        *("data.train_batch_size=8", "actor_rollout_ref.rollout.n=5", "++urlvr.question_tokens=12"),
        *("++urlvr.max_similarity=0.85", "++urlvr.agreement=[0.4,0.8]", "++urlvr.attempts=2"),
    ]


def test_trains_on_new_questions_of_medium_difficulty_and_resumes(writer, tmp_path):
    out, data = tmp_path / "run", tmp_path / "seeds.jsonl"
    seeds = proposer_models.write_seeds(data)
    run_helpers.run_training(out, *build_arguments(writer, data), "--steps", 2)
    # The model can write 36 questions, so it runs out of new ones.
    output = run_helpers.run_training(out, *build_arguments(writer, data), "--steps", 50, status=1)
    last_step = check_steps(out, writer, seeds)
    assert (
        last_step > 2
        and f"Step {last_step + 1} has nothing to train on" in output
        and f"model of step {last_step} is in" in output
    )


def check_steps(out, writer, seeds):
    """Return the last step."""
    reference, metrics = harness.Reference(writer), read_metrics(out / "metrics.jsonl")
    last_step = max(metrics)

    def get_question(rows):
        return reference.decode_text(rows[0]["prompts"]).removesuffix("=")

    calls, sampled = (
        run_helpers.read_lines(out / "asked.jsonl"),
        iter(harness.read_recorded_rows(out, "sampled_train").values()),
    )
    logged, trained = run_helpers.read_lines(out / "questions.jsonl"), []
    for step in range(1, last_step + 1):
        groups = list(harness.read_recorded_rows(out, step=step).values())
        requests = [row for call in calls if call["step"] == step for row in call["rows"]]
        for row in requests:
            examples = re.findall("<question>(.*)</question>", reference.decode_text(row["prompts"]))
            assert sum(text in seeds for text in examples) == (1 if trained else 2)
            assert sum(text in trained for text in examples) == (1 if trained else 0)
        questions = [proposer_models.extract_question(reference.decode_text(row["responses"])) for row in requests]
        new = set(questions) - {None, *seeds, *trained}
        rolled_out = [next(sampled) for _ in new]
        assert set(map(get_question, rolled_out)) == new
        accepted_count = sum(
            2 <= run_helpers.find_majority(run_helpers.extract_answers(reference, rows))[1] <= 4 for rows in rolled_out
        )
        filter_counts = {
            "malformed": questions.count(None),
            "wrong_difficulty": len(new) - accepted_count,
            "kept": accepted_count,
        }
        for name, count in (filter_counts | {"not_new": len(questions) - sum(filter_counts.values())}).items():
            assert metrics[step][f"urlvr/questions/{name}"] == pytest.approx(count / len(questions))
        for rows in groups:
            answers = run_helpers.extract_answers(reference, rows)
            majority, votes = run_helpers.find_majority(answers)
            assert 0.4 <= votes / 5 <= 0.8
            assert [harness.get_reward(row) for row in rows] == [answer == majority for answer in answers]
            assert any(row["advantages"][0] for row in rows)
            assert get_question(rows) in new
            trained.append(get_question(rows))
        assert len(groups) == metrics[step]["urlvr/questions/trained"] == min(8, accepted_count)
        assert {entry["question"] for entry in logged if entry["step"] == step} == set(map(get_question, groups))
        assert "urlvr/label_accuracy" not in metrics[step], "the seeds' labels say nothing about written questions"
    assert harness.Reference(out / "model").has_other_weights(reference)
    return last_step
