"""Self-certainty without a pass over the vocabulary.

With logits z = s·(W h + b) and temperature T, self-certainty is logsumexp(z/T) − mean(z/T) − log V. The log-probability
of the sampled token y gives the first term, z[y]/T − log p(y), and the mean logit is linear in the mean row of W.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Elements per chunk, as in token_statistics.
_CPU_CHUNK_SIZE, _GPU_CHUNK_SIZE = 1 << 18, 1 << 25


@dataclass(frozen=True)
class Head:
    """Store a model's output layer, and the factor that the model applies to its output."""

    layer: torch.nn.Linear
    scale: float

    @property
    def is_plain(self) -> bool:
        """Whether the logits are W h, which is all that verl's fused kernels compute."""
        return self.scale == 1 and self.layer.bias is None


def find_linear_head(model: Any) -> Head | None:
    """Return the model's head, or None if the logits are nonlinear in the hidden state or an adapter adds to them."""
    layer, config = model.get_output_embeddings(), model.config.get_text_config()
    if not isinstance(layer, torch.nn.Linear) or getattr(config, "final_logit_softcapping", None):
        return None
    # Cohere multiplies its logits, and Granite divides them.
    return Head(layer, (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1))


@torch.no_grad()
def compute_mean_row(weight: Tensor) -> Tensor:
    """Return the mean of the rows of `weight`, in float32."""
    total = weight.new_zeros(weight.shape[1], dtype=torch.float32)
    for chunk in weight.split(_get_chunk_row_count(weight)):
        total += chunk.sum(0, dtype=torch.float32)
    return total / len(weight)


@torch.no_grad()
def compute_centered_logits(
    hidden: Tensor, target_ids: Tensor, weight: Tensor, bias: Tensor | None, mean: Tensor
) -> Tensor:
    """Return the target token's logit minus the mean logit for each row of `hidden`, in float32.

    Args:
        mean: The result of `compute_mean_row(weight)`.
    """
    output = torch.empty(len(hidden), dtype=torch.float32, device=hidden.device)
    rows = _get_chunk_row_count(hidden)
    with torch.autocast(hidden.device.type, enabled=False):
        for states, ids, chunk in zip(hidden.split(rows), target_ids.split(rows), output.split(rows), strict=True):
            torch.sum(weight.index_select(0, ids).float().sub_(mean).mul_(states), -1, out=chunk)
    return output if bias is None else output + bias[target_ids].float() - bias.float().mean()


def compute_self_certainty(centered_logits: Tensor, log_probs: Tensor, vocabulary_size: int) -> Tensor:
    """Return the self-certainty of each token.

    Args:
        centered_logits: The result of `compute_centered_logits`, multiplied by the head's scale and divided by the
            temperature of `log_probs`.
    """
    return centered_logits - log_probs.float() - math.log(vocabulary_size)


def _get_chunk_row_count(tensor: Tensor) -> int:
    return max(1, (_CPU_CHUNK_SIZE if tensor.is_cpu else _GPU_CHUNK_SIZE) // tensor.shape[-1])
