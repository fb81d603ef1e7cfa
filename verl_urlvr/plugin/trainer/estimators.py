"""Additions to verl's registry of advantage estimators."""

from typing import Any

import torch
from verl.trainer.ppo.core_algos import register_adv_est


@register_adv_est("no_baseline")
def compute_unbaselined_advantages(
    token_level_rewards: torch.Tensor, response_mask: torch.Tensor, **unused: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's advantage is its response's reward, which makes the update weighted likelihood training."""
    advantages = token_level_rewards.sum(-1, keepdim=True) * response_mask
    return advantages, advantages
