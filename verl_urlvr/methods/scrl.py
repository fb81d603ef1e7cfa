"""SCRL (arXiv 2603.19880): a positive label for a clear majority, and negative ones for rare, uncertain answers."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import Field, NonNegativeFloat

from verl_urlvr.rewards import Context, Group, Options, Result, batch_reward
from verl_urlvr.rewards.voting import tally

_NO_ANSWER_REWARD = -1.0
# Means of equal entropies can differ by rounding.
_ENTROPY_TOLERANCE = 1e-12


class ScrlOptions(Options):
    positive_share: float = Field(0.375, ge=0, le=1)
    """The minimum share of all votes for a positive label."""
    positive_margin: float = Field(0.125, ge=0, lt=1)
    """A positive label's share must exceed the runner-up's by more than this."""
    negative_share: float = Field(0.125, ge=0, le=1)
    """An answer with a smaller share is a negative label, if its entropy is at least the group's mean."""
    entropy_weight: NonNegativeFloat = 0.1
    """The penalty per nat by which an answer's mean entropy exceeds the group's."""


def _find_positive_key(group: Group, options: ScrlOptions) -> str | None:
    if not (ranking := tally(group.voters).most_common(2)):
        return None
    (key, count), *runner_up = ranking
    voter_count = len(group.voters)
    has_margin = all((count - other) / voter_count > options.positive_margin for _, other in runner_up)
    return key if has_margin and count / voter_count >= options.positive_share else None


def _score_group(group: Group, positive_key: str | None, options: ScrlOptions) -> tuple[list[float], bool]:
    """Return the scores, and whether the group has a negative label."""
    voters, entropies = group.voters, defaultdict[str | None, list[float]](list)
    for voter in voters:
        entropies[voter.key].append(float(voter.statistic("entropy").mean(dtype=np.float64)))
    mean_entropy = fmean(value for values in entropies.values() for value in values)
    rewards: dict[str | None, float] = {None: _NO_ANSWER_REWARD}
    has_negative = False
    for key in entropies.keys() - {None}:
        share, excess = len(entropies[key]) / len(voters), fmean(entropies[key]) - mean_entropy
        rewards[key] = -options.entropy_weight * excess
        if key == positive_key:
            rewards[key] += share
        elif share < options.negative_share and excess >= -_ENTROPY_TOLERANCE:
            rewards[key] += share - options.negative_share
            has_negative = True
    return [rewards[rollout.key] for rollout in group.rollouts], has_negative


@batch_reward("selective_vote", needs=["entropy", "votes", "vote_statistics"], options=ScrlOptions, family="Ensemble")
def compute_selective_rewards(groups: Sequence[Group], options: ScrlOptions, context: Context) -> Result:
    """A clear majority's vote share, a penalty for rare answers of high entropy, and a bonus for low entropy."""
    targets = {group.id: _find_positive_key(group, options) for group in groups}
    scores, has_negatives = zip(*(_score_group(group, targets[group.id], options) for group in groups), strict=True)
    metrics = {
        "positive_label_rate": fmean(key is not None for key in targets.values()),
        "negative_label_rate": fmean(has_negatives),
    }
    return Result(list(scores), metrics, targets=targets)
