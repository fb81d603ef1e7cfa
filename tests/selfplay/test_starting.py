"""What `urlvr train` does with these methods before and between launches, and what stock verl rejects."""

import dataclasses
import json
import shlex
import shutil

import harness
import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

from verl_urlvr.cli import app
from verl_urlvr.data import DataOptions
from verl_urlvr.errors import ConfigError
from verl_urlvr.methods.peer_votes import PeerVoteStore
from verl_urlvr.monitor.metrics_file import MetricsFile, read_metrics
from verl_urlvr.monitor.stop_record import StopRecord, read_stop_record
from verl_urlvr.plugin.config import selection, validation
from verl_urlvr.plugin.config.compose import compose_config
from verl_urlvr.plugin.worker.weight_loading import find_weight_files, read_weights
from verl_urlvr.runs import multi_round
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.runs.rlccf import RlccfPlan


@pytest.fixture
def run_train(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def invoke_command(*arguments):
        flags = ["train", "--cpu", "--dry-run", "--model", tiny_model, "--out", tmp_path / "run", *arguments]
        return CliRunner().invoke(app, list(map(str, flags)), catch_exceptions=False).output

    return invoke_command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method ttrl", "--data"),
        ("--method serl --topic sums", "--topic is for self-play without data"),
        ("--method ttrl --data d --model second", "Only rlccf"),
        ("--method rlccf --data d", "Repeat --model"),
        ("--method rlccf --data d --model b ++urlvr.member=2", "set for each phase"),
        ("--method sqlm", "Name one"),
        ("--method sqlm --topic ' '", "Name one"),
        ("--method r_zero --topic sums --data d", "in place of --data"),
        ("--method r_zero --topic sums ++urlvr.agreement=[0.7,0.3]", "lower bound first"),
        ("--method sqlm --topic sums ++urlvr.proposer_prompt=Ask", "has no {topic}"),
        ("--method sqlm --topic sums --steps 0", "runs nothing"),
    ],
)
def test_invalid_arguments_are_rejected(run_train, tmp_path, arguments, message):
    with pytest.raises(ConfigError, match=message):
        run_train(*shlex.split(arguments))
    assert not (tmp_path / "run").exists()


def test_stock_verl_rejects_methods_that_need_urlvr_train():
    stock = compose_config(["+urlvr=serl"])

    def check_config(name, mode="sync", lora=0, **options):
        config = stock.copy()
        config.reward.reward_manager.name, config.urlvr = name, options
        config.trainer.v1.trainer_mode, config.actor_rollout_ref.model.lora_rank = mode, lora
        validation.validate_config(config, selection.build_method(config))

    check_config("self_instruct")
    check_config("self_questioning", prompts_ask=True)
    for name, changes, hint in [
        ("collective_vote", {}, "urlvr train --method rlccf"),
        ("challenger_solver", {}, "urlvr train --method r_zero"),
        ("challenger_solver", {"role": "challenger"}, "urlvr train --method r_zero"),
        ("challenger_solver", {"role": "solver", "lora": 8}, "lora.merge"),
        ("self_questioning", {}, "urlvr train --method sqlm"),
        ("self_instruct", {"mode": "colocate_async"}, "Set it to sync"),
        ("mixture", {"weights": {"self_instruct": 1, "format": 1}}, "part of a sum"),
    ]:
        with pytest.raises(ConfigError, match=hint):
            check_config(name, **changes)


def test_r_zero_dry_run_configures_each_role_and_keeps_topic_as_text(run_train, tiny_model, tmp_path):
    topic = "sums like ${oc.env:HOME} and {topic}, 'quoted'"
    printed = run_train("--method", "r_zero", "--topic", topic, "--style", "base", "data.train_batch_size=6")
    commands = [shlex.split(part.replace("\\\n", ""), comments=True) for part in printed.split("verl.trainer.main_ppo")]
    challenger, solver = (compose_config(words[: _find_hydra_override(words)]) for words in commands[1:])
    OmegaConf.resolve(solver)  # As verl does, before it reads them.
    for config, expected in [(challenger, ("challenger", 4, 5, "off")), (solver, ("solver", 5, 15, "stop"))]:
        steps = config.trainer.total_training_steps
        assert (config.urlvr.role, config.actor_rollout_ref.rollout.n, steps, config.urlvr.guard.action) == expected
    assert challenger.urlvr.solver == str(tiny_model)
    assert solver.urlvr.solver_prompt.startswith("Problem: {question}") and "\\boxed{}" in solver.urlvr.solver_prompt
    prompts = [prompt[0]["content"] for prompt in pd.read_parquet(challenger.data.train_files[0]).prompt]
    assert len(prompts) == 6 and all(topic in prompt and prompt.endswith("Response:") for prompt in prompts)
    assert not (tmp_path / "run").exists()


def _find_hydra_override(words):
    return next(position for position, word in enumerate(words) if word.startswith("hydra.run.dir"))


def test_alarm_in_one_phase_ends_rlccf_and_changed_models_are_rejected(tiny_model, tmp_path, capsys):
    out, data = tmp_path / "run", harness.write_questions(tmp_path / "data.jsonl", 8)
    base_model = shutil.copytree(tiny_model, tmp_path / "base")
    request = TrainRequest(
        method="rlccf",
        model="",
        data=str(data),
        out=out,
        cpu=True,
        data_options=DataOptions(template="none"),
        overrides=["data.max_prompt_length=37", "data.train_batch_size=2", "++urlvr.turn_steps=2"],
    )
    plan = RlccfPlan(request, [str(base_model), str(tiny_model)])
    assert [phase.request.steps for phase in plan.iterate_phases()] == [2] * 4 + [4] * 4 + [6] * 4, (
        "3 epochs of what fits both"
    )

    PeerVoteStore(out).write_votes(1, 2, {})
    assert [phase.request.out.name for phase in plan.iterate_phases()][:2] == ["model-2", "model-1"], (
        "who has not voted is first"
    )

    # What two phases leave behind, the second of which the guard stopped.
    for directory in (out / "model-1", out / "model-2"):
        shutil.copytree(tiny_model, directory / "model")
        (directory / "run.json").write_text("{}")
        (directory / "checkpoints" / "global_step_2").mkdir(parents=True)
        (directory / "checkpoints" / "latest_checkpointed_iteration.txt").write_text("2")
        MetricsFile(directory / "metrics.jsonl").log({"of": directory.name}, 2)
    StopRecord(step=2, alarms=["one_answer"], kept_step=1, message="One answer.").write_record(out / "model-2")
    (out / "run.json").write_text(json.dumps({"format_version": 1, "identity": plan.identity}))

    multi_round.run_plan(plan)
    assert "model-2, so no further phase runs. One answer." in capsys.readouterr().out
    assert read_stop_record(out).alarms == ["one_answer"] and len(PeerVoteStore(out).schedule.problems) == 4
    assert read_metrics(out / "metrics.jsonl") == {2: {"of": "model-1"}} and (out / "model" / "config.json").exists()
    assert not (out / "model-1" / "verl.log").exists()

    before = (out / "run.json").read_text()
    with pytest.raises(ConfigError, match="--model 2 was"):
        multi_round.run_plan(RlccfPlan(dataclasses.replace(request, steps=9), [str(base_model), str(base_model)]))
    assert (out / "run.json").read_text() == before


def test_frozen_solver_is_read_from_shards(tiny_model, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    files, weights = find_weight_files(str(tmp_path)), dict(read_weights(str(tmp_path)))
    assert len(files) > 1 and weights.keys() == model.state_dict().keys()
    assert all(torch.equal(weights[name], tensor) for name, tensor in model.state_dict().items())
    shutil.move(files[0], tmp_path / "elsewhere")
    with pytest.raises(ConfigError, match="save it again"):
        find_weight_files(str(tmp_path))
