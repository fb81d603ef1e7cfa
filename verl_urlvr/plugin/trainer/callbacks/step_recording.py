"""For `urlvr doctor`: record what each step computed, so that it can be compared with reference formulas."""

from pathlib import Path

from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.scoring import slice_response
from verl_urlvr.plugin.trainer.step_record import HEAD_SELF_CERTAINTY, GroupRecord, RolloutRecord, StepRecord
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.plugin.worker.token_statistics import REQUEST_KEY, get_field_name
from verl_urlvr.rewards.method import Method
from verl_urlvr.utils import atomic_write


class StepRecordingCallback(TrainerCallback):
    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.options.record_steps_to is not None

    def on_init_end(self) -> None:
        self.run.workers.urlvr_start_gradient_comparison()

    def on_log_prob_begin(self, step: StepState) -> None:
        # Alone, self-certainty takes another code path than beside the other statistics.
        settings = {"compute_loss": False, "calculate_entropy": False, REQUEST_KEY: "self_certainty"}
        step.batch.extra_info.update(settings, temperature=self.run.client.sampling.temperature)
        self.run.workers.compute_log_prob(step.batch)
        (self._head_rows,) = batches.read_fields(step.row_keys, get_field_name("self_certainty"))

    def on_update_begin(self, step: StepState) -> None:
        model_directory = Path(str(self.options.record_steps_to), f"step-{step.global_step:03}")
        self.run.export_model(model_directory)
        self._record = StepRecord(model_directory=model_directory, groups=self._record_groups(step))

    def on_update_end(self, step: StepState) -> None:
        self._record.gradient_errors = self.run.workers.urlvr_pop_gradient_errors()[0]
        self._record.skipped_token_share = step.metrics.get("urlvr/saved/update", 0)
        atomic_write.write_file(self._record.model_directory.with_suffix(".json"), self._record.model_dump_json())

    def _record_groups(self, step: StepState) -> list[GroupRecord]:
        context, parts = self.run.build_reward_context(), self.run.method.parts
        scores = {part.reward.name: part.score_groups(step.groups, step.labels, context).scores for part in parts}
        fields = batches.read_fields(step.row_keys, "rm_scores", "advantages", "rollout_log_probs")
        rows, records = zip(*fields, self._head_rows, strict=True), []
        for group_index, group in enumerate(step.groups):
            records.append(GroupRecord(prompt_ids=list(group.prompt_ids), rollouts=[]))
            for index, rollout in enumerate(group.rollouts):
                token_rewards, advantages, engine_log_probs, head_row = next(rows)
                values = {**rollout.statistics, HEAD_SELF_CERTAINTY: slice_response(head_row, len(rollout.token_ids))}
                record = RolloutRecord(
                    token_ids=list(map(int, rollout.token_ids)),
                    rewards={name: float(by_group[group_index][index]) for name, by_group in scores.items()},
                    trained_reward=float(token_rewards.sum()),
                    advantages=advantages.tolist(),
                    statistics={name: row.tolist() for name, row in values.items()},
                    engine_log_probs=engine_log_probs.tolist(),
                )
                records[-1].rollouts.append(record)
        return records
