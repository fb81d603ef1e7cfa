"""A reward's name and options, resolved into an object that scores groups. Training and offline scoring share it."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from verl_urlvr.errors import ConfigError, RunError, suggest_name
from verl_urlvr.rewards import registry
from verl_urlvr.rewards.client import RolloutClient
from verl_urlvr.rewards.contract import (
    DEFAULT_SAMPLING,
    STATISTICS,
    Context,
    Group,
    LabelledGroup,
    Options,
    Result,
    Rollout,
)
from verl_urlvr.rewards.extensions import ADVANTAGE_TRANSFORMS, LOSSES, SAMPLERS, AdvantageTransform, Loss
from verl_urlvr.rewards.policy import Policy, Sampling
from verl_urlvr.rewards.registry import MIXTURE, ClientFunction, Reward
from verl_urlvr.rewards.response_parser import ResponseParser
from verl_urlvr.rewards.run_options import RunOptions, parse_options
from verl_urlvr.rewards.timeout import reward_timeout
from verl_urlvr.rewards.validation import validate_result

type Labels = Mapping[str, str | None]

# In `Rollout.statistics`, precedes the name of a statistic of the teacher until a reward receives it.
TEACHER_PREFIX = "teacher/"

_POLICY_NEEDS = frozenset({"generate", "score"})
_MODEL_NEEDS = _POLICY_NEEDS | {"teacher"}
_ROLLOUT_FIELDS = ("rollouts", "extra_rollouts")


@dataclass
class Part:
    """One reward with its options and its state. A mixture has several."""

    reward: Reward
    options: Options
    weight: float = 1.0
    state: Any = None

    @property
    def needs(self) -> frozenset[str]:
        return self.reward.needs | _get_option_needs(self.options)

    @property
    def columns(self) -> frozenset[str]:
        return self.reward.columns | self.options.get_columns()

    @property
    def readable_columns(self) -> frozenset[str]:
        return self.columns | self.options.get_optional_columns()

    @property
    def is_grounded(self) -> bool:
        """Whether the reward rests on something outside the policy."""
        if (is_declared_grounded := self.options.is_grounded()) is not None:
            return is_declared_grounded
        return self.reward.family == "External" or "label" in self.needs

    @property
    def is_per_rollout(self) -> bool:
        """Whether a reward worker can score a rollout as soon as it ends."""
        needs_trainer = self.needs & (STATISTICS | _MODEL_NEEDS) or self.reward.state_cls or self.reward.collect_fn
        return self.reward.scope == "rollout" and not needs_trainer

    def score_groups(self, groups: Sequence[Group], labels: Labels, context: Context) -> Result:
        """Call the reward with only the inputs that it declared.

        Raises:
            RunError: The reward's result cannot be trained on.
        """
        policy = context.optional_policy if self.needs & _POLICY_NEEDS else None
        context = dataclasses.replace(self._restrict_context(context), optional_policy=policy)
        visible_groups = [self._restrict_group(group, labels) for group in groups]
        with self._limit_time(self.reward.function, context, sum(len(group.rollouts) for group in groups)):
            result = self.reward.function(visible_groups, self.options, context)
        validate_result(self.reward.name, groups, result)
        return result

    def call_with_client[T](self, function: ClientFunction[T], client: RolloutClient, context: Context) -> T:
        """Call the reward's `collect_fn`, `on_train_begin` or `on_train_end`."""
        with self._limit_time(function, context, client.batch_size * client.group_size):
            return function(client, self.options, self._restrict_context(context))

    def _restrict_context(self, context: Context) -> Context:
        teacher = context.optional_teacher if "teacher" in self.needs else None
        return dataclasses.replace(context, optional_teacher=teacher, state=self.state)

    def _limit_time(self, function: Any, context: Context, rollout_count: int) -> Any:
        # Built-in rewards bound their own work, and some legitimately wait minutes for a judge or a classifier.
        is_built_in = getattr(function, "__module__", "").startswith("verl_urlvr.")
        timeout = None if is_built_in else context.timeout and context.timeout * max(1, rollout_count / 100)
        return reward_timeout.limit_call(f"The reward {self.reward.name}", timeout)

    def _restrict_group(self, group: Group, labels: Labels) -> Group:
        values = {field.name: getattr(group, field.name) for field in dataclasses.fields(Group)}
        values["columns"] = {name: group.columns[name] for name in self.readable_columns if name in group.columns}
        if "teacher" in (needs := self.needs):
            values |= {name: list(map(_select_teacher_statistics, values[name])) for name in _ROLLOUT_FIELDS}
        return LabelledGroup(**values, label=labels.get(group.id)) if "label" in needs else Group(**values)


def _get_option_needs(options: Options) -> set[str]:
    return {*options.get_needs(), *(["teacher"] if options.get_teacher_kind() else [])}


def _select_teacher_statistics(rollout: Rollout) -> Rollout:
    items = rollout.statistics.items()
    statistics = {name.removeprefix(TEACHER_PREFIX): row for name, row in items if name.startswith(TEACHER_PREFIX)}
    return dataclasses.replace(rollout, statistics=statistics)


class Method:
    """A reward by name, with every value under `urlvr.*` validated.

    Attributes:
        parts: The reward, or a mixture's rewards.
        collector: The part that chooses each step's prompts, if one does.
        transform: The advantage transform, if there is one.
        sampler: The sampler, if one is enabled.
        loss: The custom loss, if there is one.

    Raises:
        ConfigError: The name or an option is unknown, or the options conflict.
    """

    def __init__(self, name: str, values: Mapping[str, Any] | None = None) -> None:
        values = dict(values or {})
        self.name = name
        self.options = parse_options(RunOptions, values)
        if self.options.file:
            registry.load_file(self.options.file)
        self.parts = [self._build_part(reward, weight, values) for reward, weight in self._get_weighted_rewards()]
        self.collector = next((part for part in self.parts if part.reward.collect_fn), None)
        self.transform = self._build_transform(values)
        samplers = (parse_options(sampler_class, values) for sampler_class in SAMPLERS)
        self.sampler = next((sampler for sampler in samplers if sampler.is_enabled()), None)
        self.loss = self._build_loss(values)
        for error in (*self._collect_option_errors(values), *self._collect_teacher_errors()):
            raise ConfigError(error)

    @property
    def all_options(self) -> list[Options]:
        """The options of each part, of the transform, of the sampler and of the loss."""
        return [*(part.options for part in self.parts), *filter(None, [self.transform, self.sampler, self.loss])]

    @property
    def needs(self) -> frozenset[str]:
        extension_needs = (_get_option_needs(options) for options in (self.transform, self.loss) if options)
        return frozenset().union(*(part.needs for part in self.parts), *extension_needs)

    @property
    def statistics(self) -> list[str]:
        """The token statistics of either model."""
        return sorted(self.needs & STATISTICS)

    @property
    def policy_statistics(self) -> list[str]:
        part_needs = (part.needs for part in self.parts if "teacher" not in part.needs)
        return sorted(STATISTICS & set(self.transform.get_needs() if self.transform else ()).union(*part_needs))

    @property
    def teacher_statistics(self) -> list[str]:
        return sorted(STATISTICS & set().union(*(part.needs for part in self.parts if "teacher" in part.needs)))

    @property
    def teacher_kind(self) -> str | None:
        """ "frozen", "moving_average", or None if the method has no teacher."""
        return next(iter(self._list_teacher_kinds()), "frozen") if "teacher" in self.needs else None

    @property
    def needs_reference_model(self) -> bool:
        return self.options.kl_drift or self.teacher_kind is not None

    @property
    def can_teacher_generate(self) -> bool:
        return any(part.needs >= {"teacher", "generate"} for part in self.parts)

    @property
    def needs_vote_statistics(self) -> bool:
        """Whether the extra rollouts get token statistics too."""
        return bool(self.statistics) and "vote_statistics" in self.needs

    @property
    def uses_policy(self) -> bool:
        """Whether the method queries the policy or the teacher."""
        return bool(self.needs & _MODEL_NEEDS)

    @property
    def trains_on_labels(self) -> bool:
        """Whether every problem must have a label."""
        return any(part.is_per_rollout and "label" in part.needs for part in self.parts)

    @property
    def columns(self) -> frozenset[str]:
        return frozenset().union(*(part.columns for part in self.parts))

    def select_columns(self, extra_info: Mapping[str, Any]) -> dict[str, Any]:
        """Return the columns that some part may read."""
        return {name: extra_info[name] for part in self.parts for name in part.readable_columns if name in extra_info}

    def build_context(
        self,
        step: int = 0,
        policy: Policy | None = None,
        timeout: float | None = None,
        *,
        teacher: Policy | None = None,
        sampling: Sampling = DEFAULT_SAMPLING,
    ) -> Context:
        """Return the context for scoring at `step`."""
        return Context(
            step=step,
            seed=self.options.seed,
            shortcuts=self.options.shortcuts,
            timeout=timeout,
            sampling=sampling,
            optional_policy=policy,
            optional_teacher=teacher,
            optional_parser=self.build_parser(),
        )

    def build_parser(self, tokenizer: Any = None, *, is_verbatim: bool = False) -> ResponseParser:
        """Return the parser for this method's responses. With `is_verbatim`, `answer_type` defaults to "exact"."""
        needs_answer_tokens = "disparity" in self.needs or (self.transform and self.transform.reads_answer_tokens())
        options, tokenizer = self.options, tokenizer if needs_answer_tokens else None
        has_default_type = "answer_type" not in options.model_fields_set
        return ResponseParser(
            form=options.answer_form,
            pattern=options.answer_pattern,
            answer_type="exact" if is_verbatim and has_default_type else options.answer_type,
            tokenizer=tokenizer,
        )

    def score_groups(
        self,
        groups: Sequence[Group],
        labels: Labels,
        context: Context,
        part_results: Mapping[str, Result] | None = None,
    ) -> Result:
        """Return the method's result.

        Args:
            groups: The groups of one update.
            labels: By group id.
            context: From `build_context`.
            part_results: By reward name, the parts that have been scored already.

        Raises:
            RunError: The result cannot be trained on.
        """
        finished = part_results or {}
        results = [finished.get(part.reward.name) or part.score_groups(groups, labels, context) for part in self.parts]
        result = self._sum_parts(groups, results) if self.name == MIXTURE else results[0]
        # Again for the whole batch: a sum, or scores computed one rollout at a time, can overflow only together.
        validate_result(self.name, groups, result)
        return result

    def lacks_answers(self, groups: Sequence[Group], scores: Sequence[Sequence[float]]) -> bool:
        """Return whether no rollout of `groups` has an answer, and for that reason no group's `scores` differ."""
        has_answers = any(voter.answer is not None for group in groups for voter in group.voters)
        return not has_answers and not self.statistics and all(min(row) == max(row) for row in scores if len(row))

    def _sum_parts(self, groups: Sequence[Group], results: Sequence[Result]) -> Result:
        totals = [np.zeros(len(group.rollouts)) for group in groups]
        metrics = {}
        for part, result in zip(self.parts, results, strict=True):
            for name in ("advantages", "teacher_prompts"):
                if getattr(result, name):
                    raise RunError(f"The reward {part.reward.name} returns {name}, which a mixture cannot add up.")
            for total, scores in zip(totals, result.scores, strict=True):
                total += part.weight * np.asarray(scores)
            metrics[f"part/{part.reward.name}"] = float(np.concatenate(result.scores).mean())
            metrics.update({f"part/{part.reward.name}/{name}": value for name, value in result.metrics.items()})
        skipped = frozenset().union(*(result.skipped for result in results))
        targets = {group_id: key for result in results for group_id, key in result.targets.items()}
        verdicts, weights = {}, {}
        for group in groups:
            # A rollout is accepted if every part with verdicts accepts it, and unjudged if any could not tell.
            if by_part := [result.verdicts[group.id] for result in results if group.id in result.verdicts]:
                verdicts[group.id] = [None if None in each else all(each) for each in zip(*by_part, strict=True)]
            if factors := [result.group_weights[group.id] for result in results if group.id in result.group_weights]:
                weights[group.id] = math.prod(factors)
        return Result([total.tolist() for total in totals], metrics, skipped, targets, verdicts, weights)

    def _get_weighted_rewards(self) -> list[tuple[Reward, float]]:
        rewards, weights = registry.get_rewards(), self.options.weights
        if self.name != MIXTURE:
            if self.name not in rewards:
                hint = suggest_name(self.name, registry.list_names())
                raise ConfigError(f"There is no reward named {self.name!r}. {hint}")
            if weights is not None:
                raise ConfigError(f"urlvr.weights is for mixture, not {self.name}. Remove it, or use mixture.")
            return [(rewards[self.name], 1.0)]
        if not weights or not any(weights.values()):
            raise ConfigError(
                "mixture needs urlvr.weights, with a weight that is not zero. "
                "For example: ++urlvr.weights.majority_vote=1 ++urlvr.weights.format=0.1"
            )
        for name in weights.keys() - rewards.keys():
            raise ConfigError(f"urlvr.weights.{name} names no reward. {suggest_name(name, rewards)}")
        return [(rewards[name], weight) for name, weight in weights.items()]

    def _build_part(self, reward: Reward, weight: float, values: Mapping[str, Any]) -> Part:
        part_values, fields = self.options.parts.get(reward.name, {}), reward.options.model_fields.keys()
        for name in sorted(part_values.keys() - fields):
            hint = suggest_name(name, fields) if fields else "It has no options."
            raise ConfigError(f"urlvr.parts.{reward.name}.{name} is not an option of {reward.name}. {hint}")
        options = parse_options(reward.options, {**values, **part_values})
        return Part(reward, options, weight, reward.state_cls and reward.state_cls())

    def _build_transform(self, values: Mapping[str, Any]) -> AdvantageTransform | None:
        name = self.options.advantage
        if name is not None and name not in ADVANTAGE_TRANSFORMS:
            raise ConfigError(f"urlvr.advantage={name} is unknown. {suggest_name(name, ADVANTAGE_TRANSFORMS)}")
        return parse_options(ADVANTAGE_TRANSFORMS[name], values) if name else None

    def _build_loss(self, values: Mapping[str, Any]) -> Loss | None:
        names = {self.options.loss, *(part.options.get_loss_name() for part in self.parts)} - {None}
        if len(names) > 1:
            raise ConfigError(f"urlvr.loss={self.options.loss}, but {self.name} selects its own loss. Remove it.")
        if (name := next(iter(names), None)) is not None and name not in LOSSES:
            raise ConfigError(f"urlvr.loss={name} is unknown. {suggest_name(name, LOSSES)}")
        return parse_options(LOSSES[name], values) if name else None

    def _list_teacher_kinds(self) -> list[str]:
        kinds = [self.options.teacher.kind, *(options.get_teacher_kind() for options in self.all_options)]
        return sorted({kind for kind in kinds if kind})

    def _collect_teacher_errors(self) -> Iterator[str]:
        if self.teacher_kind is None:
            for name in sorted(self.options.teacher.model_dump(exclude_defaults=True)):
                yield f"urlvr.teacher.{name} is set, but {self.name} has no teacher with these options. Remove it."
        rate_names = self.options.teacher.model_dump(
            include={"update_rate", "final_update_rate"}, exclude_defaults=True
        )
        for name in sorted(rate_names) if self.teacher_kind == "frozen" and not self.options.teacher.kind else ():
            yield f"urlvr.teacher.{name} is set, but the teacher is frozen. Select moving_average, or remove it."
        if len(self._list_teacher_kinds()) > 1:
            yield (
                f"A run has one teacher, but urlvr.teacher.kind={self.options.teacher.kind} and the options of "
                f"{self.name} select both frozen and moving_average. Select the same one everywhere."
            )

    def _collect_option_errors(self, values: Mapping[str, Any]) -> Iterator[str]:
        classes: list[Any] = [RunOptions, *SAMPLERS, *map(type, self.all_options)]
        fields = {field for options_class in classes for field in options_class.model_fields}
        classes_by_owner = {reward.name: reward.options for reward in registry.get_rewards().values()}
        classes_by_owner |= {f"urlvr.advantage={name}": cls for name, cls in ADVANTAGE_TRANSFORMS.items()}
        classes_by_owner |= {f"urlvr.loss={name}": cls for name, cls in LOSSES.items()}
        for name in sorted(values.keys() - fields):
            if owners := [owner for owner, cls in classes_by_owner.items() if name in cls.model_fields]:
                yield f"urlvr.{name} is an option of {', '.join(owners)}, not of {self.name}. Remove it."
            yield f"urlvr.{name} is not an option. {suggest_name(name, fields)}"
        for name in sorted(self.options.parts.keys() - (self.options.weights or {}).keys()):
            yield f"urlvr.parts.{name} is not in the urlvr.weights of a mixture. Add it there, or remove it."
        for part in self.parts:
            name = part.reward.name
            if "generate" in part.needs and part.needs & STATISTICS:
                yield (
                    f"{name} needs both generation and token statistics, but the rollout engine sleeps by the time "
                    'that statistics exist. Use the policy\'s log_probs, with needs=["generate", "score"].'
                )
            if part.reward.collect_fn and part is not self.collector:
                yield f"urlvr.weights.{name}: only one part of a mixture can choose the prompts. Remove it."
        if self.options.votes and not any(p.reward.scope == "answers" or "votes" in p.needs for p in self.parts):
            yield f"urlvr.votes={self.options.votes}, but {self.name} holds no vote. Remove urlvr.votes."
