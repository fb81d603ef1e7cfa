"""Majority voting (TTRL, arXiv 2504.16084), with the options of SRT (arXiv 2505.21444)."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import Field

from verl_urlvr.rewards import Context, Group, LabelledGroup, Result, batch_reward
from verl_urlvr.rewards.answer_options import GradingOptions
from verl_urlvr.rewards.contract import Need
from verl_urlvr.rewards.voting import matches, tally, winner


class VoteOptions(GradingOptions):
    soft: bool = False
    """Reward each answer with its share of the votes."""
    min_agreement: float | None = Field(None, ge=0, le=1)
    """Exclude from the loss each prompt that has no answers, or whose majority has a smaller share of them."""
    keep_top: float = Field(1.0, gt=0, le=1)
    """Train on only this fraction of a step's prompts, those of highest agreement. Ties at the cutoff are kept."""
    use_labels: bool = False
    """Grade the prompts that have a label against it, and vote on the others. The reward is then not label-free."""

    def get_needs(self) -> set[Need]:
        return {"label"} if self.use_labels else set()

    def reads_only_the_winner(self) -> bool:
        return not self.soft and self.min_agreement is None and self.keep_top == 1


@batch_reward("majority_vote", options=VoteOptions, scope="answers", family="Ensemble")
def compute_majority_rewards(groups: Sequence[Group], options: VoteOptions, context: Context) -> Result:
    """1 if the answer is the group's most common one, otherwise 0."""
    labels = {group.id: group.label for group in groups if isinstance(group, LabelledGroup) and group.label is not None}
    tallies = {group.id: tally(group.voters) for group in groups if group.id not in labels}
    skipped = _find_uncertain_groups(tallies, options)

    def score_group(group: Group) -> list[float]:
        if group.id in labels:
            return list(map(float, options.grade_rollouts(group.rollouts, labels[group.id], group.question)))
        votes = Counter() if group.id in skipped else tallies[group.id]
        if options.soft and votes:
            return [0.0 if r.key is None else votes[r.key] / votes.total() for r in group.rollouts]
        return matches(group.rollouts, winner(votes))

    metrics = {"labelled_rate": len(labels) / len(groups)} if options.use_labels else {}
    if options.min_agreement is not None or options.keep_top < 1:
        metrics["skipped_rate"] = len(skipped) / len(groups)
    return Result([score_group(group) for group in groups], metrics, skipped)


def _find_uncertain_groups(tallies: Mapping[str, Counter[str]], options: VoteOptions) -> frozenset[str]:
    if not tallies or (options.min_agreement is None and options.keep_top == 1):
        return frozenset()
    shares = {group_id: max(votes.values()) / votes.total() if votes else -1.0 for group_id, votes in tallies.items()}
    # Rounded first, since 0.07 × 100 is a little over 7.
    kept_count = max(1, math.ceil(round(options.keep_top * len(shares), 9)))
    min_share = max(sorted(shares.values())[-kept_count], options.min_agreement or 0.0)
    return frozenset(group_id for group_id, share in shares.items() if share < min_share)
