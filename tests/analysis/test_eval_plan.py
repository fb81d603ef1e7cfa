"""The parts of `urlvr eval` that run before and after verl."""

import json
import os
import shutil

import harness
import pytest

from verl_urlvr.analysis.evaluated import GradedProblem, read_evaluation, read_graded_problems
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.runs import evaluation
from verl_urlvr.runs.eval_plan import EvalPlan, EvalRequest
from verl_urlvr.runs.hardware import Hardware

LINE = {"id": "a", "position": 0, "source": "s", "problem": "?", "answer": "1"} | {
    name: [value]
    for name, value in {"keys": "1", "correct": True, "log_probs": -1, "tokens": 2, "truncated": False}.items()
}


@pytest.fixture
def make_request(tiny_model, tmp_path):
    questions = harness.write_questions(tmp_path / "questions.jsonl", 3, answer=str)
    defaults = {"model": str(tiny_model), "data": [str(questions)], "out": tmp_path / "eval", "cpu": True}
    return lambda **changes: EvalRequest(**defaults | changes)


def test_gpu_command_uses_study_sampling_and_only_validates(make_request, tmp_path, monkeypatch):
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config

    monkeypatch.setattr(Hardware, "detect_hardware", lambda **kwargs: Hardware(cpu=False, ranks=8))
    monkeypatch.setattr("verl_urlvr.plugin.config.cluster_checks.schedule_node_checks", lambda config: None)
    request = make_request(cpu=False, samples=256, overrides=["actor_rollout_ref.rollout.gpu_memory_utilization=0.9"])
    command = EvalPlan(request).build_command(range(3), tmp_path)
    config, rollout = command.config, command.config.actor_rollout_ref.rollout
    validate_config(config, False, False)
    assert command.argv[1:3] == ["-m", "verl.trainer.main_ppo"] and rollout.name == "vllm"
    assert (rollout.val_kwargs.n, rollout.val_kwargs.temperature, rollout.val_kwargs.top_p) == (256, 0.6, 0.95)
    assert (config.data.max_response_length, config.data.val_batch_size, rollout.gpu_memory_utilization) == (
        7168,
        64,
        0.9,
    )
    assert config.trainer.val_only and config.trainer.val_before_train
    assert not need_critic(config) and not need_reference_policy(config)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": 0}, "--samples 0"),
        ({"samples": 10**6}, "1 to 4096"),
        ({"temperature": 0}, "Add --samples 1"),
        ({"temperature": float("nan")}, "--temperature nan"),
        ({"top_p": 95}, "--top-p 95"),
        ({"wrong_share": 40}, "--wrong-share 40"),
        ({"data": ["a.jsonl", "a.jsonl"]}, "each once"),
        ({"overrides": ["trainer.val_only=false"]}, "Remove it"),
        ({"overrides": ["actor_rollout_ref.rollout.temperature=1"]}, "Use --temperature"),
        ({"overrides": ["reward.custom_reward_function.path=mine.py"]}, "Remove it"),
    ],
)
def test_invalid_request_is_rejected(make_request, tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        evaluation.run_evaluation(make_request(**changes))
    assert not (tmp_path / "eval").exists()


def write_finished_evaluation(request, keys_by_position):
    """Write the rollouts that verl would, with "1" as the correct key of every labelled problem."""
    plan = EvalPlan(request)
    request.out.mkdir()
    evaluation.EvalDirectory(request.out).write_record(plan.build_identity())
    with (request.out / "rollouts.jsonl").open("w") as file:
        for position, (problem, keys) in enumerate(zip(plan.problems, keys_by_position, strict=True)):
            is_labelled = problem.label is not None
            lists = {name: value * len(keys) for name, value in LINE.items() if isinstance(value, list)}
            lists |= {"keys": keys, "correct": [is_labelled and key == "1" for key in keys]}
            print(
                json.dumps(LINE | lists | {"id": problem.id, "position": position, "labelled": is_labelled}), file=file
            )


def test_evaluation_without_labels_reports_agreement_and_says_what_is_unknown(make_request, tmp_path, capsys):
    request = make_request(data=[str(harness.write_questions(tmp_path / "bare.jsonl", 2))], samples=4)
    write_finished_evaluation(request, [["1", "1", "1", "2"], [None] * 4])
    (source,) = evaluation.run_evaluation(request).sources
    values = {name: estimate.value for name, estimate in source.figures.items()}
    # Three of six pairs agree, and one of four responses differs from the others' majority. The second has no vote.
    expected = {"agreement": 0.25, "sharpening_room": 0.125, "majority_share": 0.375, "no_answer_rate": 0.5}
    assert values == pytest.approx(expected | {"truncation_rate": 0, "tokens": 2})
    assert "accuracy is unknown" in capsys.readouterr().out and not (request.out / "wrong_majority.parquet").exists()
    with pytest.raises(DataError, match="has no labels"):
        read_evaluation(request.out)


def test_accuracy_covers_only_labelled_rows(make_request, tmp_path):
    questions = harness.write_questions(tmp_path / "some.jsonl", 3, answer=lambda i: "1" if i == 2 else None)
    request = make_request(data=[str(questions)], samples=4)
    write_finished_evaluation(request, [["1", "1", "1", "2"], ["5"] * 4, ["6"] * 4])
    (source,) = evaluation.run_evaluation(request).sources
    assert (source.problems, source.labelled, sum(source.predicted.values())) == (3, 1, 1)
    assert [source.figures[name].value for name in ("avg@4", "vote_gain")] == [0.75, 0.25]
    assert source.figures["agreement"].value == pytest.approx(2.5 / 3)
    assert len(read_evaluation(request.out)) == 1 and not (request.out / "wrong_majority.parquet").exists()

    questions.write_text(questions.read_text().replace("letter, 0", "letter, 9"))
    with pytest.raises(ConfigError, match="other unlabelled problems"):
        evaluation.run_evaluation(request)


def test_rollouts_of_different_evaluations_are_never_mixed(make_request, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    request = make_request(model=str(model))
    directory, plan = evaluation.EvalDirectory(request.out), EvalPlan(request)
    request.out.mkdir()
    directory.write_record(identity := plan.build_identity())
    directory.rollouts.write_text(json.dumps(LINE) + "\n")
    directory.check_ownership(identity)
    with pytest.raises(ConfigError, match="--samples was 32 and is now 8"):
        evaluation.run_evaluation(make_request(model=str(model), samples=8))
    os.utime(model / "model.safetensors", (0, 0))
    with pytest.raises(ConfigError, match="model's weights"):
        directory.check_ownership(plan.build_identity())
    with pytest.raises(ConfigError, match="not a run's"):
        RunDirectory(request.out).check_ownership(identity)


def test_rollouts_reader_skips_truncated_line_and_rejects_damaged_line(tmp_path):
    path, line = tmp_path / "rollouts.jsonl", json.dumps(LINE)
    path.write_text(f"\ufeff{line}\r\n\n{line}\n{line[:30]}", encoding="utf-8")
    assert len(list(read_graded_problems(path, GradedProblem))) == 2
    with pytest.raises(DataError, match="no finished evaluation"):
        read_evaluation(tmp_path)
    (tmp_path / "summary.json").touch()
    assert len(read_evaluation(tmp_path)) == 2
    path.write_text(f"{line}\r{line}\r")
    with pytest.raises(DataError, match="no complete line"):
        read_evaluation(tmp_path)
    for invalid_line in (line[:30], json.dumps(LINE | {"correct": []}), "[]"):
        path.write_text(f"{line}\n{invalid_line}\n{line}\n")
        with pytest.raises(DataError, match="line 2"):
            list(read_graded_problems(path, GradedProblem))
