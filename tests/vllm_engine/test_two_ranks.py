"""The policy as its own judge, with two FSDP ranks that each sync to their own vLLM replica."""

import json
from ipaddress import ip_address

import harness
import pytest
from external import test_in_verl as external
from vllm_engine import checks, runs
from vllm_engine.models import widen_attention_heads

pytestmark = pytest.mark.training

STEP_COUNT = 2
QUESTIONS = [question for question, columns in external.PROBLEMS.items() if "nums" not in columns]


@pytest.fixture(scope="module")
def judge_model(tmp_path_factory):
    source = external.make_judge(tmp_path_factory.mktemp("judge"))
    return widen_attention_heads(source, tmp_path_factory.mktemp("judge_model"))


@pytest.fixture(scope="module")
def run(judge_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("two_ranks")
    data = directory / "questions.jsonl"
    data.write_text("".join(json.dumps({"question": question}) + "\n" for question in QUESTIONS))
    command = harness.build_train_command(
        directory,
        *("--method", "self_verify", "--model", judge_model, "--data", data, "--steps", STEP_COUNT),
        *("--template", "none", *external.GREEDY, f"data.train_batch_size={len(QUESTIONS)}"),
        "trainer.n_gpus_per_node=2",
    )
    return runs.run_to_completion(directory, command)


def test_both_replicas_have_updated_weights(run, judge_model):
    requests = run.read_records("requests")
    assert {request["replica_rank"] for request in requests} == {0, 1}
    checks.assert_engine_weights(requests, checks.load_references(run, judge_model, STEP_COUNT - 1))


@pytest.mark.parametrize("step", range(1, STEP_COUNT + 1))
def test_self_verify_rewards_are_current_policy_verdicts(run, judge_model, step):
    judge = external.ReferenceJudge(run.directory / f"weights_{step - 1}" if step > 1 else judge_model)
    groups, all_verdicts = harness.read_recorded_rows(run.directory, step=step).values(), set()
    assert [len(rows) for rows in groups] == [8] * len(QUESTIONS)
    for rows in groups:
        verdicts = [judge.compute_part_scores(row)["self_verify"] for row in rows]
        assert [harness.get_reward(row) for row in rows] == pytest.approx(external.fill_missing_verdicts(verdicts))
        all_verdicts.update(verdicts)
    assert all_verdicts >= {0.0, 1.0}


def test_all_listeners_are_on_loopback(run):
    assert any("vLLMHttp" in name for name, _, _ in run.listeners), "The vLLM server's sockets were not inspected."
    assert (
        sorted(
            listener for listener in run.listeners if not ip_address(listener[1].removeprefix("::ffff:")).is_loopback
        )
        == []
    )
