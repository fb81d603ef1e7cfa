"""A user's reward with state: the majority of all of a problem's votes so far, weighted by its share."""

from collections import Counter

from pydantic import BaseModel

from verl_urlvr import Result, batch_reward
from verl_urlvr.rewards.voting import matches, tally, winner


class VoteHistory(BaseModel):
    counts: dict[str, Counter[str]] = {}


@batch_reward("history_vote", state_cls=VoteHistory)
def compute_history_rewards(groups, options, context):
    history = {group.id: context.state.counts.setdefault(group.problem_id, Counter()) for group in groups}
    for group in groups:
        history[group.id].update(tally(group.voters))
    weights = {group_id: max(votes.values()) / votes.total() for group_id, votes in history.items() if votes}
    return Result([matches(group.rollouts, winner(history[group.id])) for group in groups], group_weights=weights)
