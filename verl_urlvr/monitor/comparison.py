"""Sequential, paired comparisons of a run's models. Sample i of every model has the same prompt and seed."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from verl_urlvr.errors import RunError

# The samples per model after each round, in units of the first round.
_FIRST_ROUND, _SECOND_ROUND, MAX_SAMPLE_FACTOR = 1, 4, 8
# In standard errors: a difference that eliminates a model, and one that beats the initial model.
_DECISIVE_Z, _IMPROVEMENT_Z = 2.5, 2.0
# A healthy run's accuracy fluctuates by less than `_MIN_DROP`. Below `_MIN_FIRST_DROP`, one round ends the test.
_MIN_DROP, _MIN_FIRST_DROP = 0.05, 0.02

# Takes a model's step and sample indexes. Returns each sample's score, 0 or 1, or NaN for a failed request.
type Scorer = Callable[[int, range], Sequence[float]]


@dataclass(frozen=True)
class Difference:
    """Store the mean of paired score differences."""

    mean: float
    standard_error: float

    @property
    def z_score(self) -> float:
        return self.mean / self.standard_error


class ModelComparison:
    """Samples each model only as far as a decision needs, and remembers the scores.

    Args:
        round_size: The samples per model in the first round.
        max_samples: The number of distinct samples, which is limited under greedy decoding.
    """

    def __init__(self, score_samples: Scorer, round_size: int, max_samples: int | None = None) -> None:
        self._score_samples, self._round_size, self._max_samples = score_samples, round_size, max_samples
        self._scores: defaultdict[int, list[float]] = defaultdict(list)

    def get_mean_score(self, step: int) -> float:
        """Return the mean of the scores that have been sampled for the model of `step`."""
        return float(np.nanmean(self._scores[step]))

    def count_samples(self, step: int) -> int:
        """Return the number of samples that have been drawn from the model of `step`."""
        return len(self._scores[step])

    def confirm_drop(self, best_step: int, current_step: int) -> Difference | None:
        """Return how far the current model is below the best one, or None if that is small or within noise."""
        if self._compute_difference(best_step, current_step, _FIRST_ROUND).mean < _MIN_FIRST_DROP:
            return None
        drop = self._compute_difference(best_step, current_step, _SECOND_ROUND)
        return drop if drop.mean >= _MIN_DROP and drop.z_score >= _DECISIVE_Z else None

    def select_model(self, steps: Sequence[int]) -> int:
        """Return the step with the highest score, or the earliest of `steps` unless that model is clearly beaten."""
        initial_step, remaining = min(steps), sorted(steps, reverse=True)
        for size in (_FIRST_ROUND, _SECOND_ROUND):
            leader = max(remaining, key=lambda step: np.nanmean(self._sample_scores(step, size)))
            remaining = [s for s in remaining if self._compute_difference(leader, s, size).z_score < _DECISIVE_Z]
            if remaining == [leader]:
                return leader
        if initial_step not in remaining:
            return leader
        for size in (_SECOND_ROUND, MAX_SAMPLE_FACTOR):
            gain = self._compute_difference(leader, initial_step, size)
            if gain.z_score >= _IMPROVEMENT_Z:
                return leader
            if gain.mean <= 0:
                break
        return initial_step

    def _sample_scores(self, step: int, size: int) -> np.ndarray:
        scores, count = self._scores[step], size * self._round_size
        if indexes := range(len(scores), min(count, self._max_samples or count)):
            new_scores = self._score_samples(step, indexes)
            if 2 * np.isnan(new_scores).sum() >= len(indexes):
                raise RunError(f"Half or more of the requests to the model of step {step} failed.")
            scores += new_scores
        return np.array(scores[:count])

    def _compute_difference(self, step: int, other_step: int, size: int) -> Difference:
        differences = self._sample_scores(step, size) - self._sample_scores(other_step, size)
        count = len(differences := differences[~np.isnan(differences)])
        # The variance of one more discordant pair is added, so that a few equal differences prove nothing.
        return Difference(float(differences.mean()), math.sqrt((differences.var() + 1 / count) / count))
