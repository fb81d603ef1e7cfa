"""The options of training on generated problems. They apply to every reward."""

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from verl_urlvr.rewards.contract import Options


class TaskOptions(Options):
    task_names: tuple[str, ...] = ()
    """The generators whose problems replace those of the training data. `urlvr train --task` sets this."""
    task_template: str = "auto"
    """The prompt of a generated problem. `urlvr train` sets this from --template."""
    task_difficulties: tuple[PositiveInt, PositiveInt] | None = None
    """The lowest and the highest difficulty. By default all that each task has."""
    task_adaptive: bool | None = None
    """Raise the difficulty with the checker's accuracy, and otherwise sample it uniformly. By default true only for
    `verifier`, so that the checker does not choose the problems of a reward that does not use it."""
    task_threshold: float = Field(0.9, gt=0, le=1)
    """The accuracy at a task's top difficulty that raises it by one."""
    task_window: PositiveInt = 4
    """The number of difficulties that are sampled, from the top one down."""
    task_min_groups: PositiveInt = 8
    """The accuracy is compared with the threshold once it covers this many groups."""
    task_val_size: NonNegativeInt = 100
    """The validation problems per task that `urlvr train --task` generates when there is no --val."""

    @field_validator("task_difficulties")
    @classmethod
    def _validate_difficulties(cls, bounds: tuple[int, int] | None) -> tuple[int, int] | None:
        if bounds and bounds[0] > bounds[1]:
            raise ValueError("this range is empty. Write the lower bound first")
        return bounds
