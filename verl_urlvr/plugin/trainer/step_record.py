"""What the trainer records of each step for `urlvr doctor`. Imports neither verl nor torch."""

from pathlib import Path

from pydantic import BaseModel


class RolloutRecord(BaseModel, ser_json_inf_nan="constants"):
    """One trained rollout. Lists of floats have one value per response token.

    Attributes:
        rewards: The score of each part of the method, by reward name.
        trained_reward: The reward that verl's advantage estimator received.
        statistics: The token statistics, from the actor.
        engine_log_probs: The log-probs that the rollout engine reported.
    """

    token_ids: list[int]
    rewards: dict[str, float]
    trained_reward: float
    advantages: list[float]
    statistics: dict[str, list[float]]
    engine_log_probs: list[float]


class GroupRecord(BaseModel):
    prompt_ids: list[int]
    rollouts: list[RolloutRecord]


class StepRecord(BaseModel, ser_json_inf_nan="constants"):
    """One step.

    Attributes:
        model_directory: The policy before the step's update.
        gradient_errors: The relative error of row skipping for each mini-batch; empty where it is not in use.
        skipped_token_share: The share of tokens that the update did not run.
    """

    model_directory: Path
    groups: list[GroupRecord]
    gradient_errors: list[float] = []
    skipped_token_share: float = 0


# In `statistics`: self-certainty as computed from the model's head, when no other statistic is requested.
HEAD_SELF_CERTAINTY = "self_certainty (from the head)"
