"""Anchors: prompts with the majority answer of the initial model. Healthy sharpening preserves those answers."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from verl_urlvr.rewards.contract import Rollout
from verl_urlvr.rewards.guard_options import MIN_ANCHORS
from verl_urlvr.rewards.voting import matches_stored_key, merge_omitted_units, tally, winner

# Rows read per requested prompt, which bounds the search in data with many duplicates.
_ROWS_PER_PROMPT = 8
_MIN_DEFAULT_COUNT, _MAX_DEFAULT_COUNT = 64, 256

Prompt = list[int]
Conversation = list[dict[str, Any]]
# Returns one rollout per prompt, sampled with the seed at the same index, or None for a failed request.
Sampler = Callable[[Sequence[Prompt], Sequence[int]], list[Rollout | None]]


@dataclass(frozen=True)
class Anchor:
    """Store a prompt and its initial majority `key`. Every check reuses `seeds`, which reduces sampling noise."""

    prompt: Prompt
    key: str
    seeds: list[int]

    def is_match(self, rollout: Rollout) -> bool:
        """Return whether `rollout` has the initial majority answer."""
        return matches_stored_key(rollout, self.key)


def get_default_count(rollouts_per_step: int) -> int:
    """Return the default number of anchor responses per check."""
    return max(_MIN_DEFAULT_COUNT, min(_MAX_DEFAULT_COUNT, 2 * rollouts_per_step))


def sample_distinct_rows(dataset: Any, count: int, seed: int) -> list[dict[str, Any]]:
    """Return up to `count` rows with distinct prompts, sampled from verl's `dataset`."""
    rows = {}
    for index in random.Random(seed).sample(range(len(dataset)), min(len(dataset), _ROWS_PER_PROMPT * count)):
        row = dataset[index]
        rows[repr(list(row["raw_prompt"]))] = row
        if len(rows) == count:
            break
    return list(rows.values())


def sample_distinct_prompts(dataset: Any, count: int, seed: int) -> list[Conversation]:
    """Return the messages of `sample_distinct_rows`."""
    return [list(row["raw_prompt"]) for row in sample_distinct_rows(dataset, count, seed)]


def select_prompts(training_prompts: list[Conversation], val_dataset: Any, count: int, seed: int) -> list[Conversation]:
    """Return up to `count` anchor prompts, adding validation prompts if there are too few `training_prompts`.

    A model can preserve the answers of a small training set and lose all others.
    """
    val_prompts = sample_distinct_prompts(val_dataset, count, seed) if len(training_prompts) < count else []
    return (training_prompts + [messages for messages in val_prompts if messages not in training_prompts])[:count]


def create_anchors(prompts: Sequence[Prompt], sampler: Sampler, *, samples: int, votes: int, seed: int) -> list[Anchor]:
    """Create an anchor for each of `prompts` that has a majority answer.

    Args:
        samples: The approximate number of responses in one check of all anchors.
        votes: The number of responses per prompt that determine its majority.

    Returns:
        The anchors, or an empty list if too few prompts have a majority.
    """
    rng = random.Random(f"anchors {seed}")

    def generate_seeds(count: int) -> list[int]:
        return [rng.getrandbits(31) for _ in range(count)]

    rollouts = sampler([prompt for prompt in prompts for _ in range(votes)], generate_seeds(len(prompts) * votes))
    majorities = []
    for index, prompt in enumerate(prompts):
        counts = tally(merge_omitted_units(list(filter(None, rollouts[index * votes : (index + 1) * votes]))))
        if (key := winner(counts)) is not None and counts[key] > 1:
            majorities.append((prompt, key))
    if len(majorities) < min(MIN_ANCHORS, len(prompts)) / 2:
        return []
    return [Anchor(prompt, key, generate_seeds(max(1, samples // len(majorities)))) for prompt, key in majorities]


def measure_agreement(anchors: Sequence[Anchor], sampler: Sampler) -> float | None:
    """Return the fraction of new responses that match their anchor's answer, or None if half or more failed."""
    requests = [(anchor, seed) for anchor in anchors for seed in anchor.seeds]
    rollouts = sampler([anchor.prompt for anchor, _ in requests], [seed for _, seed in requests])
    matches = [anchor.is_match(rollout) for (anchor, _), rollout in zip(requests, rollouts, strict=True) if rollout]
    return fmean(matches) if 2 * len(matches) > len(requests) else None
