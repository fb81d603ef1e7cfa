"""Submit prompts to verl, wait for their rollouts, and form groups."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from verl.utils import tensordict_utils

from verl_urlvr.errors import DataError, RunError
from verl_urlvr.plugin.config import shortcut_support, validation
from verl_urlvr.plugin.config.settings import SINGLE_TURN_AGENT
from verl_urlvr.plugin.rollout.agent_loop import ROLLOUT_COUNT_COLUMN, SAMPLER_AGENT
from verl_urlvr.plugin.rollout.records import TRAINING_COLUMN, row_to_prompt
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.adaptive_votes import add_extra_rollouts
from verl_urlvr.plugin.trainer.group_store import GroupStore
from verl_urlvr.plugin.trainer.policy import VerlPolicy
from verl_urlvr.plugin.trainer.prompt_source import PromptSource
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.plugin.trainer.teacher import VerlTeacher
from verl_urlvr.rewards import Group, Prompt, Sampling
from verl_urlvr.rewards.contract import SOLVER
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.policy import has_special_token
from verl_urlvr.rewards.timeout import reward_timeout
from verl_urlvr.utils.logs import logger

# filter_groups samples prompts until it has a batch with reward variance. It aborts after this many batches and epochs.
_MAX_FILTERED_BATCHES, _MAX_FILTERED_EPOCHS = 50, 2
_FAILURE_COUNTS = ("short_groups", "groups_of_one", "failed_groups")


class VerlRolloutClient:
    """The `RolloutClient` of a verl trainer whose data has loaded.

    Args:
        trainer: verl's trainer.
        method: The method being trained.
        agent_names: The values of the data's `agent_name` column.
        sample_batch: Waits for the rollouts of a number of prompts, and returns verl's batch and metrics.
    """

    def __init__(
        self, trainer: Any, method: Method, agent_names: set[str], sample_batch: Callable[[int], tuple[Any, Any]]
    ) -> None:
        config, rollout = trainer.config, trainer.config.actor_rollout_ref.rollout
        self.batch_size, self.group_size = config.data.train_batch_size, rollout.n
        self.max_prompt_length = rollout.prompt_length
        sampling_params = {name: rollout[name] for name in ("temperature", "top_p", "top_k")}
        self.sampling = Sampling(max_tokens=rollout.response_length, **sampling_params)
        self.parser, self.dataset = method.build_parser(), PromptSource(trainer, method)
        self.output_directory = Path(method.options.out) if method.options.out else None
        self.policy, self.step = VerlPolicy(trainer, self.parser), StepState(0)
        self.teacher = VerlTeacher(trainer, self.policy, method)
        self._trainer, self._method, self._sample_batch = trainer, method, sample_batch
        self._store, self._failure_counts = GroupStore(), Counter[str]()
        self._submitted_count, self._positions, self._position_counter = 0, dict[str, int](), itertools.count()
        self._has_custom_loops = rollout.agent.default_agent_loop != SINGLE_TURN_AGENT
        self._has_custom_loops |= bool(rollout.agent.agent_loop_config_path)
        if method.sampler and agent_names - {SINGLE_TURN_AGENT}:
            raise DataError(
                f"The method's sampler replaces the agent loop, and data.train_files={config.data.train_files} names "
                "others in its agent_name column. Remove the column, or disable the sampler."
            )
        self._is_adaptive = self._should_use_adaptive_votes(agent_names)
        self._rollout_count = self.group_size if self._is_adaptive else method.options.votes or self.group_size
        # A single rollout is its own majority, and GRPO uses its raw score as the advantage.
        needs_peers = validation.has_group_baseline(config) or any(p.reward.scope != "rollout" for p in method.parts)
        self._min_voter_count = 2 if needs_peers else 1

    @property
    def validation_dataset(self) -> list[Prompt]:
        rows = self._trainer.val_dataset
        return [row_to_prompt(rows[index], self._method) for index in range(len(rows))]

    @property
    def total_steps(self) -> int:
        return self._trainer.total_training_steps

    @property
    def extra_batch(self) -> Any:
        """verl's batch of the update's extra rollouts if they need token statistics, or None. The caller frees it."""
        return self._store.extra_batch

    def fetch_prompts(self, count: int) -> list[Prompt]:
        return self.dataset.fetch_prompts(count)

    def is_valid_prompt(self, prompt: Prompt) -> bool:
        is_too_long = len(self.policy.encode_messages(prompt.messages)) > self.max_prompt_length
        return not is_too_long and not has_special_token(self.policy.tokenizer, prompt.question)

    def generate_groups(
        self, prompts: Iterable[Prompt], role: str = SOLVER, n: int | None = None, trainable: bool = True
    ) -> list[Group]:
        if not (prompts := list(prompts)):
            return []
        batch = self.dataset.build_batch(prompts)
        prompts_by_id = dict(zip(tensordict_utils.get(batch, "uid"), prompts, strict=True))
        if len(prompts_by_id.keys() - self._store.labels.keys()) < len(prompts) or "_" in "".join(prompts_by_id):
            raise RunError("Each prompt's group_id must be new and have no underscore. Leave it empty for a new one.")
        if n is not None:
            tensordict_utils.assign_non_tensor_stack(batch, "__rollout_n__", [n] * len(batch))
        self.policy.select_weights(is_teacher=False)
        with reward_timeout.suspend_timer():
            self._trainer._submit_batch_to_rollout(batch)
            groups = self.wait_for_groups(len(prompts), n)
        return [
            dataclasses.replace(
                group,
                role=role,
                trainable=trainable,
                parent=prompt.parent,
                problem_id=prompt.problem_id or group.problem_id,
            )
            for group, prompt in ((group, prompts_by_id[group.id]) for group in groups)
        ]

    def load_weights(self, model: str) -> None:
        self.policy.wake_up(model)

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        self.step.log_metrics(metrics)

    def prepare_batch(self, batch: Any) -> None:
        """Add the plugin's columns to training prompts that are about to be submitted.

        Raises:
            RunError: `filter_groups` has sampled too many prompts for one update.
        """
        self._submitted_count += len(batch)
        max_count = max(_MAX_FILTERED_BATCHES * self.batch_size, _MAX_FILTERED_EPOCHS * len(self.dataset))
        if self._submitted_count > max_count and not self._method.collector:
            raise RunError(
                f"algorithm.filter_groups found no batch with reward variance in {self._submitted_count} prompts. The "
                "policy has converged or collapsed; use an earlier checkpoint."
            )
        self._has_custom_loops |= "agent_name" in batch
        self._positions.update(zip(tensordict_utils.get(batch, "uid"), self._position_counter, strict=False))
        counts = list(tensordict_utils.get(batch, "__rollout_n__", [self._rollout_count] * len(batch)))
        # Columns, not one value for the batch: only columns survive the checkpoint of an asynchronous run.
        columns = {TRAINING_COLUMN: [True] * len(batch), "__rollout_n__": list(map(int, counts))}
        if self._method.sampler:
            columns |= {"agent_name": [SAMPLER_AGENT] * len(batch), ROLLOUT_COUNT_COLUMN: counts}
        for name, values in columns.items():
            tensordict_utils.assign_non_tensor_stack(batch, name, values)

    def begin_update(self, step: StepState) -> None:
        """Start collecting groups for `step`. The rollout engine is awake."""
        self.step, self._store, self._failure_counts = step, GroupStore(), Counter()
        self.policy.is_sleeping = False

    def wait_for_groups(self, prompt_count: int, n: int | None = None) -> list[Group]:
        """Return the usable groups of the next `prompt_count` submitted prompts, in the order of submission."""
        batch, metrics = self._sample_batch(prompt_count)
        self.step.metrics.update(metrics)
        self.count_sampled_tokens(batch.tags)
        if self._has_custom_loops:
            _check_single_turn(batch.keys)
        groups_by_id = self._store.read_groups(batch, n or self.group_size)
        # verl orders rows by arrival, which would decide the mini-batches.
        ordered_ids = sorted(groups_by_id, key=lambda group_id: self._positions.pop(group_id, -1))
        min_voter_count = min(self._min_voter_count, n or 2)
        groups = [group for group in map(groups_by_id.__getitem__, ordered_ids) if len(group.voters) >= min_voter_count]
        self._failure_counts.update(
            short_groups=sum(len(group.voters) < (n or self._rollout_count) for group in groups),
            groups_of_one=len(groups_by_id) - len(groups),
            failed_groups=max(0, prompt_count - len(groups_by_id)),
        )
        if self._is_adaptive and groups and n is None:
            groups, saved = add_extra_rollouts(groups, self.policy, self._store, self._method.options, self.group_size)
            self.log_metrics(saved)
        return groups

    def count_sampled_tokens(self, tags: Iterable[Mapping[str, Any]]) -> None:
        """Add the responses of the training rows with `tags` to the step's sampled tokens."""
        self.policy.sampled_token_count += sum(tag.get("response_len", 0) for tag in tags)

    def log_sampled_tokens(self) -> None:
        """Log the tokens sampled since the last call."""
        self.log_metrics({"total_sampled_tokens": self.policy.sampled_token_count})
        self.policy.sampled_token_count = 0

    def end_update(self, groups: Sequence[Group]) -> Any:
        """Make `groups` those of the current step, and return verl's batch of the rows to train on.

        Raises:
            RunError: No group is trainable.
        """
        if not any(group.trainable for group in groups):
            raise RunError("This step has no trainable group with two rollouts. verl's log says why rollouts failed.")
        self._submitted_count = 0
        self.log_metrics({name: self._failure_counts[name] for name in _FAILURE_COUNTS})
        if self._method.sampler:
            self.log_metrics(self._method.sampler.compute_metrics(self._store.sampler_counts))
            # A prefix that several responses share was sampled once.
            self.policy.sampled_token_count -= self._store.sampler_counts["shared"]
        if self._method.collector:
            self._store.grade_changed_answers(groups, self._method.options)
        return self._store.commit_groups(groups, self.step, keep_extra_rows=self._method.needs_vote_statistics)

    def _should_use_adaptive_votes(self, agent_names: set[str]) -> bool:
        options, config = self._method.options, self._trainer.config
        if not options.shortcuts or options.stop_votes is False or options.votes in (None, self.group_size):
            return False
        reason = shortcut_support.get_adaptive_vote_unsupported_reason(config, self._method)
        if self._trainer.processor or agent_names - {SINGLE_TURN_AGENT}:
            reason = "the model is multimodal, or the data names its own agent loops"
        elif self._method.needs_vote_statistics:
            reason = "the reward reads each vote's token statistics"
        elif not reason and not options.is_vote_stopping_requested and config.trainer.device != "cpu":
            reason = "each sampling round adds latency, so on GPUs stopping needs ++urlvr.stop_votes=true"
        if reason:
            logger.info(f"All {options.votes} votes are sampled, decided or not: {reason}.")
        return reason is None


def _check_single_turn(keys: Sequence[str]) -> None:
    is_single_turn = all(key.endswith("_0") for key in keys)
    if not is_single_turn or not all(mask.all() for mask in batches.read_fields(keys, "response_mask")[0]):
        raise RunError(
            "A rollout has several turns or holds a tool's output, and verl_urlvr scores only what the policy wrote in "
            "one turn. Use single_turn_agent, also in the data's agent_name column."
        )
