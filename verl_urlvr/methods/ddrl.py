"""DDRL (arXiv 2604.21327): train on the most and the least frequent answers, with fixed advantages of +1 and -1."""

import dataclasses
from collections.abc import Sequence

from verl_urlvr.methods.direct_advantages import DirectAdvantageOptions
from verl_urlvr.rewards import Context, Group, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.voting import matches, tally, winner


def select_trained_rollouts(group: Group, group_size: int) -> Group:
    """Return `group` with `group_size` trained rollouts: at most half of the most frequent answer, then the rarest."""
    votes, voters = tally(group.voters), sorted(group.voters, key=lambda voter: voter.index)
    ranked = sorted(voters, key=lambda voter: 0 if voter.key is None else -votes[voter.key])
    head_size = min(max(votes.values(), default=0), group_size // 2)
    tail_start = max(head_size, len(ranked) - (group_size - head_size))
    untrained_indexes = {voter.index for voter in ranked[head_size:tail_start]}
    return dataclasses.replace(
        group,
        rollouts=[voter for voter in voters if voter.index not in untrained_indexes],
        extra_rollouts=[voter for voter in voters if voter.index in untrained_indexes],
    )


def collect_balanced_groups(client: RolloutClient, options: DirectAdvantageOptions, context: Context) -> list[Group]:
    """Return the batch's groups, each with its trained rollouts selected from all of its votes."""
    groups = client.generate_groups(client.fetch_prompts(client.batch_size))
    return [select_trained_rollouts(group, client.group_size) for group in groups]


@batch_reward(
    "balanced_vote",
    needs=["votes"],
    options=DirectAdvantageOptions,
    family="Ensemble",
    collect_fn=collect_balanced_groups,
)
def compute_balanced_rewards(groups: Sequence[Group], options: DirectAdvantageOptions, context: Context) -> Result:
    """+1 for the majority answer and -1 otherwise, used as the advantage without normalization."""
    verdicts = {group.id: list(map(bool, matches(group.rollouts, winner(tally(group.voters))))) for group in groups}
    advantages = {group_id: [1.0 if verdict else -1.0 for verdict in row] for group_id, row in verdicts.items()}
    return Result([advantages[group.id] for group in groups], verdicts=verdicts, advantages=advantages)
