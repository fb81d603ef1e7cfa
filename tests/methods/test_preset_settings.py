"""The presets' values in verl's composed config, against the papers' released scripts."""

import json
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from verl_urlvr.data import Problem, write_problems
from verl_urlvr.plugin.config.compose import compose_config
from verl_urlvr.presets.mini_batch import fit_mini_batch_size
from verl_urlvr.runs import training
from verl_urlvr.runs.command import Command
from verl_urlvr.runs.hardware import Hardware
from verl_urlvr.runs.r_zero import RZeroPlan
from verl_urlvr.runs.request import TrainRequest

ACTOR = "actor_rollout_ref.actor"
MINI_BATCH = f"{ACTOR}.ppo_mini_batch_size"
FUSED_KERNELS = "actor_rollout_ref.model.use_fused_kernels"
TTRL = {f"{ACTOR}.use_kl_loss": True, f"{ACTOR}.kl_loss_coef": 0.001, f"{ACTOR}.optim.lr_warmup_steps_ratio": 0.03}
EXPECTED_SETTINGS = {
    "empo": {f"{ACTOR}.clip_ratio_low": 3e-4, f"{ACTOR}.clip_ratio_high": 4e-4, f"{ACTOR}.optim.weight_decay": 0},
    "serl": {MINI_BATCH: 1, "actor_rollout_ref.rollout.n": 16, "data.train_batch_size": 16},
    "covo": {MINI_BATCH: 2, "actor_rollout_ref.rollout.n": 16, "data.train_batch_size": 16, FUSED_KERNELS: False},
    "r_zero": {MINI_BATCH: 128, "data.train_batch_size": 512},
    "co_reward": {f"{ACTOR}.optim.lr_scheduler_type": "cosine", f"{ACTOR}.optim.lr_warmup_steps_ratio": 0.1},
    "srt": {"algorithm.use_kl_in_reward": True, "algorithm.kl_penalty": "low_var_kl"},
    "ttrl": TTRL,
    "ettrl": TTRL,
    "rlsf": {FUSED_KERNELS: False},
}


def use_gpus(monkeypatch, rank_count):
    monkeypatch.setattr(Hardware, "detect_hardware", lambda **arguments: Hardware(cpu=False, ranks=rank_count))


def plan_run(preset, problem_count):
    overrides = ["++urlvr.role=solver"] if preset == "r_zero" else []
    command = Command(TrainRequest(method=preset, model="a/model", data="", out=Path("run"), overrides=overrides))
    command.select_hardware()
    command.set_data(Path("/train.parquet"), problem_count, [], None)
    return command.config


def get_r_zero_mini_batch_sizes(model, directory, *overrides):
    problem = Problem("0", "Ask.", [{"role": "user", "content": "Ask."}], None, "topics")
    write_problems([problem], directory / "topics.parquet")
    overrides = ["data.max_prompt_length=256", "data.max_response_length=16", "++urlvr.role=solver", *overrides]
    request = TrainRequest(
        method="r_zero", model=str(model), data=str(directory / "topics.parquet"), out=directory, overrides=overrides
    )
    _, turns = RZeroPlan(request, directory).describe_phases()
    return [OmegaConf.select(training.validate_run(turn.request).command.config, MINI_BATCH) for turn in turns]


@pytest.mark.parametrize(("preset", "expected"), EXPECTED_SETTINGS.items())
def test_preset_matches_released_script(preset, expected, monkeypatch):
    use_gpus(monkeypatch, 8)
    for config in (compose_config([f"+urlvr={preset}"]), plan_run(preset, 17_000)):
        assert {key: OmegaConf.select(config, key) for key in expected} == expected


@pytest.mark.parametrize(("preset", "expected_size"), [("serl", 1), ("covo", 2), ("empo", 3), ("r_zero", 8)])
def test_mini_batch_fits_three_problems_on_eight_ranks(preset, expected_size, monkeypatch):
    use_gpus(monkeypatch, 8)
    assert OmegaConf.select(plan_run(preset, 3), MINI_BATCH) == expected_size


@pytest.mark.parametrize(
    ("requested_size", "batch_size", "rollout_count", "rank_count", "expected_size"),
    [(1, 16, 16, 8, 1), (1, 16, 16, 32, 2), (1, 18, 16, 6, 3), (128, 513, 5, 3, 129), (128, 8, 5, 8, 8)],
)
def test_fit_mini_batch_size(requested_size, batch_size, rollout_count, rank_count, expected_size):
    assert fit_mini_batch_size(requested_size, batch_size, rollout_count, rank_count) == expected_size


@pytest.mark.parametrize(
    ("overrides", "expected_sizes"),
    [
        (["data.train_batch_size=512"], [16, 128]),
        (["data.train_batch_size=8"], [8, 8]),
        (["data.train_batch_size=512", f"{MINI_BATCH}=64"], [64, 64]),
    ],
)
def test_r_zero_mini_batch_size_depends_on_role(overrides, expected_sizes, tiny_model, tmp_path, monkeypatch):
    use_gpus(monkeypatch, 8)
    assert get_r_zero_mini_batch_sizes(tiny_model, tmp_path, *overrides) == expected_sizes


def test_r_zero_adds_no_override_to_challenger_that_started_without_it(tiny_model, tmp_path, monkeypatch):
    use_gpus(monkeypatch, 8)
    turn_directory = tmp_path / "round-1-challenger"
    (turn_directory / "checkpoints" / "global_step_1").mkdir(parents=True)
    (turn_directory / "checkpoints" / "latest_checkpointed_iteration.txt").write_text("1")
    (turn_directory / "run.json").write_text(json.dumps({"format_version": 1, "identity": {}}))
    assert get_r_zero_mini_batch_sizes(tiny_model, tmp_path, "data.train_batch_size=512") == [128, 128]
