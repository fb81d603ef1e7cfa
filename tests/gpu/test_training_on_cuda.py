import sys
import time
from contextlib import suppress
from pathlib import Path

import harness
import numpy as np
import psutil
import pytest
from gpu import installation
from running_command import run_command, start_command
from selfplay import proposer_models, run_helpers
from selfplay import test_r_zero_in_verl as r_zero
from vllm_engine.models import widen_attention_heads

from verl_urlvr import data
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.plugin import launcher
from verl_urlvr.tasks import arithmetic, tiny

pytestmark = pytest.mark.training

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
SIZES = ["data.train_batch_size=16", "data.max_prompt_length=16", "data.max_response_length=4", f"{ROLLOUT}.n=8"]
LOOPBACK_ADDRESSES = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    """Return a model that is partly trained on 32 sums, and their parquet file."""
    directory, problems = tmp_path_factory.mktemp("sums"), arithmetic.generate_short_sums()[:32]
    data.write_problems(problems, directory / "sums.parquet")
    model = tiny.pretrain_model(directory / "model", steps=80, problems=problems, hidden_size=128, heads=2)
    return model, directory / "sums.parquet"


def test_stock_config_with_offloading(sums, tmp_path):
    """verl's defaults are FSDP1 and Triton's fused kernels."""
    model, problems = sums
    overrides = [
        "reward.reward_manager.name=self_certainty",
        *(*installation.OVERRIDES, *SIZES, *harness.get_spy_overrides(tmp_path), f"++urlvr.out={tmp_path}"),
        *(f"actor_rollout_ref.model.path={model}", f"data.train_files={problems}", f"data.val_files={problems}"),
        *("algorithm.adv_estimator=grpo", f"{ACTOR}.ppo_mini_batch_size=16", f"{ROLLOUT}.tensor_model_parallel_size=1"),
        *(f"{ACTOR}.fsdp_config.param_offload=true", f"{ACTOR}.fsdp_config.optimizer_offload=true"),
        *(f"{ACTOR}.optim.lr=1e-3", "trainer.total_training_steps=2", "trainer.logger=[console]"),
        *(f"trainer.default_local_dir={tmp_path / 'checkpoints'}", f"hydra.run.dir={tmp_path}"),
    ]
    command, log = [sys.executable, "-m", "verl.trainer.main_ppo", *overrides], tmp_path / "verl.log"
    assert launcher.run(command, env=harness.ENVIRONMENT, log=log, local=True) == 0, log.read_text()[-6000:]

    reference = harness.Reference(model)
    rows = [row for group in harness.read_recorded_rows(tmp_path, step=1).values() for row in group]
    log_probs = [reference.compute_log_distributions(row["prompts"], row["responses"]) for row in rows]
    expected = [-values.mean().item() - np.log(values.shape[-1]) for values in log_probs]
    assert len(rows) == 128 and np.ptp(expected) > 0.5
    assert [harness.get_reward(row) for row in rows] == pytest.approx(expected, abs=0.1)
    assert harness.Reference(tmp_path / "model").has_other_weights(reference)
    assert not harness.Reference(tmp_path / "checkpoints" / "healthy").has_other_weights(reference)


def test_forks_and_tree_attention_on_loopback_only(sums, tmp_path):
    model, problems = sums
    command = [
        *(sys.executable, "-m", "verl_urlvr.cli", "train", "--method", "mixture", "--steps", 2, "--template", "none"),
        *("--model", model, "--data", problems, "--out", tmp_path / "run", *installation.OVERRIDES, *SIZES),
        f"++urlvr.file={Path(__file__).with_name('shared_prefix_reward.py')}",
        *("++urlvr.weights.majority_vote=1", "++urlvr.weights.shared_prefix_error=0", "++urlvr.answer_form=boxed"),
        *("++urlvr.votes=10", "++urlvr.fork_points=2", "++urlvr.fork_branches=2"),
    ]
    listeners = set()
    with start_command(command) as training:
        while training.process.poll() is None:
            with suppress(psutil.Error):
                for process in training.list_descendants():
                    connections = (tcp for tcp in process.net_connections("tcp") if tcp.status == "LISTEN")
                    listeners |= {(process.name(), tcp.laddr.ip) for tcp in connections}
            time.sleep(1)
        assert training.process.returncode == 0, training.read_output()
    assert listeners and {listener for listener in listeners if listener[1] not in LOOPBACK_ADDRESSES} == set()
    for metrics in read_metrics(tmp_path / "run" / "metrics.jsonl").values():
        print({name: value for name, value in metrics.items() if "shared_prefix" in name or "probs_diff" in name})
        assert metrics["urlvr/fork/rescored"] > 0 and metrics["urlvr/fork/token_cost"] < 1
        assert metrics["urlvr/short_groups"] == 0
        # A branch rollout carries the log-probs of its root's prefix.
        assert metrics["training/rollout_probs_diff_mean"] < 0.01
        assert metrics["urlvr/part/shared_prefix_error/mean_error"] < 0.03
        assert metrics["urlvr/part/shared_prefix_error/token_share"] < 0.8


@installation.requires_vllm
def test_r_zero_loads_frozen_solver_into_vllm(tmp_path):
    model = widen_attention_heads(proposer_models.pretrain_model(tmp_path / "pretrained"), tmp_path / "model")
    # In float32, so that the log-probs show whose weights sampled a response.
    vllm = [f"++{ROLLOUT}.name=vllm", f"++{ROLLOUT}.enforce_eager=true", f"{ROLLOUT}.gpu_memory_utilization=0.2"]
    command = run_helpers.build_command(tmp_path / "run", *r_zero.build_arguments(model, 1), *vllm)
    status, output = run_command(command, TRITON_F32_DEFAULT="ieee")
    assert status == 0, output
    assert r_zero.check_challenger(tmp_path / "run" / "round-1-challenger", harness.Reference(model))
