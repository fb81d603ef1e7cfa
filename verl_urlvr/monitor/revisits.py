"""Evidence of drift that costs no rollout: a training prompt's agreement with its own first majority."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from verl_urlvr.rewards.contract import Group
from verl_urlvr.rewards.voting import matches_stored_key, tally, winner

# This bounds the guard's state in each checkpoint.
_MAX_PROMPTS = 4096
_SUSPICIOUS_Z = 2.5


def estimate_vote_agreement(keys: Sequence[str | None]) -> float:
    """Estimate the probability that a new response has the majority answer of the responses with `keys`.

    Each response is compared with the majority of the others, since its own vote would bias the estimate. Tied answers
    count equally.

    Examples:
        >>> estimate_vote_agreement(["7", "7", "5", None])
        0.25
    """
    votes = Counter(key for key in keys if key is not None)
    total = 0.0
    for key, count in votes.items():
        other_counts = [other_count for other_key, other_count in votes.items() if other_key != key]
        if count - 1 >= max(other_counts, default=1):
            total += count / (1 + other_counts.count(count - 1))
    return total / len(keys)


@dataclass
class RevisitTracker:
    """A CUSUM of the falls in agreement between consecutive visits to a prompt. Field names are stored in checkpoints.

    Attributes:
        prompts: By problem id, the first majority's key and the agreement with it at the latest visit.
        total_fall: The sum of the falls, since it was last 0 or less.
        total_square: The sum of their squares.
    """

    prompts: dict[str, tuple[str, float]] = field(default_factory=dict)
    total_fall: float = 0.0
    total_square: float = 0.0

    @property
    def is_falling(self) -> bool:
        return self.total_fall > _SUSPICIOUS_Z * math.sqrt(self.total_square)

    def observe_groups(self, groups: Iterable[Group]) -> float | None:
        """Record a step's groups. Return the mean agreement of those that are revisits, or None if none is."""
        agreements = []
        for group in groups:
            if group.problem_id in self.prompts:
                key, previous = self.prompts[group.problem_id]
                agreements.append(agreement := fmean(matches_stored_key(rollout, key) for rollout in group.rollouts))
                self.prompts[group.problem_id] = key, agreement
                self.total_fall += previous - agreement
                self.total_square += (previous - agreement) ** 2
            elif len(self.prompts) < _MAX_PROMPTS and (majority := winner(tally(group.voters))) is not None:
                self.prompts[group.problem_id] = majority, estimate_vote_agreement([v.key for v in group.voters])
        if self.total_fall <= 0:
            self.reset_sums()
        return fmean(agreements) if agreements else None

    def reset_sums(self) -> None:
        """Start the test again."""
        self.total_fall = self.total_square = 0.0
