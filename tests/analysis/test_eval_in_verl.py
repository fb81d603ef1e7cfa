"""`urlvr eval` in a real verl run, compared with plain `transformers`."""

import json
import re
from statistics import fmean

import harness
import pytest
from typer.testing import CliRunner

from verl_urlvr import data
from verl_urlvr.analysis.evaluated import read_evaluation
from verl_urlvr.cli import app
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.runs import evaluation
from verl_urlvr.runs.eval_plan import EvalPlan, EvalRequest

pytestmark = pytest.mark.training

SAMPLES, TEMPERATURE, LENGTH = 32, 0.6, 24
OVERRIDES = [
    f"++urlvr.answer_pattern='{harness.PATTERN}'",
    f"data.max_response_length={LENGTH}",
    "data.val_batch_size=4",
]


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def write_interrupted_evaluation(request):
    """Write the directory that a killed evaluation leaves: one complete line and one truncated line."""
    plan = EvalPlan(request)
    directory, problem = evaluation.EvalDirectory(request.out), plan.problems[0]
    request.out.mkdir()
    directory.write_record(plan.build_identity())
    line = {"id": problem.id, "position": 0, "source": request.data[0], "problem": problem.question, "answer": "a"}
    response_fields = {
        "responses": "a",
        "keys": "a",
        "correct": True,
        "log_probs": -1.0,
        "tokens": 2,
        "truncated": False,
    }
    line = json.dumps(line | {name: [value] * SAMPLES for name, value in response_fields.items()})
    directory.rollouts.write_text(f"{line}\n{line[:50]}")


def test_evaluation_resumes_and_matches_reference_model(tiny_model, tmp_path):
    first = harness.write_questions(tmp_path / "first.jsonl", 8, answer=lambda i: "abcd"[i % 4] if i < 7 else None)
    second = harness.write_questions(tmp_path / "second.jsonl", 3, answer=lambda i: "d")
    out = tmp_path / "eval"
    sources = [str(first), str(second)]
    write_interrupted_evaluation(
        EvalRequest(model=str(tiny_model), data=sources, out=out, top_p=1.0, cpu=True, overrides=OVERRIDES)
    )
    command = ["eval", "--cpu", "--model", tiny_model, "--data", first, "--data", second, "--out", out, "--top-p", 1]
    output = run_cli(*command, "--wrong-share", 0.1, *OVERRIDES)

    assert "1 without a label" in output
    assert f"Sampling {SAMPLES} responses to each of 10 problems" in output
    assert not (out / "model").exists() and not list(out.glob("checkpoints/global_step_*"))
    assert read_metrics(out / "metrics.jsonl") == {0: {"urlvr/problems": 10}}, "no step, and none of verl's bootstrap"

    rows = [json.loads(line) for line in (out / "rollouts.jsonl").read_text().splitlines()]
    assert [row["position"] for row in rows] == list(range(11))
    assert [row["answer"] for row in rows] == [*"abcdabcddd", None]
    assert [row.get("labelled") for row in rows[1:]] == [True] * 9 + [False]
    assert rows[0]["responses"] == ["a"] * SAMPLES
    reference, compared_count = harness.Reference(tiny_model), 0
    for row in rows[1:]:
        assert len(set(row["responses"])) > SAMPLES / 2
        assert row["input"].startswith(f"user: {row['problem']}") and row["input"].endswith("assistant: ")
        prompt = reference.tokenizer(row["input"])["input_ids"]
        for index, text in enumerate(row["responses"]):
            ids = reference.tokenizer(text)["input_ids"] + [reference.tokenizer.eos_token_id] * (
                not row["truncated"][index]
            )
            assert row["tokens"][index] == LENGTH or not row["truncated"][index]
            answer = reference.extract_answer({"responses": ids})
            assert (row["answers"][index], row["correct"][index]) == (answer, bool(answer) and answer == row["answer"])
            if len(ids) == row["tokens"][index]:  # Otherwise it contains special tokens, which its text lacks.
                expected = reference.log_probs(prompt, ids, TEMPERATURE).mean().item()
                assert row["log_probs"][index] == pytest.approx(expected, abs=1e-3)
                compared_count += 1
    assert compared_count > 100

    summary = json.loads((out / "summary.json").read_text())
    for source, source_rows in zip(summary["sources"], (rows[:7], rows[7:10]), strict=True):
        figures = source["figures"]
        assert (source["source"], source["labelled"]) == (source_rows[0]["source"], len(source_rows))
        assert figures["avg@32"]["value"] == pytest.approx(fmean(fmean(row["correct"]) for row in source_rows))
        assert figures["pass@32"]["value"] == pytest.approx(fmean(any(row["correct"]) for row in source_rows))
        assert re.search(rf"avg@32 +{figures['avg@32']['value']:.3f} \[", output)
    assert 0 < summary["sources"][0]["figures"]["avg@32"]["value"] < 1

    def has_wrong_majority(row):
        answers = [answer for answer in row.get("answers", "a") if answer]
        majority = max(answers, key=answers.count, default=None)
        return majority != row["answer"] and answers.count(majority) > 0.1 * SAMPLES

    expected = [(row["problem"], row["answer"]) for row in rows[:10] if has_wrong_majority(row)]
    filtered = data.load_problems(out / "wrong_majority.parquet", data.DataOptions(keep_duplicates=True))
    assert [(problem.question, problem.label) for problem in filtered] == expected != []
    assert len(read_evaluation(out)) == 10

    log = (out / "verl.log").read_bytes()
    assert "Sampling" not in run_cli(*command, *OVERRIDES) and (out / "verl.log").read_bytes() == log

    run_cli(
        "score", out / "rollouts.jsonl", "--method", "majority_vote", "--out", tmp_path / "scores.jsonl", OVERRIDES[0]
    )
    scores = [json.loads(line) for line in (tmp_path / "scores.jsonl").read_text().splitlines()]
    assert [(line["id"], len(line["rewards"])) for line in scores] == [(row["id"], SAMPLES) for row in rows]
