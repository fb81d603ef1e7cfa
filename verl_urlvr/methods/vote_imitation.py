"""Train only on the responses that agree with a prompt's cumulative majority, weighted by that majority's margin.

Prior work: self-training on majority answers (arXiv 2210.11610), and RAFT (arXiv 2304.06767), which has true rewards.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from statistics import fmean

from pydantic import Field

from verl_urlvr.methods.cumulative_vote import VoteHistory, VoteHistoryOptions, score_visits
from verl_urlvr.methods.direct_advantages import DirectAdvantageOptions
from verl_urlvr.rewards import Context, Group, Result, batch_reward


class ImitationOptions(VoteHistoryOptions, DirectAdvantageOptions):
    margin_exponent: float = Field(1.0, ge=0)
    """The advantage of a response that agrees is the vote's margin to this power. With 0, it is 1."""


def compute_margin(vote_counts: Iterable[float]) -> float:
    """Return (first - second) / (first + second) for the two largest of `vote_counts`, or 0 without votes."""
    first, second, *_ = *sorted(vote_counts, reverse=True), 0.0, 0.0
    return (first - second) / (first + second) if first else 0.0


@batch_reward("vote_imitation", needs=["votes"], options=ImitationOptions, family="Ensemble", state_cls=VoteHistory)
def compute_imitation_rewards(groups: Sequence[Group], options: ImitationOptions, context: Context) -> Result:
    """1 for the prompt's most common answer over all of its visits. No response gets a negative advantage."""
    result, histories = score_visits(groups, options, context)
    margins = {group_id: compute_margin(history.votes.values()) for group_id, history in histories.items()}
    advantages = {
        group.id: [score * margins[group.id] ** options.margin_exponent for score in scores]
        for group, scores in zip(groups, result.scores, strict=True)
    }
    metrics = {**result.metrics, "vote_margin": fmean(margins.values())}
    return dataclasses.replace(result, metrics=metrics, advantages=advantages)
