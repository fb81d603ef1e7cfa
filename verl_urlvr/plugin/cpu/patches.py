"""Patch the code in which verl assumes a GPU regardless of the platform. Applied on the CPU platform only."""

import os
import tempfile
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any

import ray
import torch
from wrapt import register_post_import_hook


def install_patches() -> None:
    """Apply each patch when verl imports the module that it concerns."""
    register_post_import_hook(_use_gloo, "verl.utils.distributed")
    register_post_import_hook(_patch_critic_loading, "verl.utils.model")
    register_post_import_hook(_disable_pinned_memory, "verl.workers.engine.fsdp.transformer_impl")
    register_post_import_hook(_batch_log_probs, "verl.utils.torch_functional")


def _use_gloo(module: ModuleType) -> None:
    """Replace verl's backend "cpu:gloo,cpu:gloo", which torch rejects."""

    def initialize_process_group(timeout_second: float | None = None, backend: str | None = None) -> None:
        if torch.distributed.is_initialized():
            return
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        timeout = None if timeout_second is None else timedelta(seconds=timeout_second)
        url = _get_rendezvous_url(world_size)
        torch.distributed.init_process_group("gloo", url, rank=rank, world_size=world_size, timeout=timeout)

    vars(module)["initialize_global_process_group_ray"] = initialize_process_group


def _get_rendezvous_url(world_size: int) -> str:
    """Use a file on one machine, since torch's TCP store would listen on every interface and query DNS."""
    if int(os.environ.get("RAY_LOCAL_WORLD_SIZE", 0)) != world_size:
        return "env://"
    context = ray.get_runtime_context()
    name = f"gloo-{context.get_node_id()}-{context.get_job_id()}-{os.environ['MASTER_PORT']}"
    return f"file://{Path(os.environ.get('RAY_TMPDIR') or tempfile.gettempdir(), name).absolute()}"


def _patch_critic_loading(module: ModuleType) -> None:
    """Load a critic with its configured attention. verl always selects flash attention."""

    def load_critic(
        local_path: str, torch_dtype: torch.dtype, model_config: Any, trust_remote_code: bool
    ) -> torch.nn.Module:
        from transformers import AutoModelForTokenClassification

        return AutoModelForTokenClassification.from_pretrained(
            local_path, dtype=torch_dtype, config=model_config, trust_remote_code=trust_remote_code
        )

    vars(module)["load_valuehead_model"] = load_critic


def _disable_pinned_memory(module: ModuleType) -> None:
    """Offload the reference model to unpinned memory, since pinning requires an accelerator."""
    policy = module.CPUOffloadPolicy
    vars(module)["CPUOffloadPolicy"] = lambda pin_memory: policy(pin_memory=False)


def _batch_log_probs(module: ModuleType) -> None:
    """Replace verl's fallback for flash-attn's cross-entropy, which loops over a packed batch token by token."""

    def compute_log_probs(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
        return -losses.view(labels.shape)

    vars(module)["logprobs_from_logits_v2"] = compute_log_probs
