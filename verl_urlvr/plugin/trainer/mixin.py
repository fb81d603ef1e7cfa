"""The mixin that adds a method to whichever trainer verl builds. It never copies verl's `fit` or `step`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import transfer_queue as tq
from omegaconf import DictConfig
from verl.trainer.ppo.utils import Role
from verl.utils import tensordict_utils

from verl_urlvr.analysis import validation_results
from verl_urlvr.checkers.correctness import label_to_text
from verl_urlvr.errors import EmptyStepError, RunError
from verl_urlvr.monitor.metrics import compute_step_metrics
from verl_urlvr.plugin.config import private_api, startup, validation
from verl_urlvr.plugin.config.seeding import PROMPT_SEED
from verl_urlvr.plugin.config.settings import has_logits
from verl_urlvr.plugin.config.shortcut_support import can_overlap_validation
from verl_urlvr.plugin.rollout.records import TRAINING_COLUMN
from verl_urlvr.plugin.trainer import batches, scoring
from verl_urlvr.plugin.trainer.callbacks import CALLBACK_CLASSES
from verl_urlvr.plugin.trainer.rollout_client import VerlRolloutClient
from verl_urlvr.plugin.trainer.run_context import RunContext
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.plugin.trainer.validation_recorder import ValidationRecorder
from verl_urlvr.plugin.trainer.watchdog import ActorWatchdog, collect_actors
from verl_urlvr.plugin.worker import extension, token_statistics
from verl_urlvr.rewards import Group, Options
from verl_urlvr.rewards.contract import DataUsage
from verl_urlvr.rewards.method import TEACHER_PREFIX, Method

if TYPE_CHECKING:
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer
else:
    PPOTrainer = object

# Without logits, verl's own forward pass still computes these statistics.
_VERL_STATISTIC_FIELDS = {"log_prob": "log_probs", "entropy": "entropy"}


def build_trainer_class(trainer_class: type, method: Method) -> type:
    """Return a subclass of verl's `trainer_class` that trains `method`."""
    return type(trainer_class.__name__, (UrlvrTrainer, trainer_class), {"urlvr_method": method})


class UrlvrTrainer(PPOTrainer):
    """Collects and scores groups, adjusts advantages, and calls the callbacks. Its own names start with `urlvr`."""

    urlvr_method: Method
    _urlvr_logger: Any = None
    _urlvr_is_first_wait = _urlvr_is_training = False
    # The next update, if its prompts were submitted during validation.
    _urlvr_early_step: StepState | None = None

    def __init__(self, config: DictConfig, *args: Any, **kwargs: Any) -> None:
        method = self.urlvr_method
        # Again, for launchers that do not call verl's validate_config.
        validation.validate_config(config, method)
        private_api.check_private_api()
        startup.resolve_config(config, method)
        super().__init__(config, *args, **kwargs)
        self.use_reference_policy |= method.options.kl_drift
        run = self._urlvr_run = RunContext(self, config, method)
        self._urlvr_callbacks = [cls(run) for cls in CALLBACK_CLASSES if cls.is_enabled(method)]
        self._urlvr_validation = ValidationRecorder()
        self._urlvr_statistics = [s for s in method.statistics if has_logits(config) or s not in _VERL_STATISTIC_FIELDS]

    @property
    def logger(self) -> Any:
        return self._urlvr_logger

    @logger.setter
    def logger(self, tracking: Any) -> None:
        tracking.logger.update(self._urlvr_run.metric_loggers)
        self._urlvr_logger = tracking

    def _urlvr_emit_event(self, event: str, *args: Any) -> None:
        for callback in self._urlvr_callbacks:
            getattr(callback, event)(*args)

    def _urlvr_enter_phase(self, batch: Any, metrics: dict[str, Any]) -> StepState:
        step = self._urlvr_run.client.step
        step.batch, step.metrics = batch, metrics
        return step

    # Start-up

    def _init_dataloader(self) -> None:
        run = self._urlvr_run
        self._urlvr_emit_event("on_dataset_load_begin")
        super()._init_dataloader()
        run.resolve_answer_type()
        agent_names = set(run.get_column("agent_name") or ())
        run.client = VerlRolloutClient(self, run.method, agent_names, self._urlvr_sample_training_batch)
        self._urlvr_emit_event("on_dataset_load_end")
        self._urlvr_check_data_usage()
        if run.method.collector and (directory := run.find_resume_directory()):
            run.client.dataset.load_pending_rows(directory)

    def _urlvr_check_data_usage(self) -> None:
        run = self._urlvr_run
        has_check = any(type(each).check_data_usage is not Options.check_data_usage for each in run.method.all_options)
        # The labels of a custom data set cannot be counted.
        if not has_check or run.get_column(self.config.data.prompt_key) is None:
            return
        labels = (label_to_text((row or {}).get("ground_truth")) for row in run.get_column("reward_model") or ())
        usage = DataUsage(
            prompt_count=len(run.client.dataset),
            labelled_count=sum(label is not None for label in labels),
            epochs=run.total_steps / run.steps_per_epoch,
        )
        for options in run.method.all_options:
            options.check_data_usage(usage)

    def _init_resource_pool_mgr(self) -> None:
        # verl places a reference worker only if the config has a KL term, so it gets one for this call.
        algorithm, has_kl_reward = self.config.algorithm, self.config.algorithm.use_kl_in_reward
        algorithm.use_kl_in_reward |= self.urlvr_method.needs_reference_model
        try:
            super()._init_resource_pool_mgr()
        finally:
            algorithm.use_kl_in_reward = has_kl_reward
        for role in {Role.Actor, Role.ActorRollout, Role.ActorRolloutRef} & self.role_worker_mapping.keys():
            self.role_worker_mapping[role] = extension.extend_worker_class(self.role_worker_mapping[role])

    def on_init_end(self) -> None:
        if self._urlvr_statistics:
            should_use_head = self.urlvr_method.options.shortcuts or not has_logits(self.config)
            self.actor_rollout_wg.urlvr_add_statistics(should_use_head)
        self._urlvr_emit_event("on_init_end")
        super().on_init_end()

    def fit(self, agent_loop_manager: Any) -> None:
        run, generate_sequences = self._urlvr_run, agent_loop_manager.generate_sequences

        def submit_prompts(batch: Any) -> Any:
            split = "validation" if "validate" in batch else "training"
            if seed_sequence := run.client.policy.seed_sequence:
                seeds = seed_sequence.generate_seeds(self.global_steps, split, len(batch))
                tensordict_utils.assign_non_tensor_stack(batch, PROMPT_SEED, seeds)
            if split == "validation" and run.method.options.evaluate_to:  # So that each rollout returns its record.
                tensordict_utils.assign_non_tensor_stack(batch, TRAINING_COLUMN, [True] * len(batch))
            elif split == "validation":
                self._urlvr_validation.add_prompts(batch)
            return generate_sequences(batch)

        agent_loop_manager.generate_sequences = submit_prompts
        with ActorWatchdog(collect_actors(self, agent_loop_manager)):
            for part in run.method.parts:
                hook = part.reward.on_train_begin
                if hook and part.call_with_client(hook, run.client, run.build_reward_context()) is False:
                    return
            self._urlvr_emit_event("on_fit_begin")
            super().fit(agent_loop_manager)

    def on_train_begin(self) -> None:
        self._urlvr_is_training = True
        self._urlvr_emit_event("on_train_begin")
        super().on_train_begin()

    # Sampling

    def prepare_step(self) -> dict[str, Any]:
        return {} if self.urlvr_method.collector or self._urlvr_early_step else super().prepare_step()

    def _fetch_one_gen_batch(self) -> Any:
        batch, generate_batch = super()._fetch_one_gen_batch(), self._urlvr_run.generate_batch
        return generate_batch(len(batch)) if generate_batch else batch

    def _submit_batch_to_rollout(self, batch: Any) -> int:
        self._urlvr_run.client.prepare_batch(batch)
        return super()._submit_batch_to_rollout(batch)

    def _build_replay_buffer(self) -> Any:
        buffer = super()._build_replay_buffer()
        self._urlvr_verl_sample = buffer.sample

        def sample_batch(global_steps: int, partition_id: str, batch_size: int) -> tuple[Any, dict[str, Any]]:
            if partition_id == batches.PARTITION:
                return self._urlvr_collect_batch(batch_size)
            return self._urlvr_sample_validation_batch(partition_id, batch_size)

        def clear_groups(partition_id: str, uids: set[str]) -> None:
            if partition_id == batches.PARTITION:  # Filtered, surplus and stale groups never reach the trainer.
                tags = {key: tag for key, tag in buffer.partitions[partition_id].items() if key.split("_")[0] in uids}
                self._urlvr_run.client.count_sampled_tokens(tags.values())
                self._urlvr_emit_event("on_rows_discard", list(tags))
            self._urlvr_verl_clear_groups(partition_id, uids)

        buffer.sample = sample_batch
        if hasattr(buffer, "_clear_groups"):  # A custom sampler may lack it.
            self._urlvr_verl_clear_groups, buffer._clear_groups = buffer._clear_groups, clear_groups
        return buffer

    def _urlvr_begin_update(self) -> StepState:
        step = StepState(self.global_steps, self.local_trigger_step)
        self._urlvr_run.client.begin_update(step)
        self._urlvr_is_first_wait = True
        self._urlvr_emit_event("on_sample_begin", step)
        return step

    def _urlvr_announce_submission(self) -> None:
        if self._urlvr_is_first_wait:
            self._urlvr_is_first_wait = False
            self._urlvr_emit_event("on_rollout_submit", self._urlvr_run.client.step)

    def _urlvr_sample_training_batch(self, prompt_count: int) -> tuple[Any, dict[str, Any]]:
        self._urlvr_announce_submission()
        return self._urlvr_verl_sample(self.global_steps, batches.PARTITION, prompt_count)

    def _urlvr_collect_batch(self, prompt_count: int) -> tuple[Any, dict[str, Any]]:
        run, step = self._urlvr_run, self._urlvr_early_step or self._urlvr_begin_update()
        self._urlvr_early_step = None
        batch = run.client.end_update(self._urlvr_collect_groups(prompt_count))
        # The engine is still awake. Rewards that also score go last, since scoring puts it to sleep.
        for part in sorted(run.method.parts, key=lambda part: ("score" in part.needs, "teacher" in part.needs)):
            if "generate" in part.needs:
                result = part.score_groups(step.groups, step.labels, run.build_reward_context())
                step.part_results[part.reward.name] = result
        return batch, step.metrics

    def _urlvr_collect_groups(self, prompt_count: int) -> list[Group]:
        run, part = self._urlvr_run, self.urlvr_method.collector
        if part is None or part.reward.collect_fn is None:
            return run.client.wait_for_groups(prompt_count)
        try:
            return list(part.call_with_client(part.reward.collect_fn, run.client, run.build_reward_context()))
        except EmptyStepError as error:
            message = f"Step {self.global_steps} has nothing to train on. {error}"
            if run.output_directory and self.global_steps > 1:
                self.on_sample_end()
                self._urlvr_emit_event("on_train_abort")
                message += f" The model of step {self.global_steps - 1} is in {run.output_directory / 'model'}."
            raise RunError(message) from None

    def on_sample_end(self) -> None:
        if not (policy := self._urlvr_run.client.policy).is_sleeping:
            policy.mark_sleeping()
            super().on_sample_end()

    # The update

    def _compute_old_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        step, method = self._urlvr_enter_phase(batch, metrics), self.urlvr_method
        if not method.statistics:  # Already now, so that the pass can omit groups with zero advantage.
            self._urlvr_score_groups(step)
        self._urlvr_emit_event("on_log_prob_begin", step)
        # Separate passes, so that verl's metrics describe the trained rows alone.
        extra_batch = self._urlvr_run.client.extra_batch
        extra_batches = [] if extra_batch is None else [self._balance_batch(extra_batch, metrics={})]
        if names := method.teacher_statistics:  # First, since the actor's pass replaces the same fields.
            settings = {
                token_statistics.REQUEST_KEY: self._urlvr_format_request(names),
                "calculate_entropy": "entropy" in {*names} - {*self._urlvr_statistics},
            }
            for rows in (batch, *extra_batches):
                self._urlvr_run.client.teacher.score_rows(rows, {**batch.extra_info, **settings})
            self._urlvr_read_statistics(names, TEACHER_PREFIX)
        for rows in extra_batches if method.policy_statistics else ():
            self._urlvr_run_forward_pass(rows, {})
        step.batch = self._urlvr_run_forward_pass(batch, metrics)
        if names := method.policy_statistics:
            self._urlvr_read_statistics(names)
        for rows in extra_batches:
            tq.kv_clear(keys=rows.keys, partition_id=batches.PARTITION)
        self._urlvr_emit_event("on_log_prob_end", step)
        return step.batch

    def _urlvr_score_groups(self, step: StepState) -> None:
        run = self._urlvr_run
        step.result = run.method.score_groups(step.groups, step.labels, run.build_reward_context(), step.part_results)

    def _urlvr_format_request(self, names: list[str]) -> str:
        return ",".join(name for name in names if name in self._urlvr_statistics)

    def _urlvr_read_statistics(self, names: list[str], prefix: str = "") -> None:
        client = self._urlvr_run.client
        fields = _VERL_STATISTIC_FIELDS | {s: token_statistics.get_field_name(s) for s in self._urlvr_statistics}
        fields = {prefix + name: fields[name] for name in names}
        scoring.read_statistics(client.step, fields, include_extra_rollouts=client.extra_batch is not None)

    def _urlvr_run_forward_pass(self, batch: Any, metrics: dict[str, Any]) -> Any:
        batch.extra_info[token_statistics.REQUEST_KEY] = self._urlvr_format_request(self.urlvr_method.policy_statistics)
        scored_batch = super()._compute_old_log_prob(batch, metrics)
        scored_batch.extra_info.pop(token_statistics.REQUEST_KEY, None)
        return scored_batch

    def _compute_ref_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        batch = super()._compute_ref_log_prob(batch, metrics)
        # verl leaves this on the batch under LoRA, and a critic then fails on it.
        batch.extra_info.pop("no_lora_adapter", None)
        return batch

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        run, step = self._urlvr_run, self._urlvr_enter_phase(batch, metrics)
        if run.method.statistics:
            self._urlvr_score_groups(step)
        scoring.write_rewards(step)
        step.log_metrics({**step.result.metrics, "padding_rows": sum(bool(t.get("is_padding")) for t in batch.tags)})
        if groups := step.monitored_groups:
            result = dataclasses.replace(step.result, scores=step.get_scores(groups))
            step.log_metrics(compute_step_metrics(groups, result, step.correctness, step.labels))
        step.batch = super()._compute_advantage(batch, metrics)
        scoring.adjust_advantages(step, self.config, run.method.transform)
        self._urlvr_emit_event("on_advantage_end", step)
        return step.batch

    def _update_actor(self, batch: Any, metrics: dict[str, Any]) -> Any:
        step = self._urlvr_enter_phase(batch, metrics)
        self._urlvr_emit_event("on_update_begin", step)
        step.batch = super()._update_actor(batch, metrics)
        self._urlvr_emit_event("on_update_end", step)
        return step.batch

    def step(self, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        batch = super().step(metrics, *args, **kwargs)
        run, step = self._urlvr_run, self._urlvr_enter_phase(batch, metrics)
        # All of this precedes the checkpoint: once that exists, a resume will not return to this step.
        for part in run.method.parts if self.global_steps >= self.total_training_steps else ():
            if hook := part.reward.on_train_end:
                run.client.policy.wake_up()
                part.call_with_client(hook, run.client, run.build_reward_context())
                self.on_sample_end()
        self._urlvr_emit_event("on_step_end", step)
        run.client.log_sampled_tokens()
        return batch

    def _save_checkpoint(self) -> None:
        self._urlvr_emit_event("on_checkpoint_save", self._urlvr_run.client.step)
        if self.urlvr_method.collector:
            self._urlvr_run.client.dataset.save_pending_rows(self._urlvr_run.checkpoint_directory)
        super()._save_checkpoint()

    # Validation

    def _urlvr_submit_next_step(self) -> None:
        """Let the next step's rollouts and anchors share the engine with validation. All sample the current weights."""
        has_next_step = self._urlvr_is_training and self.global_steps < self.total_training_steps
        if has_next_step and not self._urlvr_early_step and can_overlap_validation(self.config, self.urlvr_method):
            self.global_steps += 1
            try:
                self.prepare_step()
                self._urlvr_early_step = self._urlvr_begin_update()
                self._urlvr_announce_submission()
            finally:
                self.global_steps -= 1

    def _urlvr_sample_validation_batch(self, partition_id: str, prompt_count: int) -> tuple[Any, dict[str, Any]]:
        self._urlvr_submit_next_step()
        batch, metrics = self._urlvr_verl_sample(self.global_steps, partition_id, prompt_count)
        self._urlvr_emit_event("on_validation_batch_end", batch)
        if self.urlvr_method.options.evaluate_to and batch.keys[1:]:
            # verl would decode every row again and keep them all to the end. It needs one row to continue.
            tq.kv_clear(keys=batch.keys[1:], partition_id=partition_id)
            batch = tq.KVBatchMeta(partition_id=partition_id, keys=batch.keys[:1], tags=batch.tags[:1])
        return batch, metrics

    def _val_metrics_update(
        self, sources: list[str], uids: list[str], values: dict[str, list[Any]], turns: list[int], **kwargs: Any
    ) -> dict[str, float]:
        if self.urlvr_method.options.evaluate_to:  # verl would bootstrap each problem 1,000 times for each k.
            return {"urlvr/problems": len(self.val_dataset)}
        # verl would count a problem that cannot be graded as incorrect.
        ungraded = {uid for uid, accuracy in zip(uids, values.get("acc", ()), strict=False) if accuracy is None}

        def select_graded(column: list[Any]) -> list[Any]:
            return [value for uid, value in zip(uids, column, strict=True) if uid not in ungraded]

        expected_counts = kwargs.get("expected_acc_counts") or {}
        counts = {key: count for key, count in expected_counts.items() if key[1] not in ungraded}
        values = {name: select_graded(column) for name, column in values.items()}
        sources, graded_uids = select_graded(sources), select_graded(uids)
        accuracies = self._urlvr_validation.pop_accuracies(graded_uids, values.get("acc", ()), counts)
        if accuracies and (directory := self._urlvr_run.output_directory):
            validation_results.write_results(directory, self.global_steps, accuracies)
        metrics = super()._val_metrics_update(sources, graded_uids, values, turns, expected_acc_counts=counts)
        return metrics | ({"urlvr/unlabelled_validation_problems": len(ungraded)} if ungraded else {})
