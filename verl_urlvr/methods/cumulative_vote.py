"""A majority over all of a prompt's votes so far, with prompts that give no signal skipped before rollout.

Prior work: TTRL-Guard (arXiv 2605.19444) stores each visit's winner, and GRESO (arXiv 2506.02177) skips before rollout.
"""

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel, Field

from verl_urlvr.answers.vote_keys import compute_unitless_keys, infer_omitted_units
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.state import compute_prompt_key
from verl_urlvr.rewards.voting import matches, tally, winner


class VoteHistoryOptions(Options):
    vote_decay: float = Field(1.0, ge=0, le=1)
    """The factor on a prompt's stored votes at each visit. 1 keeps them all, and 0 is `majority_vote`."""
    stored_answers: int = Field(16, ge=2)
    """The maximum number of answers stored per prompt. Those with the fewest votes are evicted."""


class CumulativeOptions(VoteHistoryOptions):
    skip_prompts: bool = True
    """Skip a prompt with probability 1 - max(0.5^k, min_visit_probability) after k consecutive zero-variance groups."""
    min_visit_probability: float = Field(0.05, ge=0.001, le=1)
    """The lower bound on the probability that a prompt is sampled."""

    def compute_visit_probability(self, zero_variance_count: int) -> float:
        return max(0.5**zero_variance_count, self.min_visit_probability) if self.skip_prompts else 1.0


@dataclasses.dataclass(slots=True)
class PromptVotes:
    """One prompt's history. Field names are stored in checkpoints.

    Attributes:
        votes: The decayed vote count per answer key, in the order of first occurrence.
        unit_answers: For each key that has a unit, one answer as written.
        zero_variance_count: The number of consecutive groups, up to the latest, whose rewards were all equal.
    """

    votes: dict[str, float] = dataclasses.field(default_factory=dict)
    unit_answers: dict[str, str] = dataclasses.field(default_factory=dict)
    zero_variance_count: int = 0

    def add_visit(self, groups: Sequence[Group], options: VoteHistoryOptions) -> tuple[str | None, list[list[float]]]:
        """Add the votes of `groups`, and return the winning key and each group's scores."""
        answers = {(v.answer, v.key): None for group in groups for v in group.voters if v.answer and v.key}
        stored_answers = self.unit_answers if options.vote_decay else {}
        # As within a group, 5 votes with 5 cm. The two may come from different visits.
        new_keys = infer_omitted_units([*((answer, key) for key, answer in stored_answers.items()), *answers])
        decayed = [(key, count * options.vote_decay) for key, count in self.votes.items()]
        votes = defaultdict[str, float](float)
        for key, count in [*decayed, *(item for group in groups for item in tally(group.voters).items())]:
            if count:
                votes[new_keys.get(key, key)] += count
        ranking = Counter(votes).most_common(options.stored_answers)
        target, kept_keys = ranking[0][0] if ranking else None, dict(ranking)
        self.votes = {key: count for key, count in votes.items() if key in kept_keys}
        unit_answers = {key: answer for answer, key in answers if compute_unitless_keys(answer)} | stored_answers
        self.unit_answers = {key: answer for key, answer in unit_answers.items() if key in kept_keys}
        rewarded_keys = {target, *(old for old, new in new_keys.items() if new == target)} - {None}
        scores = [[float(rollout.key in rewarded_keys) for rollout in group.rollouts] for group in groups]
        has_variance = any(min(row) < max(row) for row in scores)
        self.zero_variance_count = 0 if has_variance else self.zero_variance_count + len(groups)
        return target, scores


class VoteHistory(BaseModel):
    prompts: dict[str, PromptVotes] = {}


def collect_unskipped_groups(client: RolloutClient, options: CumulativeOptions, context: Context) -> list[Group]:
    """Return groups for the next prompts that are not skipped: a batch, or fewer if one epoch does not fill it."""
    rng, histories = random.Random(f"{context.seed} {context.step}"), context.state.prompts
    prompts: list[Prompt] = []
    fetched_count = 0
    while not prompts or (len(prompts) < client.batch_size and fetched_count < len(client.dataset)):
        (prompt,) = client.fetch_prompts(1)
        fetched_count += 1
        history = histories.get(compute_prompt_key(prompt.messages), PromptVotes())
        if rng.random() < options.compute_visit_probability(history.zero_variance_count):
            prompts.append(prompt)
    client.log_metrics({"prompt_skip_rate": 1 - len(prompts) / fetched_count})
    return client.generate_groups(prompts)


def score_visits(
    groups: Sequence[Group], options: VoteHistoryOptions, context: Context
) -> tuple[Result, dict[str, PromptVotes]]:
    """Add the votes of `groups` to `context.state`. Return the rewards, and each group's history after its visit."""
    # In training, a prompt's groups in one step are one visit. Offline, batches are arbitrary, so each group is one.
    visits = defaultdict[str, list[Group]](list)
    for group in groups:
        visits[compute_prompt_key(group.messages) if context.step and group.question else group.id].append(group)
    targets, scores, histories = {}, {}, {}
    for visit in visits.values():
        history = PromptVotes()
        if visit[0].question:  # Offline, problems without their text cannot be told apart.
            history = context.state.prompts.setdefault(compute_prompt_key(visit[0].messages), history)
        target, visit_scores = history.add_visit(visit, options)
        for group, group_scores in zip(visit, visit_scores, strict=True):
            targets[group.id], scores[group.id] = target, group_scores
            histories[group.id] = dataclasses.replace(history)
    metrics = {
        "overruled_rate": fmean(scores[g.id] != matches(g.rollouts, winner(tally(g.voters))) for g in groups),
        "stored_votes": fmean(sum(history.votes.values()) for history in histories.values()),
    }
    return Result([scores[group.id] for group in groups], metrics, targets=targets), histories


@batch_reward(
    "cumulative_vote",
    options=CumulativeOptions,
    scope="answers",
    family="Ensemble",
    state_cls=VoteHistory,
    collect_fn=collect_unskipped_groups,
)
def compute_cumulative_rewards(groups: Sequence[Group], options: CumulativeOptions, context: Context) -> Result:
    """1 if the answer is the prompt's most common one over all of its visits so far, otherwise 0."""
    return score_visits(groups, options, context)[0]
