"""The arguments of the commands that run verl."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from verl_urlvr.data import DataOptions
from verl_urlvr.utils.hydra_overrides import format_override, parse_overrides

STEPS, EPOCHS = "trainer.total_training_steps", "trainer.total_epochs"


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """Each field is the flag of the same name. `overrides` are Hydra overrides, and have the highest precedence."""

    out: Path
    seed: int = 0
    cpu: bool = False
    data_options: DataOptions = field(default_factory=DataOptions)
    overrides: Sequence[str] = ()

    def add_overrides(self, defaults: Mapping[str, object] = {}, fixed: Mapping[str, object] = {}) -> Self:
        """Return a copy with more overrides.

        Args:
            defaults: Values for the keys that `overrides` does not set.
            fixed: Values that replace those in `overrides`.
        """
        user_values = parse_overrides(self.overrides)
        retained = [text for text in self.overrides if not parse_overrides([text]).keys() & fixed.keys()]
        added = {key: value for key, value in defaults.items() if key not in user_values} | dict(fixed)
        return replace(self, overrides=[*(format_override(key, value) for key, value in added.items()), *retained])

    def to_train_request(self, **values: Any) -> "TrainRequest":
        """Return a training request with the fields of RunRequest from this request, and the others from `values`."""
        return TrainRequest(**{shared.name: getattr(self, shared.name) for shared in fields(RunRequest)} | values)


@dataclass(frozen=True, kw_only=True)
class TrainRequest(RunRequest):
    """The arguments of `urlvr train`."""

    method: str
    model: str
    data: str
    text_column: str | None = None
    val: Sequence[str] = ()
    steps: int | None = None
    epochs: int | None = None
    # None for a command that has no --overwrite flag.
    overwrite: bool | None = None
    # The name of a metric that requires a label on every problem, for the error message. No flag sets this.
    labelled_metric: str | None = None

    def extract_step_override(self) -> Self:
        """Return a copy with any `trainer.total_training_steps` override moved to `steps`."""
        retained = [text for text in self.overrides if STEPS not in parse_overrides([text])]
        return replace(self, steps=parse_overrides(self.overrides).get(STEPS, self.steps), overrides=retained)
