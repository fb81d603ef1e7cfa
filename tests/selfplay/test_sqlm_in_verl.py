from collections import Counter
from pathlib import Path

import harness
import numpy as np
import pytest
from selfplay import proposer_models, run_helpers

from verl_urlvr.methods import sqlm
from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = pytest.mark.training


def copy_method(directory):
    """Return the flags that train a renamed copy of the method's module, from outside the package."""
    source = Path(sqlm.__file__).read_text()
    assert source.count('"self_questioning"') == 1
    (file := directory / "my_self_play.py").write_text(source.replace('"self_questioning"', '"my_self_play"'))
    return ["--method", "my_self_play", f"++urlvr.file={file}", "actor_rollout_ref.rollout.n=4"]


@pytest.mark.parametrize("is_copy", [True, pytest.param(False, marks=pytest.mark.extended)])
def test_one_model_is_rewarded_for_proposing_and_solving(writer, tmp_path, is_copy):
    out, val = tmp_path / "run", tmp_path / "val.csv"
    val.write_text(f"ask,answer\n{proposer_models.format_question(1, 2)},3\n")
    run_helpers.run_training(
        out,
        *(copy_method(tmp_path) if is_copy else ["--method", "sqlm"]),
        *("--model", writer, *proposer_models.FROM_TOPIC, "--steps", 4),
        *("--val", val, "--question-column", "ask", "data.train_batch_size=16", "++urlvr.proposer_every=2"),
    )
    reference, metrics = harness.Reference(writer), read_metrics(out / "metrics.jsonl")
    assert sorted(metrics) == [0, 1, 2, 3, 4]
    assert {
        reference.decode_text(r["prompts"])
        for rows in harness.read_recorded_rows(out, "sampled_val").values()
        for r in rows
    } == {"What is 1 plus 2="}
    sampled = list(harness.read_recorded_rows(out, "sampled_train").values())
    proposals = [rows for rows in sampled if reference.decode_text(rows[0]["prompts"]) == "Write sums:"]
    assert len(proposals) == 4 * 4
    logged, nonzero_counts = run_helpers.read_lines(out / "questions.jsonl"), Counter()

    for step in (1, 2, 3, 4):
        groups = harness.read_recorded_rows(out, step=step).values()
        proposers = [rows for rows in groups if reference.decode_text(rows[0]["prompts"]) == "Write sums:"]
        assert len(proposers) == (0 if step % 2 else 4)
        expected_rewards, unanswered = Counter(), []
        for rows in (rows for rows in groups if rows not in proposers):
            answers = run_helpers.extract_answers(reference, rows)
            majority = Counter(answers).most_common(1)[0][0]
            rewards = [majority is not None and answer == majority for answer in answers]
            nonzero_counts["solver"] += run_helpers.assert_grpo(rows, rewards)
            expected_rewards[
                reference.decode_text(rows[0]["prompts"]).removesuffix("="), float(1 < sum(rewards) < 4)
            ] += 1
            unanswered += [answer is None for answer in answers]

        step_proposals = proposals[4 * (step - 1) : 4 * step]
        questions = [
            proposer_models.extract_question(reference.decode_text(row["responses"]))
            for rows in step_proposals
            for row in rows
        ]
        assert Counter(question for question, _ in expected_rewards.elements()) == Counter(filter(None, questions))
        assert sorted(entry["question"] for entry in logged if entry["step"] == step) == sorted(filter(None, questions))
        assert metrics[step]["urlvr/proposer_reward"] == pytest.approx(
            sum(r for _, r in expected_rewards.elements()) / 16
        )
        assert metrics[step]["urlvr/no_answer_rate"] == pytest.approx(np.mean(unanswered)), "of the solver alone"
        assert metrics[step]["urlvr/failed_groups"] == 0
        assert "urlvr/label_accuracy" not in metrics[step]

        actual_rewards = Counter()
        for rows in proposers:
            nonzero_counts["proposer"] += run_helpers.assert_grpo(rows, [harness.get_reward(row) for row in rows])
            actual_rewards.update(
                (proposer_models.extract_question(reference.decode_text(row["responses"])), harness.get_reward(row))
                for row in rows
            )
        assert not proposers or actual_rewards == expected_rewards + Counter({(None, 0.0): questions.count(None)})
    assert nonzero_counts["solver"] and nonzero_counts["proposer"]
    assert harness.Reference(out / "model").has_other_weights(reference)
