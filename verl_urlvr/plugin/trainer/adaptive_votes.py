"""Sample extra rollouts in rounds, and only for the prompts whose majority can still change."""

import dataclasses
from collections.abc import Sequence
from itertools import islice
from statistics import fmean

from verl_urlvr.plugin.trainer.group_store import GroupStore
from verl_urlvr.plugin.trainer.policy import VerlPolicy
from verl_urlvr.rewards import Group
from verl_urlvr.rewards.run_options import RunOptions
from verl_urlvr.rewards.voting import AdaptiveVote


def add_extra_rollouts(
    groups: Sequence[Group], policy: VerlPolicy, store: GroupStore, options: RunOptions, group_size: int
) -> tuple[list[Group], dict[str, float]]:
    """Return the groups with extra rollouts, up to `options.votes` voters in all, and metrics of what was saved."""
    vote_count = int(options.votes or 0)
    votes = [AdaptiveVote(group.rollouts, vote_count - group_size, options.stop_votes_at) for group in groups]
    complete_votes(votes, [group.prompt_ids for group in groups], policy)
    groups = [
        dataclasses.replace(g, rollouts=vote.rollouts, extra_rollouts=vote.extra_rollouts)
        for g, vote in zip(groups, votes, strict=True)
    ]
    for group in groups:  # The metrics need this, since the majority may be an answer that no trained rollout gave.
        store.grade_rollouts(group, group.extra_rollouts, options)
    lengths = (fmean(len(rollout.token_ids) for rollout in group.rollouts) for group in groups)
    return groups, {
        "saved/votes": fmean(vote.remaining_count for vote in votes) / vote_count,
        "saved/total_vote_tokens": sum(v.remaining_count * length for v, length in zip(votes, lengths, strict=True)),
        "vote_waves": max(vote.round_count for vote in votes),
    }


def complete_votes(
    votes: Sequence[AdaptiveVote], prompts: Sequence[Sequence[int]], policy: VerlPolicy, *, is_validation: bool = False
) -> None:
    """Sample rounds of responses to `prompts` until each of their `votes` is decided."""
    while any(sizes := [vote.get_next_round_size() for vote in votes]):
        requests = [prompt for prompt, size in zip(prompts, sizes, strict=True) for _ in range(size)]
        rollouts = iter(policy.sample_rollouts(requests, is_validation=is_validation))
        for vote, size in zip(votes, sizes, strict=True):
            vote.add_votes(list(islice(rollouts, size)))
