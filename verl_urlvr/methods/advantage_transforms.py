"""Advantage shaping from ETTRL (arXiv 2508.11356), RLSC (arXiv 2506.06395) and OM-GRPO (arXiv 2608.03119)."""

import numpy as np
from pydantic import Field, PositiveFloat

from verl_urlvr.rewards.contract import Group, Need
from verl_urlvr.rewards.extensions import AdvantageTransform, register_advantage


@register_advantage("clip")
class Clip(AdvantageTransform):
    """Clip each advantage."""

    advantage_limit: PositiveFloat = 2.0
    """The largest advantage, either way."""

    def transform_advantages(self, advantages: list[np.ndarray], group: Group) -> list[np.ndarray]:
        return [np.clip(row, -self.advantage_limit, self.advantage_limit) for row in advantages]


@register_advantage("entropy_scale")
class EntropyScale(AdvantageTransform):
    """Scale each advantage up where the response's mean entropy is below its group's, and down where above."""

    advantage_scale_limit: float = Field(0.2, gt=0, le=1)
    """How far from 1 the factor may go."""

    def get_needs(self) -> set[Need]:
        return {"entropy"}

    def transform_advantages(self, advantages: list[np.ndarray], group: Group) -> list[np.ndarray]:
        entropies = np.array([rollout.statistic("entropy").mean(dtype=np.float64) for rollout in group.rollouts])
        if entropies.mean() == 0:
            return advantages
        shifts = np.clip(1 - entropies / entropies.mean(), -self.advantage_scale_limit, self.advantage_scale_limit)
        return [row * (1 + shift) for row, shift in zip(advantages, shifts.tolist(), strict=True)]


@register_advantage("shift")
class Shift(AdvantageTransform):
    """Add a constant to each advantage, so that every sampled response is made likelier."""

    advantage_shift: float = 0.1
    """The constant: RLSC's α."""

    def transform_advantages(self, advantages: list[np.ndarray], group: Group) -> list[np.ndarray]:
        return [row + self.advantage_shift for row in advantages]


@register_advantage("mask_answer")
class MaskAnswer(AdvantageTransform):
    """Set the advantage of the final answer's tokens to 0, so that a vote reinforces only the other tokens."""

    def reads_answer_tokens(self) -> bool:
        return True

    def transform_advantages(self, advantages: list[np.ndarray], group: Group) -> list[np.ndarray]:
        rows = [row.copy() for row in advantages]
        for row, rollout in zip(rows, group.rollouts, strict=True):
            if rollout.answer_tokens:
                row[slice(*rollout.answer_tokens)] = 0
        return rows
