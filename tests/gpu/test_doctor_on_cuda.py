"""`urlvr doctor` checks rewards, statistics, weight sync and row skipping under each way of running the actor."""

import sys

import pytest
from gpu import installation
from running_command import run_command

pytestmark = pytest.mark.training

ACTOR, MODEL = "actor_rollout_ref.actor", "actor_rollout_ref.model"
OFFLOAD = [f"{ACTOR}.fsdp_config.param_offload=true", f"{ACTOR}.fsdp_config.optimizer_offload=true"]
CASES = {
    "defaults": [],
    "fused_offload": [f"{MODEL}.use_fused_kernels=true", f"{MODEL}.fused_kernel_options.impl_backend=triton", *OFFLOAD],
    "fsdp1_offload": [f"{ACTOR}.strategy=fsdp", *OFFLOAD],
    "lora": [f"{MODEL}.lora_rank=8", f"{ACTOR}.optim.lr=1e-2"],
}


@pytest.mark.parametrize("case", CASES)
def test_doctor_passes(case, tmp_path):
    command = [sys.executable, "-m", "verl_urlvr.cli", "doctor", "--out", tmp_path]
    status, output = run_command([*command, *installation.OVERRIDES, *CASES[case]])
    print(output)
    assert status == 0 and " cuda: " in output and "| skipped" not in output
