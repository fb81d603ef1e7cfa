"""Every recipe and preset, composed and validated against verl's real config as a machine with eight GPUs would."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from omegaconf import OmegaConf
from sweep_commands import plan_runs

from verl_urlvr import presets
from verl_urlvr.cli import app
from verl_urlvr.plugin.config import cluster_checks, selection, validation
from verl_urlvr.plugin.config.compose import compose_config, flatten_mapping
from verl_urlvr.plugin.config.settings import get_setting, set_setting
from verl_urlvr.runs.command import Command
from verl_urlvr.runs.hardware import Hardware
from verl_urlvr.runs.request import TrainRequest

RECIPES = Path(__file__).parents[2] / "recipes"
SCRIPTS = sorted(script for script in RECIPES.rglob("*.sh") if os.access(script, os.X_OK))
RECORDER = f"""#!{sys.executable} -S
import json, os, sys
with open(os.environ["CALLS"], "a") as calls:
    print(json.dumps([os.path.basename(sys.argv[0]), *sys.argv[1:]]), file=calls)
"""


@pytest.fixture(autouse=True)
def eight_gpus(monkeypatch, tiny_model):
    # verl's check of a critic loads its model.
    monkeypatch.setenv("TINY_MODEL", str(tiny_model))
    monkeypatch.setattr(Hardware, "detect_hardware", lambda **kwargs: Hardware(cpu=False, ranks=8))
    monkeypatch.setattr(cluster_checks, "schedule_node_checks", lambda config: None)


def validate_run(config):
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    set_setting(config, "critic.model.path", os.environ["TINY_MODEL"])
    validate_config(config, need_reference_policy(config), need_critic(config))
    omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    validation.validate_limits(config, selection.build_method(config), model_context=32768)
    assert config.actor_rollout_ref.rollout.name == "vllm"
    assert config.actor_rollout_ref.actor.strategy == "fsdp2"
    assert "wandb" not in config.trainer.logger
    return config


# What `urlvr train` adds to each launch of these. Without it they are rejected.
PHASE_OVERRIDES = {
    "rlccf": ["++urlvr.member=1"],
    "r_zero": ["++urlvr.role=solver"],
    "sqlm": ["++urlvr.prompts_ask=true"],
}


def plan_config(method, overrides=()):
    overrides = [*PHASE_OVERRIDES.get(method, ()), *overrides]
    command = Command(TrainRequest(method=method, model="a/model", data="", out=Path("run"), overrides=overrides))
    command.select_hardware()
    command.set_data(Path("/train.parquet"), 17_000, [Path("/val.parquet")], None)
    return command.config


def record_calls(script, directory, *arguments, **environment):
    """Return what the script would run, with `urlvr`, `python` and `python3` only recording their arguments."""
    for name in ("urlvr", "python", "python3"):
        (directory / name).write_text(RECORDER)
        (directory / name).chmod(0o755)
    environment |= {"PATH": f"{directory}:{os.environ['PATH']}", "CALLS": str(directory / "calls")}
    subprocess.run([script, *arguments], env=environment, cwd=directory, check=True)
    return [json.loads(line) for line in (directory / "calls").read_text().splitlines()]


def compose_configs(calls):
    commands = typer.main.get_command(app).commands
    seen = set()
    sweeps = [call[2:] for call in calls if call[:2] == ["urlvr", "sweep"]]
    for program, *arguments in [*calls, *(["urlvr", "train", *run.words] for s in sweeps for run in plan_runs(s))]:
        if arguments[:2] == ["-m", "verl.trainer.main_ppo"]:
            yield compose_config(arguments[2:])
        elif program == "urlvr":
            flags = commands[arguments[0]].make_context(arguments[0], arguments[1:]).params
            if arguments[0] == "train":
                overrides = flags["overrides"] or ()
                # Sweeps repeat a call with other seeds and data.
                if (call := (flags["method"], *overrides)) not in seen:
                    seen.add(call)
                    yield plan_config(flags["method"], overrides)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: str(script.relative_to(RECIPES)))
def test_recipe(script, tmp_path):
    calls = record_calls(script, tmp_path, "trainer.project_name=forwarded")
    assert any("trainer.project_name=forwarded" in call for call in calls)
    for config in compose_configs(calls):
        assert validate_run(config).trainer.project_name == "forwarded"


def test_study_recipe_settings(tmp_path):
    (config,) = compose_configs(
        record_calls(RECIPES / "certainty.sh", tmp_path, REWARD="probability", KL="1", OUT="my runs/a,b")
    )
    actor, rollout = validate_run(config).actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    assert (config.data.train_batch_size, actor.ppo_mini_batch_size, rollout.n, rollout.temperature) == (64, 64, 8, 1)
    assert (config.data.max_prompt_length, config.data.max_response_length) == (1024, 7168)
    assert (actor.optim.lr, actor.use_kl_loss, actor.kl_loss_coef, config.urlvr.literal) == (1e-6, True, 0.005, True)
    assert config.urlvr.out == str(tmp_path / "my runs/a,b")


def test_recipe_does_not_resume_run_with_other_settings(tmp_path):
    record_calls(RECIPES / "study.sh", tmp_path)
    (tmp_path / "runs" / "majority_vote" / "checkpoints").mkdir()
    record_calls(RECIPES / "study.sh", tmp_path)
    with pytest.raises(subprocess.CalledProcessError):
        record_calls(RECIPES / "study.sh", tmp_path, KL="1")


def test_recipe_stores_no_override_and_resumes_run_that_did(tmp_path):
    secret, path = "++ray_kwargs.ray_init.runtime_env.env_vars.API_KEY=[s3cret]*", tmp_path / "run/settings.txt"
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    path.write_text(f"majority_vote Qwen/Qwen3-1.7B-Base DAPO-Math-17k 64 64 8 1.0 1e-6 0 1024 7168 {secret}\n")
    for _ in range(2):
        record_calls(RECIPES / "study.sh", tmp_path, secret, OUT="run")
        assert "s3cret" not in path.read_text()
    with pytest.raises(subprocess.CalledProcessError):
        record_calls(RECIPES / "study.sh", tmp_path, "data.seed=1", OUT="run")


@functools.cache
def get_stock_keys():
    return dict(flatten_mapping(OmegaConf.to_container(compose_config([]))))


@pytest.mark.parametrize("name", presets.list_names())
def test_preset(name):
    config, stock = validate_run(plan_config(name)), get_stock_keys()
    for key, value in flatten_mapping(presets.load_preset(name)):
        assert get_setting(config, key) == value or str(value).startswith("${"), "the preset beats our defaults"
        if not key.startswith(("urlvr.", "data.apply_chat_template_kwargs.")):
            assert key in stock, "a preset can add a key that verl never reads"
    assert config.urlvr.preset == name


def test_command_line_overrides_preset():
    config = compose_config(["++urlvr.votes=48", "actor_rollout_ref.rollout.n=16", "+urlvr=ttrl"])
    assert (config.urlvr.votes, config.actor_rollout_ref.rollout.n, config.data.train_batch_size) == (48, 16, 8)
