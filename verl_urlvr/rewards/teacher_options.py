"""The options under `urlvr.teacher.*`."""

import math
from typing import Any

from pydantic import Field

from verl_urlvr.rewards.contract import Options, TeacherKind


class TeacherOptions(Options):
    kind: TeacherKind | None = None
    """The initial model (frozen), or a moving average of the policy. By default the reward's choice, or frozen."""
    update_rate: float = Field(default=0.01, gt=0, le=1)
    """The policy's weight in each step's update of the moving average."""
    final_update_rate: float | None = Field(default=None, ge=0, le=1)
    """If set, the rate moves to this value over the run, on a cosine schedule."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the teacher's chat template, which override `data.apply_chat_template_kwargs`."""

    def compute_update_rate(self, step: int, total_steps: int) -> float:
        """Return the rate of the update with which `step`, counted from 1, begins."""
        if (final_rate := self.final_update_rate) is None:
            return self.update_rate
        return final_rate + (self.update_rate - final_rate) * (1 + math.cos(math.pi * (step - 1) / total_steps)) / 2
