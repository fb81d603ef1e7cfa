"""GRPO in plain PyTorch, without verl: the baseline for a step's speed, and a fast trainer for tiny models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.common import measure_seconds

CLIP_RATIO, MAX_GRAD_NORM = 0.2, 1.0


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One step's rollouts, with the rows of each group adjacent.

    Attributes:
        token_ids: Left-padded prompts, followed by right-padded responses.
        attention_mask: Zero at the padding.
        response_length: The number of columns that the responses occupy.
        compute_rewards: Takes the responses' token log-probs, and returns rewards of shape (groups, rollouts).
    """

    token_ids: torch.Tensor
    attention_mask: torch.Tensor
    response_length: int
    compute_rewards: Callable[[torch.Tensor], torch.Tensor]


def run_grpo(
    model: Any, sample_batch: Callable[[int], Batch], *, steps: int, learning_rate: float, micro_batch_size: int
) -> list[float]:
    """Train `model` in place, and return the seconds of each step. `sample_batch` takes the step, from 1."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=learning_rate)
    return [
        measure_seconds(lambda step=step: _update_model(model, optimizer, sample_batch(step), micro_batch_size))
        for step in range(1, steps + 1)
    ]


def _update_model(model: Any, optimizer: torch.optim.Optimizer, batch: Batch, micro_batch_size: int) -> None:
    micro_batches = torch.arange(len(batch.token_ids)).split(micro_batch_size)
    with torch.no_grad():
        old_log_probs = torch.cat([_compute_log_probs_and_entropy(model, batch, rows)[0] for rows in micro_batches])
    advantages = compute_advantages(batch.compute_rewards(old_log_probs))
    response_mask = batch.attention_mask[:, -batch.response_length :].bool()
    for rows in micro_batches:
        log_ratios = _compute_log_probs_and_entropy(model, batch, rows)[0] - old_log_probs[rows]
        losses = compute_clipped_losses(log_ratios, advantages[rows])
        (losses[response_mask[rows]].sum() / response_mask.sum()).backward()
    apply_gradients(model, optimizer)


def compute_advantages(rewards: torch.Tensor) -> torch.Tensor:
    """Return GRPO's advantages as one column, for `rewards` of shape (groups, rollouts)."""
    std = rewards.std(1, keepdim=True)
    # In a zero-variance group, the normalization would amplify rounding error.
    return ((rewards - rewards.mean(1, keepdim=True)) / (std + 1e-6) * (std > 1e-5)).view(-1, 1)


def compute_clipped_losses(log_ratios: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    ratios = log_ratios.exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP_RATIO, 1 + CLIP_RATIO) * advantages)


def apply_gradients(model: Any, optimizer: torch.optim.Optimizer) -> None:
    torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
    optimizer.step()
    optimizer.zero_grad()


def _compute_log_probs_and_entropy(model: Any, batch: Batch, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss does not use the entropy. It is computed because verl's step computes it."""
    token_ids, length = batch.token_ids[rows], batch.response_length
    logits = model(token_ids, batch.attention_mask[rows], use_cache=False, logits_to_keep=length + 1).logits
    log_probs = logits[:, :-1].log_softmax(-1)
    return log_probs.gather(2, token_ids[:, -length:, None])[..., 0], -(log_probs.exp() * log_probs).detach().sum(-1)
