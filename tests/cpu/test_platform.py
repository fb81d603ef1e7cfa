import copy
import os
import subprocess
import sys

import peft
import pytest
import torch
from tiny import make_model
from transformers import AutoModelForCausalLM

from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin.cpu.weights import load_adapter, load_weights

IDS = torch.tensor([[5, 6, 7, 8]])


def test_only_rollout_is_registered_without_verl_platform():
    code = """
import verl
from verl_urlvr.plugin import cpu
cpu.install_cpu_support()
from verl.plugin.platform.platform_manager import PlatformRegistry
from verl.utils import distributed
from verl.workers.rollout.base import get_rollout_class
from verl.workers.rollout.replica import get_rollout_replica_class
assert "cpu" not in PlatformRegistry.registered_names()
assert distributed.initialize_global_process_group_ray.__module__ == distributed.__name__
assert get_rollout_class("transformers").__name__ == "TransformersRollout"
assert get_rollout_replica_class("transformers").__name__ == "TransformersReplica"
"""
    environment = {name: value for name, value in os.environ.items() if name != "VERL_PLATFORM"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@torch.no_grad()
def test_weights_and_successive_adapters_load_into_rollout_model(tmp_path):
    rollout, actor = (AutoModelForCausalLM.from_pretrained(make_model(tmp_path / str(seed), seed)) for seed in (0, 1))
    load_weights(rollout, actor.state_dict().items())
    torch.testing.assert_close(rollout(IDS).logits, actor(IDS).logits)
    actor = peft.get_peft_model(actor, peft.LoraConfig(r=2, lora_alpha=6, target_modules="all-linear"))
    for _ in range(2):
        for parameter in actor.parameters():
            if parameter.requires_grad:
                parameter.normal_(std=0.2)
        config = copy.deepcopy(actor.peft_config["default"].to_dict())
        load_adapter(rollout, peft.get_peft_model_state_dict(actor).items(), config)
        torch.testing.assert_close(rollout(IDS).logits, actor(IDS).logits)
    with pytest.raises(ConfigError, match="unknown"):
        load_weights(rollout, [("unknown.weight", torch.zeros(1))])
