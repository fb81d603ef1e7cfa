"""SIGTERM, and the same command again. The runs have secrets in their overrides and glob characters in `--out`."""

import json
import shutil
import sys

import harness
import numpy as np
import pytest
from running_command import run_command, start_command
from safetensors.numpy import load_file

from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.plugin.cpu import settings

pytestmark = [pytest.mark.training, pytest.mark.extended]

STEPS = 8
SECRETS = {"MY_SECRET_KEY": "from-the-environment-9f3a", "literal": "on-the-command-line-71bc"}
VARIABLES = "++ray_kwargs.ray_init.runtime_env.env_vars"


@pytest.fixture
def build_command(tiny_model, tmp_path):
    data = harness.write_questions(tmp_path / "problems.jsonl", 6, answer=lambda index: "ab"[index % 2])
    return lambda output_directory, *arguments: harness.build_train_command(
        tmp_path,
        *("--method", "majority_vote", "--model", tiny_model, "--data", data, "--template", "none"),
        *("--steps", STEPS, "--out", output_directory, "--seed", 3),
        *("trainer.save_freq=100", "++urlvr.votes=12", "actor_rollout_ref.actor.ppo_mini_batch_size=1"),
        "data.train_batch_size=2",
        f"{VARIABLES}.WANDB_API_KEY='${{oc.env:MY_SECRET_KEY}}'",
        f"{VARIABLES}.SERVICE_TOKEN={SECRETS['literal']}",
        *arguments,
    )


def load_weights(run_directory):
    tensors = load_file(run_directory / "model" / "model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def test_preempted_run_resumes_to_uninterrupted_result(build_command, tmp_path):
    directory = tmp_path / "a b,[c]* é中 (1)"
    metrics_path, tracker = directory / "metrics.jsonl", directory / "checkpoints" / "latest_checkpointed_iteration.txt"
    with start_command(build_command(directory), **SECRETS) as running:
        running.wait_for_step(metrics_path, 1)
        running.process.terminate()
        assert running.process.wait(130) == 143
        saved_step = int(tracker.read_text())
        assert f"resumes from the checkpoint of step {saved_step}" in running.read_output()
    assert 1 < saved_step == max(read_metrics(metrics_path)) < STEPS
    assert not (directory / "model").exists()

    tracker.write_text("")
    (directory / "run.json").write_bytes((directory / "run.json").read_bytes()[:100])
    status, output = run_command(build_command(directory), **SECRETS)
    assert status == 0 and f"Resuming from step {saved_step}" in output
    assert [json.loads(line)["step"] for line in metrics_path.read_text().splitlines()] == list(range(1, STEPS + 1))

    assert "WANDB_API_KEY" in (directory / "verl.log").read_text()
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        assert not any(secret.encode() in path.read_bytes() for secret in SECRETS.values()), path

    assert run_command(build_command(tmp_path / "uninterrupted"), **SECRETS)[0] == 0
    expected, actual = read_metrics(tmp_path / "uninterrupted" / "metrics.jsonl"), read_metrics(metrics_path)
    for name in ("urlvr/reward", "urlvr/label_accuracy", "response_length/mean", "actor/grad_norm"):
        assert [step[name] for step in actual.values()] == pytest.approx(
            [step[name] for step in expected.values()], 1e-4
        )
    np.testing.assert_allclose(load_weights(directory), load_weights(tmp_path / "uninterrupted"), atol=1e-5)


def test_deleted_model_is_exported_again_and_finished_run_is_protected(build_command, tmp_path):
    directory = tmp_path / "run"
    assert run_command(build_command(directory, "--steps", 3), **SECRETS)[0] == 0
    weights, metrics = load_weights(directory), (directory / "metrics.jsonl").read_bytes()
    shutil.rmtree(directory / "model")
    assert run_command(build_command(directory, "--steps", 3), **SECRETS)[0] == 0
    shutil.rmtree(directory / "checkpoints")
    status, output = run_command(build_command(directory, "--steps", 2), **SECRETS)
    assert status == 1 and "finished at step 3" in output and "--overwrite" in output
    assert np.array_equal(load_weights(directory), weights) and (directory / "metrics.jsonl").read_bytes() == metrics


def test_stock_main_ppo_saves_on_sigterm_and_keeps_existing_model(build_command, tmp_path):
    directory = tmp_path / "run"
    _, printed = run_command(
        build_command(directory, "--steps", 1000, "--dry-run"), XDG_CACHE_HOME=str(tmp_path), **SECRETS
    )
    main_ppo = printed[printed.index(sys.executable) :]
    # The launcher supplies the private Ray, and the test signals verl's own driver.
    launch = (
        "import pathlib, sys; from verl_urlvr.plugin import launcher;"
        "sys.exit(launcher.run(['sh', '-c', 'exec ' + sys.argv[1]], env={}, log=pathlib.Path(sys.argv[2]), local=True))"
    )
    command = [sys.executable, "-c", launch, main_ppo, tmp_path / "verl.log"]
    environment = SECRETS | ({} if harness.ON_CUDA else settings.environment())
    with start_command(command, **environment) as running:
        running.wait_for_step(directory / "metrics.jsonl", 1)
        running.find_descendant(f"{sys.executable} -m verl.trainer.main_ppo").terminate()
        assert running.process.wait(130) == 143
    last_step = max(read_metrics(directory / "metrics.jsonl"))
    assert (directory / "checkpoints" / f"global_step_{last_step}" / "data.pt").exists()

    shutil.rmtree(directory / "checkpoints")
    (directory / "model").mkdir()
    assert run_command(command, **environment)[0] == 1
    assert "++urlvr.overwrite=true" in (tmp_path / "verl.log").read_text()
