"""Check the config against the model and the data, before any GPU is taken."""

from functools import partial
from typing import Any

from verl.utils.config import omega_conf_to_dataclass

from verl_urlvr.checkers.correctness import label_to_text
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.local.model import get_context_length, get_eos_token_ids
from verl_urlvr.local.self_certainty import find_linear_head
from verl_urlvr.plugin.config import selection, validation
from verl_urlvr.plugin.config.settings import MODEL, get_setting, has_logits, set_setting
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.worker.extension import build_empty_model
from verl_urlvr.utils.logs import logger


class SetupCheckCallback(TrainerCallback):
    def on_dataset_load_begin(self) -> None:
        config, data = self.config, self.config.data
        model = omega_conf_to_dataclass(config.actor_rollout_ref.model)
        context_length = validation.validate_limits(config, self.run.method, get_context_length(model.hf_config))
        if "self_certainty" in self.run.method.statistics and not has_logits(config):
            head = find_linear_head(build_empty_model(model))
            if head is None or not head.is_plain:
                raise ConfigError(
                    f"{MODEL}.use_fused_kernels=True leaves out the bias, scale or cap that this model applies to its "
                    "logits, so self-certainty would be wrong. Set it to false."
                )
        eos_token_ids = get_eos_token_ids(self.run.tokenizer, model.generation_config, model.hf_config)
        limits = {"eos_token_ids": eos_token_ids, "context_length": context_length}
        set_setting(config, selection.RUN_LIMITS_KEY, limits)
        if not data.filter_overlong_prompts and not self.options.prompts_fit:
            data.filter_overlong_prompts = True
            logger.info(f"Prompts over data.max_prompt_length={data.max_prompt_length} are filtered out.")

    def on_dataset_load_end(self) -> None:
        run, data = self.run, self.config.data
        if run.steps_per_epoch == 0:
            raise ConfigError(
                f"data.train_batch_size={data.train_batch_size} exceeds the {len(run.client.dataset)} prompts within "
                f"data.max_prompt_length={data.max_prompt_length}. Decrease the batch size or increase that limit."
            )
        if (last_step := run.steps_per_epoch * self.config.trainer.total_epochs) < run.total_steps:
            logger.info(f"trainer.total_epochs ends this run at step {last_step}, before trainer.total_training_steps.")
            run.set_total_steps(last_step)  # verl would end there too, but without a last validation and checkpoint.
        if run.get_column(data.prompt_key) is not None:  # The errors of a custom data set show in the first step.
            self._check_columns()
        for options in run.method.all_options:
            options.check_dataset(run.client.dataset)
            for key, value in options.get_config_overrides(partial(get_setting, self.config)).items():
                set_setting(self.config, key, value)

    def _check_columns(self) -> None:
        def get_field_values(column: str, field: str) -> list[Any]:
            return [(row or {}).get(field) for row in self.run.get_column(column) or [None]]

        method, source = self.run.method, f"data.train_files={self.config.data.train_files}"
        if method.trains_on_labels and None in map(label_to_text, get_field_values("reward_model", "ground_truth")):
            raise DataError(
                f"{method.name} trains on labels, and {source} has rows with no reward_model.ground_truth. "
                "Add them, or use a label-free reward."
            )
        for key in ("image_key", "video_key", "audio_key") if method.teacher_kind or method.loss else ():
            if (name := self.config.data.get(key)) and any(self.run.get_column(name) or ()):
                raise DataError(
                    f"{method.name} has a teacher or a custom loss, which reads only text, and {source} has the column "
                    f"{name}. Use data without it."
                )
        for name in sorted(method.columns):
            if all(value is None for value in get_field_values("extra_info", name)):
                raise DataError(f"{method.name} reads extra_info.{name}, which {source} lacks. Add the column.")
