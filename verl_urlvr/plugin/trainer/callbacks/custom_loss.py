"""Install a method's custom loss in the workers, and write the teacher's prompts to verl's rows."""

import torch

from verl_urlvr.plugin.config import selection
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.plugin.worker.custom_loss import OLD_ENTROPY_KEY, TEACHER_PROMPT_FIELD
from verl_urlvr.rewards.method import Method


class CustomLossCallback(TrainerCallback):
    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.loss is not None

    def on_init_end(self) -> None:
        self.run.workers.urlvr_set_loss(self.run.method.name, selection.get_option_values(self.config))

    def on_update_begin(self, step: StepState) -> None:
        if (entropy := step.metrics.get("actor/entropy")) is not None:
            step.batch.extra_info[OLD_ENTROPY_KEY] = entropy
        if not (teacher_prompts := step.result.teacher_prompts):
            return
        prompts = {key: self.run.client.teacher.encode_messages(messages) for key, messages in teacher_prompts.items()}
        rows = [prompts.get(group.id, group.prompt_ids) for group in step.trained_groups for _ in group.rollouts]
        # A worker receives only the fields that all rows have, including verl's padding rows.
        rows_by_key = dict(zip(step.row_keys, rows, strict=True))
        all_rows = [rows_by_key.get(key, [self.run.tokenizer.eos_token_id]) for key in step.batch.keys]
        batches.write_fields(step.batch.keys, torch.int64, **{TEACHER_PROMPT_FIELD: all_rows})
        step.batch.fields = None  # All of them, and not only those that existed when verl built the batch.
