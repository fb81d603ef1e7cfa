"""Rewards for the confidence of the policy, or of a teacher, in the response's tokens."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from verl_urlvr.rewards import Context, Group, Options, Result, batch_reward, reward
from verl_urlvr.rewards.contract import ModelChoice, Statistic, TeacherKind

# GRPO divides by the group's deviation plus 1e-6, which dominates smaller rewards.
_LOG_EPSILON = np.log(1e-6)


class CertaintyOptions(Options):
    certainty_model: ModelChoice = "policy"
    """The model whose certainty is rewarded: the policy, the initial model (frozen), or the policy's moving average."""

    def get_teacher_kind(self) -> TeacherKind | None:
        return None if self.certainty_model == "policy" else self.certainty_model


class TokenOptions(CertaintyOptions):
    aggregate: Literal["mean", "sum"] = "mean"
    """How a response's tokens are combined. Means favour repetition, sums short responses."""
    no_answer_reward: float | None = None
    """The reward of a response with no final answer. By default it is scored like any other."""


class ProbabilityOptions(CertaintyOptions):
    literal: bool = False
    """Use the product itself, which underflows on all but the shortest responses."""


def _aggregate_statistic(group: Group, options: TokenOptions, statistic: Statistic, sign: int = 1) -> list[float]:
    aggregate: Any = np.mean if options.aggregate == "mean" else np.sum
    return [
        options.no_answer_reward
        if rollout.answer is None and options.no_answer_reward is not None
        else sign * float(aggregate(rollout.statistic(statistic), dtype=np.float64))
        for rollout in group.rollouts
    ]


@reward("self_certainty", needs=["self_certainty"], options=TokenOptions, scope="rollout", family="Certainty")
def compute_self_certainty_rewards(group: Group, options: TokenOptions) -> list[float]:
    """The mean over tokens of KL(uniform ‖ policy)."""
    return _aggregate_statistic(group, options, "self_certainty")


@reward("token_entropy", needs=["entropy"], options=TokenOptions, scope="rollout", family="Certainty")
def compute_token_entropy_rewards(group: Group, options: TokenOptions) -> list[float]:
    """Minus the mean over tokens of the policy's entropy."""
    return _aggregate_statistic(group, options, "entropy", sign=-1)


@reward("trajectory_entropy", needs=["log_prob"], options=TokenOptions, scope="rollout", family="Certainty")
def compute_trajectory_entropy_rewards(group: Group, options: TokenOptions) -> list[float]:
    """The mean log-probability of the sampled tokens."""
    return _aggregate_statistic(group, options, "log_prob")


@batch_reward("probability", needs=["log_prob"], options=ProbabilityOptions, family="Certainty")
def compute_probability_rewards(groups: Sequence[Group], options: ProbabilityOptions, context: Context) -> Result:
    """The response's probability, divided by that of the group's likeliest response."""
    totals = [np.array([r.statistic("log_prob").sum(dtype=np.float64) for r in group.rollouts]) for group in groups]
    if not options.literal:
        return Result([np.exp(total - total.max()).tolist() for total in totals])
    underflow = float(np.mean([total.max() < _LOG_EPSILON for total in totals]))
    return Result([np.exp(total).tolist() for total in totals], {"underflow_rate": underflow})


@reward("probability_disparity", needs=["disparity"], options=CertaintyOptions, scope="rollout", family="Certainty")
def compute_disparity_rewards(group: Group) -> list[float]:
    """The mean over the answer's tokens of the gap between the two likeliest tokens; 0 with no answer."""
    return [
        float(rollout.statistic("disparity")[slice(*rollout.answer_tokens)].mean(dtype=np.float64))
        if rollout.answer_tokens
        else 0.0
        for rollout in group.rollouts
    ]
