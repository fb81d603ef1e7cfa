"""`urlvr eval`, whose engine starts with dummy weights and receives the model through one weight sync."""

import json
import sys
from statistics import fmean

import harness
import pytest
from vllm_engine import checks, runs

pytestmark = pytest.mark.training

PROBLEM_COUNT, SAMPLE_COUNT, TEMPERATURE = 6, 16, 0.7


def test_evaluation_grades_engine_responses(model, tmp_path):
    data = harness.write_questions(tmp_path / "questions.jsonl", PROBLEM_COUNT, answer=lambda index: "abcd"[index % 4])
    command = [
        *(sys.executable, "-m", "verl_urlvr.cli", "eval", "--cpu", "--model", model, "--data", data),
        *("--out", tmp_path / "run", "--samples", SAMPLE_COUNT, "--temperature", TEMPERATURE, "--top-p", 1),
        *(f"++urlvr.answer_pattern='{harness.PATTERN}'", "data.max_response_length=24", "data.val_batch_size=4"),
    ]
    run, reference = runs.run_to_completion(tmp_path, command), harness.Reference(model)
    requests, problems = run.read_records("requests"), run.read_records("run/rollouts")
    checks.assert_engine_weights(requests, [reference])
    assert {request["temperature"] for request in requests} == {TEMPERATURE}
    assert len(problems) == PROBLEM_COUNT

    accuracies = []
    for index, problem in enumerate(problems):
        samples = [request for request in requests if reference.decode_text(request["prompts"]) == problem["input"]]
        assert len(samples) == SAMPLE_COUNT
        expected = sorted(
            (
                reference.decode_text(sample["responses"]),
                len(sample["responses"]),
                sample["responses"][-1] != reference.tokenizer.eos_token_id,
                reference.extract_answer(sample) == "abcd"[index % 4],
                fmean(sample["log_probs"]),
            )
            for sample in samples
        )
        columns = (problem[name] for name in ("responses", "tokens", "truncated", "correct", "log_probs"))
        for row, expected_row in zip(sorted(zip(*columns, strict=True)), expected, strict=True):
            assert row == pytest.approx(expected_row, abs=1e-5)
        accuracies.append(fmean(is_correct for *_, is_correct, _ in expected))
    (source,) = json.loads((tmp_path / "run" / "summary.json").read_text())["sources"]
    assert source["figures"][f"avg@{SAMPLE_COUNT}"]["value"] == pytest.approx(fmean(accuracies))
    assert 0 < fmean(accuracies) < 1
