"""The guard's final comparison loads a saved model into the engine, and validation then gets the policy back."""

from statistics import fmean

import harness
import pytest
from vllm_engine import checks, runs

from verl_urlvr.monitor.selection import read_selection

pytestmark = pytest.mark.training


def test_each_score_comes_from_weights_of_its_step(model, tmp_path):
    data = harness.write_questions(tmp_path / "questions.jsonl", 8, answer=lambda index: "a")
    command = harness.build_train_command(
        tmp_path,
        *("--method", "majority_vote", "--model", model, "--steps", 1, "--template", "none"),
        *("--data", data, "--val", data, "trainer.val_before_train=false", "trainer.test_freq=1"),
        *("++urlvr.guard.select=auto", "++urlvr.guard.anchors=16", "actor_rollout_ref.rollout.val_kwargs.top_p=1.0"),
    )
    run = runs.run_to_completion(tmp_path, command)
    references, selection = checks.load_references(run, model, 1), read_selection(tmp_path / "run")
    requests_by_step = {0: [], 1: []}
    for request in (request for request in run.read_records("requests") if request["weights_step"] == 1):
        errors = [checks.compute_log_prob_error(reference, request) for reference in references]
        assert min(errors) < checks.LOG_PROB_TOLERANCE
        if request["seed"] is None:  # verl's validation, which follows the comparison.
            assert errors[1] < errors[0]
        else:
            requests_by_step[errors.index(min(errors))].append(request)

    assert selection.criterion == "labels" and [entry.step for entry in selection.scores] == [0, 1]
    for entry in selection.scores:
        answers = list(map(references[0].extract_answer, requests_by_step[entry.step]))
        assert (entry.samples, entry.score) == (len(answers), pytest.approx(fmean(answer == "a" for answer in answers)))
    assert not harness.Reference(tmp_path / "run" / "model").has_other_weights(references[selection.step])
