"""The overrides that replace vLLM and flash-attn where they are not installed."""

from importlib.util import find_spec

import pytest

HAS_VLLM = find_spec("vllm") is not None
requires_vllm = pytest.mark.skipif(not HAS_VLLM, reason="requires vLLM")

OVERRIDES = [
    "trainer.n_gpus_per_node=1",
    "actor_rollout_ref.rollout.gpu_memory_utilization=0.2",
    # Each of these workers is a process that imports torch.
    "actor_rollout_ref.rollout.agent.num_workers=2",
    "reward.num_workers=2",
    "transfer_queue.backend.SimpleStorage.num_data_storage_units=2",
    f"actor_rollout_ref.rollout.name={'vllm' if HAS_VLLM else 'transformers'}",
]
if find_spec("flash_attn") is None:
    OVERRIDES.append("++actor_rollout_ref.model.override_config.attn_implementation=sdpa")
