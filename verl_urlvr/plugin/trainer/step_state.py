"""What is known about one update. An asynchronous step has several."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from verl_urlvr.plugin.trainer.batches import format_row_key
from verl_urlvr.rewards import Group, Result
from verl_urlvr.rewards.contract import SOLVER


@dataclass
class StepState:
    """The state of an update, which fills as the update proceeds.

    Attributes:
        global_step: The step, from 1.
        update_index: The update's index within the step.
        groups: The groups to score, including those that are not trained on.
        labels: By group id.
        correctness: By group id, whether each voter is correct, for the groups that can be graded.
        stored_scores: By row key, the score that the reward manager has written to the row.
        part_results: By reward name, the parts of the method that have been scored.
        result: The method's result for `groups`.
        batch: verl's batch, once it exists.
        metrics: verl's metrics for the current phase.
    """

    global_step: int
    update_index: int = 0
    groups: list[Group] = field(default_factory=list)
    labels: dict[str, str | None] = field(default_factory=dict)
    correctness: dict[str, list[bool]] = field(default_factory=dict)
    stored_scores: dict[str, float | None] = field(default_factory=dict)
    part_results: dict[str, Result] = field(default_factory=dict)
    result: Result = field(default_factory=lambda: Result([]))
    batch: Any = None
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def trained_groups(self) -> list[Group]:
        return [group for group in self.groups if group.trainable]

    @property
    def row_keys(self) -> list[str]:
        """The TransferQueue keys of the trained rollouts, group after group."""
        return list_row_keys(self.trained_groups)

    def get_scores(self, groups: Iterable[Group]) -> list[Any]:
        """Return the scores of some of the step's groups."""
        scores = dict(zip((group.id for group in self.groups), self.result.scores, strict=True))
        return [scores[group.id] for group in groups]

    @property
    def monitored_groups(self) -> list[Group]:
        """The groups that metrics and the guard describe. A proposal has no answer, and would look like a collapse."""
        return [group for group in self.groups if group.role == SOLVER]

    def log_metrics(self, values: Mapping[str, Any]) -> None:
        """Log `values` under `urlvr/`."""
        self.metrics.update({f"urlvr/{name}": float(value) for name, value in values.items()})


def list_row_keys(groups: Iterable[Group]) -> list[str]:
    """Return the TransferQueue key of each rollout of `groups`."""
    return [format_row_key(group.id, rollout.index) for group in groups for rollout in group.rollouts]
