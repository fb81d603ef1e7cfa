"""What a reward receives and returns. A `Group` has no label, so a label-free reward cannot read one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict

from verl_urlvr.errors import MissingInputError
from verl_urlvr.rewards.policy import Policy, Sampling

if TYPE_CHECKING:
    from verl_urlvr.rewards.response_parser import ResponseParser

Statistic = Literal["log_prob", "entropy", "self_certainty", "disparity"]
STATISTICS: frozenset[str] = frozenset(get_args(Statistic))

# Text and answers are always available. "generate" and "score" are the policy's two operations.
# "vote_statistics" extends the declared statistics to the extra rollouts.
# "teacher" provides `Context.teacher`, and makes the declared statistics the teacher's.
Need = Literal[Statistic, "generate", "score", "label", "votes", "vote_statistics", "teacher"]
NEEDS: frozenset[str] = frozenset(get_args(Need))

TeacherKind = Literal["frozen", "moving_average"]
# The type of an option that selects the policy or a teacher.
ModelChoice = Literal["policy", TeacherKind]

SOLVER = "solver"
# Outside training, that of the study.
DEFAULT_SAMPLING = Sampling(max_tokens=7168)

type Messages = Sequence[Mapping[str, Any]]


# Rollouts and prompts have no slots, which would slow their unpickling in the trainer.
@dataclass(frozen=True, kw_only=True)
class Rollout:
    """One response.

    Attributes:
        index: Its index within the group. A tie goes to the lowest.
        text: The decoded response, without special tokens.
        answer: The final answer as written, or None.
        key: Equal for equivalent answers; None without an answer.
        fallback: The answer exceeded a resource limit, so its key is only its text.
        truncated: The response reached the length limit.
        repetition: The share of its token 4-grams that repeat an earlier one.
        token_ids: Empty where there is no tokenizer.
        answer_tokens: The range of the answer's tokens, for rewards that need "disparity" and transforms that read it.
        statistics: The declared token statistics. Read them with `statistic`.
    """

    index: int
    text: str
    answer: str | None = None
    key: str | None = None
    fallback: bool = False
    truncated: bool = False
    repetition: float = 0.0
    token_ids: Sequence[int] = ()
    answer_tokens: tuple[int, int] | None = None
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)

    def statistic(self, name: Statistic) -> np.ndarray:
        """Return one value per response token, from the policy before its update, at the sampling temperature.

        For a reward that needs "teacher", the values are the teacher's.

        Raises:
            MissingInputError: The reward did not declare `name`, the group is not trainable, or this is an extra
                rollout and the reward did not declare "vote_statistics".
        """
        if name not in self.statistics:
            raise MissingInputError(
                f"The token statistic {name!r} was not computed. Declare it: needs=[{name!r}]. For extra rollouts, "
                "also declare 'vote_statistics'."
            )
        return self.statistics[name]


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """A prompt that a `collect_fn` can generate a group for.

    Attributes:
        messages: The chat messages.
        question: The problem without its instructions.
        problem_id: Selects the data's label and checker, for metrics. By default a hash of `question`.
        columns: The columns of `extra_info` that the reward declared.
        parent: The group id and rollout index that the prompt was derived from.
        group_id: The id that its group will have, without underscores. By default a new one.
    """

    messages: Messages
    question: str = ""
    problem_id: str = ""
    columns: Mapping[str, Any] = field(default_factory=dict)
    parent: tuple[str, int] | None = None
    group_id: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    """The rollouts of one prompt, by increasing index.

    Attributes:
        id: Unique within a run. It changes every time that a problem is sampled.
        rollouts: Those that get a score.
        extra_rollouts: Further rollouts, which vote but are not trained on.
        question: The problem without its instructions.
        problem_id: Equal for the same question, across steps and runs.
        messages: The prompt's chat messages.
        prompt_ids: The prompt's tokens.
        columns: The columns of `extra_info` that the reward declared. The others often hold the answer.
        role: Set by a `collect_fn`. Metrics and the guard see only groups whose role is "solver".
        parent: That of the `Prompt`.
        trainable: If false, the group is scored but not trained on.
    """

    id: str
    rollouts: Sequence[Rollout]
    extra_rollouts: Sequence[Rollout] = ()
    question: str = ""
    problem_id: str = ""
    messages: Messages = ()
    prompt_ids: Sequence[int] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    role: str = SOLVER
    parent: tuple[str, int] | None = None
    trainable: bool = True

    @classmethod
    def from_prompt(cls, prompt: Prompt, **fields: Any) -> Self:
        """Return a group with the fields of `prompt`, and the others from `fields`."""
        names = ("question", "problem_id", "messages", "columns", "parent")
        return cls(**{name: getattr(prompt, name) for name in names}, **fields)

    @property
    def voters(self) -> list[Rollout]:
        """`rollouts`, then `extra_rollouts`."""
        return [*self.rollouts, *self.extra_rollouts]

    def column(self, name: str) -> Any:
        """Return a declared column.

        Raises:
            MissingInputError: The problem has no value in that column.
        """
        if self.columns.get(name) is None:
            raise MissingInputError(f"The data has no {name!r} for the problem {self.question[:80]!r}. Add the column.")
        return self.columns[name]


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledGroup(Group):
    """What a reward that declares "label" receives. The label is None where the data has none."""

    label: str | None


@dataclass(frozen=True, kw_only=True)
class Context:
    """The run in which a batch is scored.

    Attributes:
        step: The training step, from 1; 0 outside training.
        seed: `urlvr.seed`.
        shortcuts: `urlvr.shortcuts`.
        state: The instance of the reward's `state_cls`. Change it in place.
        sampling: How training rollouts are sampled.
    """

    step: int = 0
    seed: int = 0
    shortcuts: bool = True
    state: Any = None
    optional_policy: Policy | None = None
    timeout: float | None = None
    optional_teacher: Policy | None = None
    sampling: Sampling = DEFAULT_SAMPLING
    optional_parser: "ResponseParser | None" = None

    @property
    def policy(self) -> Policy:
        """The model being trained, for rewards that need "generate" or "score"."""
        if self.optional_policy is None:
            raise MissingInputError('This reward uses the policy. Declare needs=["generate"] or needs=["score"].')
        return self.optional_policy

    @property
    def teacher(self) -> Policy:
        """The frozen or moving-average model, for rewards that need "teacher". To generate it needs "generate" too."""
        if self.optional_teacher is None:
            raise MissingInputError('This reward uses the teacher. Declare needs=["teacher"].')
        return self.optional_teacher

    @property
    def parser(self) -> "ResponseParser":
        """Extracts answers as training does."""
        if self.optional_parser is None:
            raise MissingInputError("This context has no parser. Create it with Method.build_context.")
        return self.optional_parser


@dataclass(frozen=True)
class Result:
    """What a reward returns. Every mapping but `metrics` is by group id.

    Attributes:
        scores: For each group, one score per rollout.
        metrics: Logged under `urlvr/`.
        skipped: The ids of groups to exclude from the loss, its KL term included.
        targets: The answer key that was rewarded, where that is not the group's own majority.
        verdicts: Whether the reward takes each rollout for correct; None where it could not tell.
        group_weights: Factors on the groups' advantages. Scaling `scores` instead would cancel under GRPO.
        advantages: For each rollout, a number or one per token. They replace the estimator's output.
        teacher_prompts: The messages after which the teacher reads a group's responses for a custom loss. By default
            it reads the policy's prompt.
    """

    scores: Sequence[Sequence[float]]
    metrics: Mapping[str, float] = field(default_factory=dict)
    skipped: frozenset[str] = frozenset()
    targets: Mapping[str, str | None] = field(default_factory=dict)
    verdicts: Mapping[str, Sequence[bool | None]] = field(default_factory=dict)
    group_weights: Mapping[str, float] = field(default_factory=dict)
    advantages: Mapping[str, Sequence[float | Sequence[float] | np.ndarray]] = field(default_factory=dict)
    teacher_prompts: Mapping[str, Messages] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RunLimits:
    """The sizes of a training run: rollouts per prompt, and lengths in tokens."""

    rollouts: int
    prompt_length: int
    response_length: int
    context_length: int


@dataclass(frozen=True, kw_only=True)
class DataUsage:
    """The number of training prompts, how many of them have a label, and the run's length in epochs."""

    prompt_count: int
    labelled_count: int
    epochs: float


class SettingGetter(Protocol):
    """Returns the value of a dotted key in verl's config, or `default` where it is unset."""

    def __call__(self, key: str, default: Any = None) -> Any: ...


class Options(BaseModel):
    """A reward's options. Each field is set as `urlvr.<field>`, and its docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def get_needs(self) -> set[Need]:
        """Return the inputs that these values need, beyond those that the reward declares."""
        return set()

    def get_teacher_kind(self) -> TeacherKind | None:
        """Return the kind of teacher that these values select, which implies the need "teacher", or None."""
        return None

    def get_loss_name(self) -> str | None:
        """Return the name of the custom loss that the reward must be trained with, or None."""
        return None

    def get_columns(self) -> set[str]:
        """Return the columns that these values require, beyond those that the reward declares."""
        return set()

    def get_optional_columns(self) -> set[str]:
        """Return the columns that the reward reads where a problem has them."""
        return set()

    def reads_only_the_winner(self) -> bool:
        """Return whether extra rollouts matter only through the majority answer, so that a decided vote may stop."""
        return False

    def is_grounded(self) -> bool | None:
        """Return whether the reward rests on something outside the policy, in which case the guard takes no anchors.

        With None, a reward is grounded if it reads labels or has `family="External"`.
        """
        return None

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        """Yield a message for each verl setting under which the method would be wrong."""
        yield from ()

    def get_config_overrides(self, get_setting: SettingGetter) -> dict[str, Any]:
        """Return verl settings to change after the data has loaded and before the workers start."""
        return {}

    def check_limits(self, limits: RunLimits) -> None:
        """Raise ConfigError if a run of these sizes cannot work. Called before any GPU is taken."""

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        """Raise DataError if the training data cannot be used. Called before any GPU is taken."""

    def check_data_usage(self, usage: DataUsage) -> None:
        """Raise an error if the method needs other labels or more epochs. Called before any GPU is taken."""
