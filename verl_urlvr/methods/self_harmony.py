"""Self-Harmony (arXiv 2511.01191): the label is the answer that is frequent both as asked and as restated."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from statistics import fmean

from pydantic import Field

from verl_urlvr.methods.rephrased_views import SUFFIX, TwoViewOptions, generate_both_views, get_other_view_id
from verl_urlvr.rewards import Context, Group, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.voting import matches, merge_omitted_units, tally


class HarmonyOptions(TwoViewOptions):
    restate_prompt: str = Field(
        "First restate the user's problem in different words, so that its answer stays the same.\n"
        "Then solve your restatement, and give the final answer in the format that the user asks for.",
        min_length=1,
    )
    """The system prompt of the second view."""


def build_restating_prompt(prompt: Prompt, instruction: str) -> Prompt:
    """Return `prompt` with `instruction` as its system message, or appended to the one that it has."""
    first, *others = prompt.messages
    if first["role"] != "system":
        return dataclasses.replace(prompt, messages=[{"role": "system", "content": instruction}, first, *others])
    content = first["content"]
    suffix = f"\n\n{instruction}" if isinstance(content, str) else [{"type": "text", "text": f"\n\n{instruction}"}]
    return dataclasses.replace(prompt, messages=[{**first, "content": content + suffix}, *others])


def collect_restated_views(client: RolloutClient, options: HarmonyOptions, context: Context) -> list[Group]:
    """Return a group for each problem of the batch as given, then one for each with the request to restate it."""
    return generate_both_views(client, context, lambda p: [build_restating_prompt(p, options.restate_prompt)])


def find_harmonic_winner(first: Counter[str], second: Counter[str]) -> str | None:
    """Return the shared key with the highest harmonic mean of votes. A tie goes to more votes, then to the earliest."""

    def compute_rank(key: str) -> tuple[Fraction, int]:
        total = first[key] + second[key]
        return Fraction(first[key] * second[key], total), total

    return max((key for key in first if key in second), key=compute_rank, default=None)


@batch_reward("harmonic_vote", options=HarmonyOptions, family="Ensemble", collect_fn=collect_restated_views)
def compute_harmonic_rewards(groups: Sequence[Group], options: HarmonyOptions, context: Context) -> Result:
    """1 for the answer whose counts, as asked and as restated by the policy, have the highest harmonic mean."""
    groups_by_id, targets, scores = {group.id: group for group in groups}, {}, {}
    for group in groups:
        if not group.id.endswith(SUFFIX) and (other := groups_by_id.get(get_other_view_id(group.id))):
            # 5 in one view votes with 5 cm in the other.
            voters, size = merge_omitted_units([*group.voters, *other.voters]), len(group.voters)
            target = find_harmonic_winner(tally(voters[:size]), tally(voters[size:]))
            for view, view_voters in ((group, voters[:size]), (other, voters[size:])):
                targets[view.id], scores[view.id] = target, matches(view_voters[: len(view.rollouts)], target)
    unpaired = frozenset(groups_by_id.keys() - scores.keys())  # Every rollout of their other view failed.
    targets |= dict.fromkeys(unpaired)
    metrics = {
        "shared_answer_rate": fmean(key is not None for key in targets.values()),
        "skipped_rate": len(unpaired) / len(groups),
    }
    return Result([scores.get(g.id, [0.0] * len(g.rollouts)) for g in groups], metrics, unpaired, targets)
