"""Count votes."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from verl_urlvr.answers.vote_keys import compute_unitless_keys, infer_omitted_units
from verl_urlvr.rewards.contract import Rollout

# A sampling round takes as long as its longest response, whatever its size.
_MAX_ROUNDS = 3


def tally(voters: Iterable[Rollout]) -> Counter[str]:
    """Return the votes per answer key, ordered by each key's lowest rollout index. Only answers count."""
    return Counter(voter.key for voter in sorted(voters, key=lambda voter: voter.index) if voter.key is not None)


def winner(votes: Counter[str]) -> str | None:
    """Return the key with the most votes, the first of them in a tie, or None without votes."""
    return max(votes, key=votes.__getitem__, default=None)


def matches(rollouts: Iterable[Rollout], key: str | None) -> list[float]:
    """Return 1 for each rollout whose answer has `key`, otherwise 0. Nothing matches None."""
    return [float(key is not None and rollout.key == key) for rollout in rollouts]


def matches_stored_key(rollout: Rollout, key: str) -> bool:
    """Return whether `rollout` has the answer of `key`, which is from another group and may omit the unit."""
    return rollout.key == key or key in compute_unitless_keys(rollout.answer or "")


def merge_omitted_units(rollouts: Sequence[Rollout]) -> list[Rollout]:
    """Give an answer without a unit the key of the group's only answer that has its number and a unit."""
    answered = [(rollout.answer, rollout.key) for rollout in rollouts if rollout.answer and rollout.key]
    new_keys = infer_omitted_units(answered) if len({key for _, key in answered}) > 1 else {}
    return [dataclasses.replace(r, key=new_keys[r.key]) if r.key in new_keys else r for r in rollouts]


class AdaptiveVote:
    """One prompt's vote, with up to `extra_count` more votes that are sampled in rounds.

    Without `confidence`, the winner is the one that all `extra_count` votes would give.
    """

    def __init__(self, rollouts: Sequence[Rollout], extra_count: int, confidence: float | None = None) -> None:
        self.rollouts, self._confidence = rollouts, confidence
        self.extra_rollouts: list[Rollout] = []
        self.remaining_count, self.round_count = extra_count, 0

    def get_next_round_size(self) -> int:
        """Return the number of votes to sample now, or 0 once the vote is decided."""
        voters = [*self.rollouts, *self.extra_rollouts]
        votes = tally(voters)
        if (majority_key := winner(votes)) is None:
            return self.remaining_count
        max_count, position = votes[majority_key], list(votes).index(majority_key)
        # An earlier answer wins a tie, so it needs one vote less.
        other_counts = [count + (index < position) for index, count in enumerate(votes.values()) if index != position]
        lead = max_count - max(other_counts, default=0)
        if lead >= self.remaining_count or self._is_confident(votes):
            return 0
        if self.round_count + 1 == _MAX_ROUNDS:
            return self.remaining_count
        # Enough to decide the vote if the lead keeps growing at its current rate.
        return math.ceil((self.remaining_count - lead) * len(voters) / (len(voters) + lead))

    def add_votes(self, votes: Sequence[Rollout | None]) -> None:
        """Add a round's votes. None is a failed request, which is not repeated."""
        for vote in filter(None, votes):
            index = (self.extra_rollouts or self.rollouts)[-1].index + 1
            self.extra_rollouts.append(dataclasses.replace(vote, index=index))
        voters = merge_omitted_units([*self.rollouts, *self.extra_rollouts])
        self.rollouts, self.extra_rollouts = voters[: len(self.rollouts)], voters[len(self.rollouts) :]
        self.remaining_count -= len(votes)
        self.round_count += bool(votes)

    def _is_confident(self, votes: Counter[str]) -> bool:
        """Use the posterior probability, from a uniform prior, that the majority is likelier than the runner-up."""
        if self._confidence is None:
            return False
        first, second, *_ = [*sorted(votes.values(), reverse=True), 0]
        trials = first + second + 1
        return sum(math.comb(trials, count) for count in range(first + 1)) / 2**trials >= self._confidence
