"""TTPO (arXiv 2608.27448): distill responses that agree with the vote, and penalize confident errors in the others.

The teacher reads each response after a prompt that reveals the voted answer.
"""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from verl_urlvr.judges.verdicts import PromptSanitizer
from verl_urlvr.methods.direct_advantages import DirectAdvantageOptions
from verl_urlvr.rewards import Context, Generation, Group, Options, Result, Rollout, RolloutClient, batch_reward
from verl_urlvr.rewards.contract import Messages, Need
from verl_urlvr.rewards.extensions import Loss, TokenBatch, register_loss
from verl_urlvr.rewards.voting import matches, merge_omitted_units, tally

if TYPE_CHECKING:
    from torch import Tensor

LOSS_NAME = "selective_distillation"
_COMPLETION_TOKENS = 32
_UPPER_QUANTILE, _MIN_RANGE = 0.98, 1e-8


class DistillationOptions(Options):
    loss_tokens: PositiveInt | None = 1024
    """The number of leading tokens of a response that are trained on; null for all."""
    divergence_cap: PositiveFloat = 0.05
    """The upper limit on each vocabulary entry's term of the KL divergence from the teacher."""
    penalty_weight: NonNegativeFloat = 0.1
    """The weight of the loss of responses with a negative advantage."""


class TtpoOptions(DistillationOptions, DirectAdvantageOptions):
    teacher_prompt: str = Field(
        "{prompt}\n\nFor reference, the final answer is {answer}.\nDo not assume it, and do not mention it. "
        "Derive the answer yourself, step by step.",
        pattern=r"\{prompt\}",
    )
    """The teacher's user message, with the placeholders {prompt}, the policy's, and {answer}, the voted one."""
    answer_prefix: str | None = Field("\n\nThe final answer is \\boxed{", min_length=1)
    """Appended to a response without an answer, which the policy then completes for the vote; null to leave it."""

    def get_loss_name(self) -> str:
        return LOSS_NAME


@register_loss(LOSS_NAME)
class SelectiveDistillationLoss(DistillationOptions, Loss):
    """A positive advantage weights the distillation term, and a negative one the penalty."""

    def get_needs(self) -> set[Need]:
        return {"teacher"}

    def get_max_tokens(self) -> int | None:
        return self.loss_tokens

    def compute_token_losses(self, tokens: TokenBatch) -> "Tensor":
        log_policy = tokens.logits.log_softmax(-1)
        entropy = _normalize_values(-(log_policy.detach().exp() * log_policy.detach()).sum(-1))
        error_scores = -tokens.log_probs.detach() * (1 - entropy)
        is_penalized = error_scores >= error_scores.quantile(0.5)
        losses = -self.penalty_weight * tokens.advantages.clamp(max=0) * is_penalized * tokens.log_probs
        if not (tokens.advantages > 0).any():
            return losses
        log_teacher = tokens.teacher_logits.log_softmax(-1)
        terms = log_teacher.exp() * (log_teacher - log_policy)
        divergence = _normalize_values(terms.detach().sum(-1))
        weights = tokens.advantages.clamp(min=0) * (entropy + divergence - entropy * divergence)
        return losses + weights * terms.clamp(max=self.divergence_cap).sum(-1)


def _normalize_values(values: "Tensor") -> "Tensor":
    """Map `values` to [0, 1], from their minimum to their upper quantile."""
    shifted = values - values.min()
    value_range = shifted.quantile(_UPPER_QUANTILE)
    return (shifted / value_range.clamp(min=_MIN_RANGE)).clamp(max=1) * (value_range >= _MIN_RANGE)


def _get_length_rank(rollout: Rollout) -> tuple[bool, int, int]:
    """Order responses by length, with those without an answer last. Offline there may be no tokens."""
    return rollout.key is None, len(rollout.token_ids) or len(rollout.text), rollout.index


def find_voted_rollout(voters: Sequence[Rollout]) -> Rollout | None:
    """Return the first rollout with the majority answer, or None without answers.

    A tie goes to the shortest answer. If no two answers agree, the shortest response wins.
    """
    votes = tally(voters)
    first_voters = {voter.key: voter for voter in sorted(voters, key=lambda voter: -voter.index)}
    tied = [first_voters[key] for key, count in votes.items() if count == max(votes.values())]
    if max(votes.values(), default=0) < 2:
        return min(tied, key=_get_length_rank, default=None)
    return min(tied, key=lambda voter: len(voter.answer or ""))


def select_trained_rollouts(group: Group, group_size: int) -> Group:
    """Return `group` with `group_size` trained rollouts: the shortest of each side, half each where possible."""
    voted = find_voted_rollout(group.voters)
    ranked = sorted(group.voters, key=_get_length_rank)
    agreeing = [voter.index for voter in ranked if voted and voter.key == voted.key]
    disagreeing = [voter.index for voter in ranked if voter.index not in agreeing]
    selected = agreeing[: max(math.ceil(group_size / 2), group_size - len(disagreeing))]
    selected += disagreeing[: group_size - len(selected)]
    voters = sorted(group.voters, key=lambda voter: voter.index)
    return dataclasses.replace(
        group,
        rollouts=[voter for voter in voters if voter.index in selected],
        extra_rollouts=[voter for voter in voters if voter.index not in selected],
    )


def complete_answers(groups: Sequence[Group], prefix: str, context: Context) -> list[Group]:
    """Give each response without an answer the one that the policy writes after `prefix`. Its tokens do not change."""
    policy = context.policy
    prefix_ids = policy.tokenizer.encode(prefix, add_special_tokens=False)
    prompts = {}
    for group in groups:
        for voter in (voter for voter in group.voters if voter.key is None):
            prompt = [*group.prompt_ids, *voter.token_ids[: None if voter.truncated else -1], *prefix_ids]
            if len(prompt) < policy.context_length:
                prompts[group.id, voter.index] = prompt
    sampling = dataclasses.replace(context.sampling, max_tokens=_COMPLETION_TOKENS)
    completions = dict(zip(prompts, policy.generate(list(prompts.values()), sampling), strict=True))

    def complete_answer(group: Group, voter: Rollout) -> Rollout:
        if (completion := completions.get((group.id, voter.index))) is None:
            return voter
        line, line_break, _ = completion.text.partition("\n")  # A later line could state another answer.
        response = Generation(prefix + line, completion.truncated and not line_break)
        (parsed,) = context.parser.parse_responses([response], question=group.question)
        return dataclasses.replace(voter, answer=parsed.answer, key=parsed.key, fallback=parsed.fallback)

    completed = (merge_omitted_units([complete_answer(group, voter) for voter in group.voters]) for group in groups)
    return [
        dataclasses.replace(group, rollouts=voters[: len(group.rollouts)], extra_rollouts=voters[len(group.rollouts) :])
        for group, voters in zip(groups, completed, strict=True)
    ]


def collect_shortest_groups(client: RolloutClient, options: TtpoOptions, context: Context) -> list[Group]:
    """Return the batch's groups, each with its trained rollouts selected from all of its votes."""
    groups = client.generate_groups(client.fetch_prompts(client.batch_size))
    if options.answer_prefix:
        groups = complete_answers(groups, options.answer_prefix, context)
    return [select_trained_rollouts(group, client.group_size) for group in groups]


def build_teacher_messages(group: Group, answer: str, template: str) -> Messages:
    """Return the group's messages, with the last user message replaced by the filled `template`."""
    messages = list(group.messages) or [{"role": "user", "content": group.question}]
    index = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=-1)
    content = messages[index]["content"]
    # The policy wrote the answer, so it could spell out chat markup.
    values = {"prompt": content if isinstance(content, str) else group.question}
    values["answer"] = PromptSanitizer().sanitize_text(answer)
    messages[index] = {**messages[index], "content": re.sub(r"\{(prompt|answer)\}", lambda m: values[m[1]], template)}
    return messages


@batch_reward(
    "distilled_vote", needs=["votes"], options=TtpoOptions, family="Ensemble", collect_fn=collect_shortest_groups
)
def compute_distillation_rewards(groups: Sequence[Group], options: TtpoOptions, context: Context) -> Result:
    """1 for the majority answer, whose responses are distilled from a teacher that is told it; otherwise 0."""
    scores, targets, advantages, teacher_prompts = [], {}, {}, {}
    for group in groups:
        voted = find_voted_rollout(group.voters)
        targets[group.id] = target = voted.key if voted else None
        scores.append(matches(group.rollouts, target))
        count, total = sum(matches(group.voters, target)), len(group.voters)
        # That of a reward of 0 among all votes, with the population's standard deviation.
        negative_advantage = -math.sqrt(count / (total - count)) if 2 <= count < total else 0.0
        advantages[group.id] = [score or negative_advantage for score in scores[-1]]
        if voted:
            teacher_prompts[group.id] = build_teacher_messages(group, voted.answer or "", options.teacher_prompt)
    return Result(scores, targets=targets, advantages=advantages, teacher_prompts=teacher_prompts)
