"""`selection.json`: which of a run's models is in `model/`, and on what evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from verl_urlvr.monitor.comparison import ModelComparison
from verl_urlvr.utils.json_io import read_json

SELECTION_FILE = "selection.json"

type Criterion = Literal["labels", "anchor_agreement", "none"]

_SCORE_NAMES = {"labels": "validation accuracy, which uses labels", "anchor_agreement": "anchor agreement"}


@dataclass(frozen=True)
class ModelScore:
    """Store the mean score of the model of `step` over `samples` responses."""

    step: int
    score: float
    samples: int


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Record the final choice. With the criterion "none", nothing was compared and `scores` is empty."""

    step: int
    criterion: Criterion
    scores: list[ModelScore] = field(default_factory=list)

    def describe_choice(self) -> str:
        """Return the evidence and the choice, in one or two sentences."""
        if not self.scores:
            return f"The model of step {self.step} was not compared with the initial model."
        table = ", ".join(f"step {entry.step} {entry.score:.1%}" for entry in self.scores)
        evidence = f"Models were compared by {_SCORE_NAMES[self.criterion]}: {table}."
        if self.step == self.scores[0].step:
            return f"{evidence} No model clearly beats the initial one, so step {self.step} is selected."
        return f"{evidence} Step {self.step} is selected."


def select_model(comparison: ModelComparison, steps: Sequence[int], criterion: Criterion) -> Selection:
    """Compare the models of `steps`, which are in increasing order, and record the result."""
    selected_step = comparison.select_model(steps)
    scores = [ModelScore(step, comparison.get_mean_score(step), comparison.count_samples(step)) for step in steps]
    return Selection(step=selected_step, criterion=criterion, scores=scores)


def read_selection(directory: Path) -> Selection | None:
    """Return the record in `directory`, or None if there is none. Raise DataError if it is damaged."""
    return read_json(directory / SELECTION_FILE, Selection)
