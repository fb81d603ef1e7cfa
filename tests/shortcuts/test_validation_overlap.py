import json

import harness
import pytest
from methods.test_votes_in_verl import answering_model  # noqa: F401

pytestmark = [pytest.mark.training, pytest.mark.extended]


def test_next_step_shares_engine_with_validation_of_the_same_weights(answering_model, tmp_path):  # noqa: F811
    data = harness.write_questions(tmp_path / "problems.jsonl", 20, answer=lambda index: "a")
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "majority_vote", "--model", answering_model, "--steps", 3, "--template", "none"),
        *("--data", data, "--val", data, "trainer.test_freq=1", "data.val_batch_size=10", "data.shuffle=false"),
        *("trainer.checkpoint_callback_class=shortcuts.overlap_recorder.Spy", "actor_rollout_ref.actor.optim.lr=1e-2"),
        *("actor_rollout_ref.rollout.val_kwargs.temperature=0", "++urlvr.guard.anchors=16", "++urlvr.guard.every=1"),
        *("++urlvr.guard.anchor_votes=8", "++urlvr.guard.action=warn"),
    )
    events = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    # Two validation batches at each of the steps 0 to 3.
    validations = [index for index, event in enumerate(events) if "submitted_steps" in event]
    assert [events[index]["submitted_steps"] for index in validations] == [
        [],
        [],
        *[[2] * 4] * 2,
        *[[3] * 4] * 2,
        [],
        [],
    ]
    assert [events[validations[index] - 1] for index in (2, 4)] == [{"anchor_step": 2}, {"anchor_step": 3}]
    assert all("urlvr/anchor_agreement" in metrics[step] for step in (2, 3))

    validation_rows = [rows[0] for rows in harness.read_recorded_rows(tmp_path, "sampled_val").values()]
    directories = [*(tmp_path / f"policy-{step}" for step in (1, 2, 3)), tmp_path / "run" / "model"]
    problem_indexes = []
    for step, model in enumerate(map(harness.Reference, directories)):
        for row in validation_rows[20 * step : 20 * step + 20]:
            assert (
                model.compute_log_distributions(row["prompts"], row["responses"]).argmax(-1).tolist()
                == row["responses"]
            )
        for rows in harness.read_recorded_rows(tmp_path, "engine", step + 1).values():
            problem_indexes.append(int(model.decode_text(rows[0]["prompts"]).rpartition(", ")[2].partition(".")[0]))
            for row in rows:
                expected = model.log_probs(row["prompts"], row["responses"]).tolist()
                assert row["rollout_log_probs"] == pytest.approx(expected, abs=1e-4)
    assert len(validation_rows) == 80 and sorted(problem_indexes) == list(range(12))
    responses = [sorted(row["responses"] for row in validation_rows[start : start + 20]) for start in (0, 20, 40, 60)]
    assert len(set(map(str, responses))) == 4, "each step's weights give other responses"
