"""Co-Reward (arXiv 2508.00410): two views of a problem, as given and rephrased, are scored by each other's majority.

Each view is a group. A suffix pairs their ids, in verl's rollout dumps too. Self-Harmony pairs its views the same way.
"""

import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import Field

from verl_urlvr.errors import DataError
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.voting import matches, tally, winner
from verl_urlvr.utils.logs import logger

REWARD = "rephrased_vote"
COLUMN = "rephrased"
SUFFIX = "-rephrased"


class TwoViewOptions(Options):
    """The base options of a reward that samples two groups per problem."""

    def get_config_overrides(self, get_setting: SettingGetter) -> dict[str, Any]:
        # Mini-batches still count problems, so that a step has the configured number of updates.
        keys = ("actor_rollout_ref.actor.ppo_mini_batch_size", "critic.ppo_mini_batch_size")
        return {key: 2 * size for key in keys if (size := get_setting(key))}


class ViewOptions(TwoViewOptions):
    rephrased_column: str = Field(COLUMN, pattern=r"^[a-z0-9_]+$")
    """The column with each question's rephrasing, or a list of them to sample from."""
    own_vote: bool = True
    """Add 1 for matching the view's own majority too, as the study does. The paper uses the other view's alone."""

    def get_columns(self) -> set[str]:
        return {self.rephrased_column}

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        if count := sum(not build_rephrased_prompts(prompt, self.rephrased_column) for prompt in prompts):
            logger.info(f"{count} of {len(prompts)} problems have no rephrasing. Both their views are the original.")


def get_other_view_id(group_id: str) -> str:
    """Return the id of the group with the same problem's other view."""
    return group_id.removesuffix(SUFFIX) if group_id.endswith(SUFFIX) else group_id + SUFFIX


def get_rephrasing_column(method: Method) -> str | None:
    """Return the column of rephrasings, if `method` needs both views."""
    parts = (part for part in method.parts if isinstance(part.options, TwoViewOptions))
    return next((min(part.columns, default=COLUMN) for part in parts), None)


def get_rephrasings(columns: Mapping[str, Any], name: str) -> list[str]:
    """Return the rephrasings in a problem's column, which may be empty, one text or a list.

    Raises:
        DataError: The column holds another type.
    """
    value = columns.get(name)
    texts = value if isinstance(value, list | tuple) else [value]
    if not all(text is None or isinstance(text, str) for text in texts):
        raise DataError(f"The column {name!r} holds {value!r:.80}. Give a rephrased question, or a list of them.")
    return [text.strip() for text in texts if text and text.strip()]


def build_rephrased_prompts(prompt: Prompt, column: str) -> list[Prompt]:
    """Return the prompt, with its instructions, once for each rephrasing of its question.

    Raises:
        DataError: No user turn contains the question.
    """
    return [
        dataclasses.replace(prompt, question=text, messages=_replace_question(prompt, text))
        for text in get_rephrasings(prompt.columns, column)
    ]


def _replace_question(prompt: Prompt, rephrasing: str) -> list[dict[str, Any]]:
    question, messages = prompt.question, [dict(message) for message in prompt.messages]
    for message in reversed(messages):
        if message["role"] == "user" and isinstance(text := message["content"], str) and question and question in text:
            message["content"] = text.replace(question, rephrasing)
            return messages
    raise DataError(
        f"The question {question[:80]!r} is in no user turn of its prompt, so its rephrasing cannot be inserted. "
        "Make extra_info.question the text that the prompt holds, or remove it to replace the whole turn."
    )


def generate_both_views(
    client: RolloutClient, context: Context, build_views: Callable[[Prompt], list[Prompt]]
) -> list[Group]:
    """Return a group for each problem of the batch as given, then one for each as one of its valid `build_views`."""
    originals, rephrased, unrephrased_count = client.fetch_prompts(client.batch_size), [], 0
    for prompt in originals:
        candidates = list(filter(client.is_valid_prompt, build_views(prompt)))
        unrephrased_count += not candidates
        candidates = candidates or [prompt]
        view = random.Random(repr((context.seed, context.step, candidates[0].question))).choice(candidates)
        rephrased.append(dataclasses.replace(view, group_id=get_other_view_id(prompt.group_id)))
    client.log_metrics({"unrephrased_rate": unrephrased_count / len(originals)})
    return client.generate_groups(originals + rephrased)


def collect_both_views(client: RolloutClient, options: ViewOptions, context: Context) -> list[Group]:
    """Return a group for each problem of the batch as given, then one for each as rephrased."""
    return generate_both_views(client, context, lambda p: build_rephrased_prompts(p, options.rephrased_column))


@batch_reward(REWARD, options=ViewOptions, family="Ensemble", collect_fn=collect_both_views)
def compute_cross_view_rewards(groups: Sequence[Group], options: ViewOptions, context: Context) -> Result:
    """1 for the majority answer to the question as given, and 1 for that to its rephrasing."""
    majorities = {group.id: winner(tally(group.voters)) for group in groups}
    targets = {group.id: majorities.get(get_other_view_id(group.id)) for group in groups}
    # Every rollout of their other view failed, so these have nothing to be compared with.
    unpaired = frozenset(group_id for group_id in majorities if get_other_view_id(group_id) not in majorities)
    scores = []
    for group in groups:
        own_majority = majorities[group.id] if options.own_vote and group.id not in unpaired else None
        cross_scores = matches(group.rollouts, targets[group.id])
        scores.append(np.add(cross_scores, matches(group.rollouts, own_majority)).tolist())
    agreement = fmean(key is not None and key == targets[group_id] for group_id, key in majorities.items())
    return Result(scores, {"view_agreement": agreement, "skipped_rate": len(unpaired) / len(groups)}, unpaired, targets)
