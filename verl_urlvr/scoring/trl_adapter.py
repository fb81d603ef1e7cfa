"""Text rewards for TRL's `GRPOTrainer`. Imports neither TRL nor torch until a batch is scored."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verl_urlvr import presets
from verl_urlvr.checkers.registry import has_verbatim_answer
from verl_urlvr.data.labels import convert_label
from verl_urlvr.data.problem import problem_id
from verl_urlvr.errors import ConfigError, MissingInputError, RunError
from verl_urlvr.monitor.metrics import compute_step_metrics
from verl_urlvr.rewards import Generation, Group, Prompt, registry
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.run_options import RunOptions

# The fields of RunOptions that scoring reads. The others configure the verl trainer.
_SCORING_OPTIONS = {
    "file",
    "votes",
    "shortcuts",
    "weights",
    "parts",
    "advantage",
    "loss",
    "answer_form",
    "answer_pattern",
    "answer_type",
    "grader",
    "seed",
}
_TRAINER_OPTIONS = RunOptions.model_fields.keys() - _SCORING_OPTIONS

type _Scores = tuple[list[float | None], dict[str, float]]


@dataclass(frozen=True)
class _Row:
    """One completion, with the values of its data set row that scoring may use."""

    prompt: str | Sequence[Mapping[str, Any]]
    token_ids: list[int]
    question: str | None
    label: str | None
    columns: dict[str, Any]
    is_verbatim: bool


class TrlReward:
    """A reward function for `GRPOTrainer`. Create it with `make_trl_reward`, and call `set_trainer` before training."""

    def __init__(self, name: str, method: Method, label_column: str | None) -> None:
        self.__name__ = name  # TRL names the reward's metrics after this.
        self._method, self._label_column = method, label_column
        self._trainer: Any = None
        self._group_counter = itertools.count()

    def set_trainer(self, trainer: Any) -> None:
        """Take the tokenizer, the group size and the processes from `trainer`. TRL passes none of them to a reward.

        Raises:
            ConfigError: `trainer` uses tools, whose output would be scored as the policy's.
        """
        if trainer.tools:
            raise ConfigError("make_trl_reward scores single-turn completions. Remove the trainer's tools.")
        self._trainer = trainer

    def __call__(
        self,
        *,
        prompts: Sequence[Any],
        completion_ids: Sequence[Sequence[int]],
        log_metric: Callable[[str, float], None],
        **columns: Any,
    ) -> list[float | None]:
        """Return the reward of each of this process's completions, or None where the method skips its group.

        Every process must call this, since a group can span processes.

        Raises:
            ConfigError: `set_trainer` was not called.
            MissingInputError: The data set lacks `label_column`, or a column that the reward reads.
            RunError: The reward's result cannot be trained on.
        """
        if self._trainer is None:
            raise ConfigError(f"The reward {self.__name__} has no trainer. Call its set_trainer(trainer) first.")
        from accelerate.utils import broadcast_object_list, gather_object

        accelerator = self._trainer.accelerator
        rows = gather_object(list(self._read_rows(prompts, completion_ids, columns)))
        # One process scores, so that a judge is asked once and all processes agree.
        message: list[_Scores | str] = ["interrupted"]
        try:
            if accelerator.is_main_process:
                message[0] = self._score_rows(rows)
        except Exception as error:
            message[0] = str(error)
            raise
        finally:
            broadcast_object_list(message)
        if isinstance(outcome := message[0], str):
            raise RunError(f"The reward {self.__name__} failed on the main process: {outcome}")
        rewards, metrics = outcome
        for name, value in metrics.items():
            log_metric(f"urlvr/{name}", float(value))
        start = accelerator.process_index * len(prompts)
        return rewards[start : start + len(prompts)]

    def _read_rows(
        self, prompts: Sequence[Any], completion_ids: Sequence[Sequence[int]], columns: Mapping[str, Any]
    ) -> Iterator[_Row]:
        # TRL passes the data set's columns as lists, beside its other arguments.
        lists = {name: values for name, values in columns.items() if isinstance(values, list)}
        if self._label_column is not None and self._label_column not in lists:
            raise MissingInputError(f"label_column={self._label_column!r} is not a column of the data set. Name one.")
        for index, (prompt, token_ids) in enumerate(zip(prompts, completion_ids, strict=True)):
            values = {name: column[index] for name, column in lists.items()}
            label = values.get(self._label_column or "")
            # A file from `urlvr prepare` has its other columns in extra_info.
            values |= extra_info if isinstance(extra_info := values.get("extra_info"), Mapping) else {}
            question = question if isinstance(question := values.get("question"), str) else None
            label_text, readable = convert_label(label), self._method.select_columns(values)
            yield _Row(prompt, list(map(int, token_ids)), question, label_text, readable, has_verbatim_answer(values))

    def _score_rows(self, rows: Sequence[_Row]) -> _Scores:
        trainer = self._trainer
        # As in TRL, a group is consecutive rows. Equal prompts in different groups do not vote together.
        size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        batches = list(itertools.batched(rows, size))
        if any(len(batch) < size or row.prompt != batch[0].prompt for batch in batches for row in batch):
            raise RunError(f"The batch is not groups of {size} completions of one prompt. Use the trainer's sampler.")
        groups = list(map(self._build_group, batches))
        labels = {group.id: batch[0].label for group, batch in zip(groups, batches, strict=True)}
        result = self._method.score_groups(groups, labels, self._method.build_context(trainer.state.global_step + 1))
        if result.advantages or result.group_weights:
            raise RunError(f"{self.__name__} returns advantages or group weights, and TRL takes only scores. Use verl.")
        graded = {
            group.id: self._method.options.grade_rollouts(group.rollouts, label, group.question)
            for group in groups
            if (label := labels[group.id]) is not None
        }
        rewards = [
            None if group.id in result.skipped else float(score)
            for group, scores in zip(groups, result.scores, strict=True)
            for score in scores
        ]
        return rewards, {**result.metrics, **compute_step_metrics(groups, result, graded, labels)}

    def _build_group(self, rows: Sequence[_Row]) -> Group:
        trainer, first = self._trainer, rows[0]
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        if isinstance(first.prompt, str):
            prompt_text, messages = first.prompt, [{"role": "user", "content": first.prompt}]
        else:
            messages = list(map(dict, first.prompt))
            settings = {**trainer.chat_template_kwargs, "chat_template": trainer.chat_template, "tokenize": False}
            prompt_text = trainer.processing_class.apply_chat_template(messages, add_generation_prompt=True, **settings)
        # TRL's decoded completions can omit the reasoning, and do not say which were truncated.
        eos_token_ids = {*trainer.eos_token_ids, tokenizer.pad_token_id}
        responses = [Generation.from_token_ids(row.token_ids, tokenizer, eos_token_ids) for row in rows]
        user_turns = [message["content"] for message in messages if message["role"] == "user"]
        question = first.question or next((turn for turn in reversed(user_turns) if isinstance(turn, str)), prompt_text)
        parser = self._method.build_parser(is_verbatim=first.is_verbatim)
        rollouts = parser.parse_responses(responses, prompt_end=prompt_text, question=question)
        columns = first.columns | self._method.select_columns({"question": question})
        prompt = Prompt(messages=messages, question=question, problem_id=problem_id(question), columns=columns)
        prompt_ids = tokenizer(prompt_text, add_special_tokens=isinstance(first.prompt, str))["input_ids"]
        return Group.from_prompt(prompt, id=str(next(self._group_counter)), rollouts=rollouts, prompt_ids=prompt_ids)


def make_trl_reward(method: str, *, label_column: str | None = None, **options: Any) -> TrlReward:
    """Return a reward function for TRL's `GRPOTrainer`. Pass the trainer to its `set_trainer` before training.

    Args:
        method: A reward that reads only text, or a preset, of which only the reward and its options apply.
        label_column: The data set's column of labels. They reach metrics, and only a reward that trains on labels.
        options: As under `urlvr.*`.

    Raises:
        ConfigError: `method` or an option is invalid, or needs more from the trainer than TRL provides.
    """
    if options.get("file"):
        registry.load_file(options["file"])
    name, preset_options = presets.resolve_method(method)
    resolved = Method(name, {**preset_options, **options})
    for reason in _collect_unsupported_reasons(resolved):
        raise ConfigError(
            f"{method} {reason}, which TRL's rewards cannot. Choose another reward, or use `urlvr train`."
        )
    for option in sorted(options.keys() & _TRAINER_OPTIONS):
        raise ConfigError(f"{option} is an option of the verl trainer, and does nothing under TRL. Remove it.")
    if "label" in resolved.needs and label_column is None:
        raise ConfigError(f"{method} reads labels. Name their column with label_column=.")
    return TrlReward(method, resolved, label_column)


def _collect_unsupported_reasons(method: Method) -> Iterator[str]:
    rewards = [part.reward for part in method.parts]
    reasons = {
        "reads token statistics": method.statistics,
        "calls the policy": method.uses_policy,
        "chooses its prompts": any(r.collect_fn or r.on_train_begin or r.on_train_end for r in rewards),
        "saves state in checkpoints": any(reward.state_cls for reward in rewards),
        "transforms advantages": method.transform,
        "has its own loss": method.loss,
        "has its own sampler": method.sampler,
        f"samples {method.options.votes} votes apart from its rollouts": method.options.votes,
    }
    yield from (reason for reason, is_applicable in reasons.items() if is_applicable)
