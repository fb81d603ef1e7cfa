"""The options under `urlvr.*` that apply to every reward, and the parsing of options."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator, model_validator

from verl_urlvr import answers
from verl_urlvr.errors import ConfigError
from verl_urlvr.rewards.answer_options import GradingOptions
from verl_urlvr.rewards.contract import Options
from verl_urlvr.rewards.guard_options import GuardOptions
from verl_urlvr.rewards.task_options import TaskOptions
from verl_urlvr.rewards.teacher_options import TeacherOptions


class RunOptions(TaskOptions, GradingOptions):
    preset: str | None = None
    """The preset in use. The preset sets this itself."""
    file: str | None = None
    """A Python file that registers your own reward."""
    votes: PositiveInt | None = None
    """Rollouts that vote, if more than the `rollout.n` that are trained on."""
    shortcuts: bool = True
    """Skip work that cannot change the update. With false, a run does all that the published code does."""
    stop_votes: bool | None = None
    """Sample extra votes only until the majority cannot change. By default true on the CPU and false on GPUs."""
    stop_votes_at: float | None = Field(None, gt=0.5, lt=1)
    """Also stop a vote once its majority is the likeliest answer with this probability. That can change a reward."""
    weights: dict[str, float] | None = None
    """For `mixture`: the weight of each reward in the sum."""
    parts: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """For `mixture`: options for one of its rewards only, as `urlvr.parts.NAME.OPTION`."""
    advantage: str | None = None
    """A transform applied after verl's advantage estimator: clip, entropy_scale, shift or mask_answer."""
    loss: str | None = None
    """A custom loss that replaces verl's policy-gradient term. By default the one that the reward selects, if any."""
    answer_form: answers.Form = "auto"
    """How the prompt asks for the final answer."""
    answer_pattern: str | None = None
    """A regular expression whose first group, in its last match, is the answer."""
    evaluate_to: str | None = None
    """A file that receives validation's graded rollouts in place of verl's metrics. `urlvr eval` sets this itself."""
    record_steps_to: str | None = None
    """A directory that receives each step's model, rewards and statistics. `urlvr doctor` sets this itself."""
    schedule: Literal["epoch", "test_time"] = "epoch"
    """The default length of `urlvr train`: one epoch, or as many as test-time training needs on a small data set."""
    seed: int = 0
    """The seed of a reward's random choices."""
    out: str | None = None
    """A directory for `metrics.jsonl` and the final `model/`."""
    overwrite: bool = False
    """Let a run that starts from step 0 replace the `model/` and `metrics.jsonl` that are already in `urlvr.out`."""
    reward_timeout: PositiveFloat | None = 90
    """Seconds that your own reward or checker may run without returning before the run ends; null for no limit.
    A call on more than 100 rollouts gets this per 100. Waiting for the policy does not count."""
    grace_period: float = Field(120, ge=0)
    """Seconds after SIGTERM in which the current step may finish and save a checkpoint; 0 exits at once."""
    guard: GuardOptions = Field(default_factory=GuardOptions)
    teacher: TeacherOptions = Field(default_factory=TeacherOptions)
    kl_drift: bool = False
    """Log the drift from the initial model. It costs a reference model and its forward pass."""
    stop_at_collapse: bool = False
    """End the run at its Model Collapse Step, as `urlvr probe` does. This reads labels."""
    prompts_fit: bool = False
    """No prompt exceeds `data.max_prompt_length`, so verl need not count tokens to filter prompts."""

    @field_validator("answer_pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        answers.find("", pattern=pattern)
        return pattern

    @model_validator(mode="after")
    def _validate_vote_stopping(self) -> Self:
        if self.is_vote_stopping_requested and not (self.votes and self.shortcuts and self.stop_votes is not False):
            raise ValueError(
                "urlvr.stop_votes and urlvr.stop_votes_at need urlvr.votes, and neither urlvr.shortcuts nor "
                "urlvr.stop_votes set to false. Set that, or remove them"
            )
        return self

    @property
    def is_vote_stopping_requested(self) -> bool:
        return bool(self.stop_votes or self.stop_votes_at)


def parse_options[T: Options](options_class: type[T], values: Mapping[str, Any]) -> T:
    """Build `options_class` from those of `values` that it has a field for.

    Raises:
        ConfigError: A value is invalid or missing.
    """
    try:
        return options_class(**{name: value for name, value in values.items() if name in options_class.model_fields})
    except ValidationError as error:
        raise ConfigError(" ".join(_format_validation_error(detail) for detail in error.errors())) from None


def _format_validation_error(detail: Mapping[str, Any]) -> str:
    setting = ".".join(["urlvr", *map(str, detail["loc"])])
    cause = detail["msg"].removeprefix("Value error, ").rstrip(".")
    if detail["type"] == "missing":
        return f"{setting} is required. Set it with ++{setting}=VALUE."
    if detail["type"] == "extra_forbidden":
        return f"{setting} is not an option. `urlvr methods --options` lists them."
    return f"{setting}={detail['input']!r}: {cause}." if detail["loc"] else f"{cause}."
