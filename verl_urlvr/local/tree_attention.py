"""One forward pass of a `transformers` model over a pack of `prefix_tree`."""

from typing import Any

import numpy as np
import torch

from verl_urlvr.local.prefix_tree import Pack
from verl_urlvr.local.token_statistics import compute_token_statistics


@torch.no_grad()
def compute_pack_log_probs(model: Any, pack: Pack, device: Any) -> np.ndarray:
    """Return the log-prob of each of the pack's targets, at temperature 1."""
    arrays = (pack.tokens, pack.positions, pack.ends, pack.logit_indexes, pack.targets)
    tokens, positions, ends, logit_indexes, targets = (torch.tensor(array, device=device) for array in arrays)
    nodes = torch.arange(len(tokens), device=device)
    attention_mask = (nodes <= nodes[:, None]) & (nodes[:, None] < ends)
    # Flash attention does not support this mask. Each layer reads its kernel from the config on every call.
    original, model.config._attn_implementation = model.config._attn_implementation, "sdpa"
    try:
        output = model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=attention_mask[None, None],
            logits_to_keep=logit_indexes,
            use_cache=False,
        )
    finally:
        model.config._attn_implementation = original
    return compute_token_statistics(output.logits[0], targets, 1.0, ["log_prob"])["log_prob"].cpu().numpy()
