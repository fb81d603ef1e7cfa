"""Score the packs of `prefix_tree` on verl's actor.

The rollout engine cannot do this: vLLM scores a given token only as part of a prompt, and then reads no cached prefix.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from verl.utils.device import get_device_id, get_device_name

from verl_urlvr.local import prefix_tree, tree_attention
from verl_urlvr.local.prefix_tree import Pack, Pair
from verl_urlvr.plugin.config.settings import has_logits


def get_unsupported_reason(config: DictConfig, workers: Any, max_length: int) -> str | None:
    """Return why the actor cannot read packs of sequences of up to `max_length` tokens, or None."""
    if not has_logits(config):
        return "the actor is not on FSDP, or uses fused kernels"
    return workers.urlvr_get_pack_unsupported_reason(max_length)[0]


def compute_log_probs(workers: Any, pairs: Sequence[Pair]) -> tuple[list[np.ndarray], int]:
    """In the trainer: return each pair's log-probs, and the number of tokens that all ranks processed."""
    packs, rank_count = prefix_tree.build_packs(pairs), workers.world_size
    # FSDP gathers each layer from all ranks, so all must make the same number of passes.
    packs += prefix_tree.build_packs([([0], [0])]) * (padding_count := -len(packs) % rank_count)
    rank_results = workers.urlvr_score_packs([packs[rank::rank_count] for rank in range(rank_count)])
    values = [rank_results[index % rank_count][index // rank_count] for index in range(len(packs) - padding_count)]
    return prefix_tree.split_by_pair(values, pairs), sum(len(pack.tokens) for pack in packs)


def score_packs(engine: Any, packs: Sequence[Pack]) -> list[np.ndarray]:
    """In a worker: return the log-probs of each pack, at the precision of verl's own passes."""
    dtype = getattr(engine, "_autocast_dtype", torch.bfloat16)
    with engine.eval_mode(), torch.autocast(get_device_name(), dtype, enabled=dtype != torch.float32):
        return [tree_attention.compute_pack_log_probs(engine.module, pack, get_device_id()) for pack in packs]
