"""The theory applied to a model's rollouts: predicted outcomes of sharpening, and observed outcomes of training."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from verl_urlvr.analysis.evaluated import GradedProblem
from verl_urlvr.analysis.theory import majority_mass
from verl_urlvr.errors import DataError

Outcome = Literal["amplified success", "amplified failure", "wrong to right", "right to wrong"]


def classify_outcome(before: bool, after: bool) -> Outcome:
    """Return the outcome of a problem, given whether it is correct `before` and `after` training."""
    if before == after:
        return "amplified success" if after else "amplified failure"
    return "wrong to right" if after else "right to wrong"


def count_outcomes(outcomes: Iterable[Outcome]) -> dict[Outcome, int]:
    """Return the number of occurrences of every possible outcome, including zeros."""
    counts = Counter(outcomes)
    return {name: counts[name] for name in get_args(Outcome)}


@dataclass(frozen=True)
class Prediction:
    """Model one problem under ideal majority-vote updates.

    Attributes:
        accuracy: The initial fraction of correct responses.
        mass: The initial fraction of responses with the majority answer.
        limit: Whether that answer is correct, and so whether every response is correct in the limit.
    """

    accuracy: float
    mass: float
    limit: bool

    @property
    def outcome(self) -> Outcome:
        """The predicted outcome. The problem is initially correct if more than half of its responses are."""
        return classify_outcome(self.accuracy > 0.5, self.limit)

    def compute_accuracies(self, beta: float, steps: int) -> np.ndarray:
        """Return the accuracy at the start and after each update. Minority answers keep their relative proportions."""
        mass = np.array(majority_mass(self.mass, beta, steps))
        if self.mass == 1:
            return np.full_like(mass, self.accuracy)
        minority_accuracy = max(0.0, self.accuracy - self.mass * self.limit) / (1 - self.mass)
        return mass * self.limit + (1 - mass) * minority_accuracy


def predict(problem: GradedProblem) -> Prediction:
    """Return the prediction for `problem` from its sampled responses."""
    return Prediction(sum(problem.correct) / len(problem.correct), problem.majority_share, problem.majority_correct)


def predicted_accuracy(problems: Sequence[GradedProblem], beta: float, steps: int) -> list[float]:
    """Return the mean accuracy at the start and after each of `steps` ideal updates.

    It converges to the accuracy of the majority answers.
    """
    return np.mean([predict(problem).compute_accuracies(beta, steps) for problem in problems], axis=0).tolist()


def observed_outcomes(before: Sequence[GradedProblem], after: Sequence[GradedProblem]) -> dict[str, Outcome]:
    """Map the id of each problem in both evaluations to its outcome.

    A problem is correct if more than half of its responses are.

    Raises:
        DataError: The evaluations have no problem in common.
    """
    initial, final = ({problem.id: predict(problem).accuracy > 0.5 for problem in side} for side in (before, after))
    if not initial.keys() & final.keys():
        raise DataError("The two evaluations share no problem. Evaluate both models on the same --data.")
    return {key: classify_outcome(initial[key], final[key]) for key in initial if key in final}


def find_wrong_majorities(problems: Iterable[GradedProblem], share: float = 0.4) -> list[GradedProblem]:
    """Return the problems whose majority answer is incorrect and has more than `share` of the responses."""
    return [problem for problem in problems if problem.majority_share > share and not problem.majority_correct]
