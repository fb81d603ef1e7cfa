"""The options under `urlvr.guard.*`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from verl_urlvr.rewards.contract import Options

MIN_ANCHORS = 16

Alarm = Literal["anchor_drift", "one_answer", "repetition", "shrinking", "no_answers", "no_signal"]


class GuardOptions(Options):
    action: Literal["stop", "warn", "off"] = "warn"
    """What the guard does on an alarm. `urlvr train` sets stop."""
    ignore: tuple[Alarm, ...] = ()
    """Alarms that are only logged, such as [shrinking]."""
    anchors: NonNegativeInt | None = None
    """Prompts whose initial majorities are monitored. By default twice a step's rollouts, from 64 to 256."""
    anchor_votes: Annotated[int, Field(ge=2)] = 8
    """The number of samples that decide an anchor's initial majority."""
    every: PositiveInt = 16
    """The maximum number of steps between anchor checks. Early checks, and those of short runs, are more frequent."""
    candidates: PositiveInt = 3
    """The number of best checkpoints that are saved for the final comparison."""
    select: Literal["auto", "anchors", "last"] = "auto"
    """How the final model is chosen: by validation labels if there are any, by the anchors only, or not at all."""

    @field_validator("anchors")
    @classmethod
    def _validate_anchor_count(cls, count: int | None) -> int | None:
        if count and count < MIN_ANCHORS:
            raise ValueError(f"fewer anchors measure only noise. Set {MIN_ANCHORS} or more, or 0 for none")
        return count
