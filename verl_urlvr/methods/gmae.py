"""GMAE (arXiv 2609.36750): the expected GRPO advantage over the groups that a rollout could have been sampled in."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from verl_urlvr.methods.direct_advantages import DirectAdvantageOptions
from verl_urlvr.rewards import Context, Group, Result, batch_reward
from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.voting import matches, tally, winner

# Contexts are counted in float64, and the time grows about cubically with the number of votes.
MAX_VOTES = 512
_MIN_RMS = 1e-6


class GmaeOptions(DirectAdvantageOptions):
    rescale_advantages: bool = True
    """Scale a step's advantages up to the root mean square that the ordinary vote's would have."""

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        yield from super().collect_config_errors(get_setting)
        if (votes := get_setting("urlvr.votes", 0)) > MAX_VOTES:
            yield f"urlvr.votes={votes} exceeds the {MAX_VOTES} that expected_vote supports. Decrease it."


@functools.lru_cache(maxsize=4096)
def compute_win_probability(own_count: int, other_counts: tuple[int, ...], pool_size: int, group_size: int) -> float:
    """Return the probability that a rollout's answer wins in a random group of the pool that contains the rollout.

    A tie with t other answers counts as 1 / (t + 1).

    Args:
        own_count: The pool's votes for the rollout's answer, its own included.
        other_counts: The votes for each other answer. The remaining rollouts have no answer.
        pool_size: The number of rollouts in the pool.
        group_size: The number of rollouts in a group.
    """
    if group_size == pool_size:
        return (own_count >= max(other_counts, default=0)) / (1 + other_counts.count(own_count))
    total = 0.0
    for copy_count in range(min(own_count, group_size)):
        contexts = _count_winning_contexts(
            copy_count + 1, other_counts, pool_size - own_count, group_size - 1 - copy_count
        )
        total += math.comb(own_count - 1, copy_count) * contexts
    return min(1.0, total / math.comb(pool_size - 1, group_size - 1))


def _count_winning_contexts(votes: int, other_counts: Sequence[int], other_total: int, draw_count: int) -> float:
    """Count the draws of `draw_count` from `other_total` rollouts in which no answer exceeds `votes`, ties split."""
    rivals = [count for count in other_counts if count >= votes]
    # Entry [t, d] counts the draws of d rollouts in which t answers have exactly `votes`.
    draws = np.zeros((min(len(rivals), draw_count // votes) + 1, draw_count + 1))
    draws[0] = [float(math.comb(other_total - sum(rivals), size)) for size in range(draw_count + 1)]
    for count in rivals:
        previous = draws.copy()
        for size in range(1, min(votes, draw_count) + 1):
            tie = int(size == votes)
            draws[tie:, size:] += float(math.comb(count, size)) * previous[: len(draws) - tie, :-size]
    return float(draws[:, -1] @ (1 / np.arange(1, len(draws) + 1)))


def compute_expected_advantages(probabilities: Sequence[float]) -> np.ndarray:
    """Return E[(r - mean) / std] for independent 0 or 1 rewards, with the population std, and 0 where that is 0."""
    size = len(probabilities)
    if min(probabilities) == max(probabilities):  # Exactly 0, so that row skipping applies.
        return np.zeros(size)
    successes = np.arange(size)
    gains, losses = np.sqrt((size - successes - 1) / (successes + 1)), np.sqrt(successes / (size - successes))
    advantages = {}
    for probability in set(probabilities):
        others = list(probabilities)
        others.remove(probability)
        # The distribution of the number of successes among the other rollouts.
        distribution = functools.reduce(np.convolve, (np.array([1 - other, other]) for other in others))
        advantages[probability] = distribution @ (probability * gains - (1 - probability) * losses)
    return np.array([advantages[probability] for probability in probabilities])


def _compute_win_probabilities(group: Group) -> list[float]:
    votes, probabilities = tally(group.voters), {0: 0.0}
    for count in set(votes.values()):
        other_counts = sorted(votes.values())
        other_counts.remove(count)
        sizes = len(group.voters), len(group.rollouts)
        probabilities[count] = compute_win_probability(count, tuple(other_counts), *sizes)
    return [probabilities[0 if rollout.key is None else votes[rollout.key]] for rollout in group.rollouts]


@batch_reward("expected_vote", needs=["votes"], options=GmaeOptions, family="Ensemble")
def compute_expected_rewards(groups: Sequence[Group], options: GmaeOptions, context: Context) -> Result:
    """The probability that the answer wins the vote of a random group from the prompt's rollouts."""
    scores = list(map(_compute_win_probabilities, groups))
    advantages = list(map(compute_expected_advantages, scores))
    # Standardized rewards have a mean square of 1 in a group with variance, and of 0 in any other.
    plain_scores = (matches(group.rollouts, winner(tally(group.rollouts))) for group in groups)
    plain_rms = math.sqrt(sum(len(row) for row in plain_scores if min(row) < max(row)) / sum(map(len, scores)))
    rms = math.sqrt(np.mean(np.concatenate(advantages) ** 2))
    scale = max(1.0, plain_rms / rms) if options.rescale_advantages and rms >= _MIN_RMS else 1.0
    scaled = {group.id: (scale * row).tolist() for group, row in zip(groups, advantages, strict=True)}
    return Result(scores, {"advantage_scale": scale}, advantages=scaled)
