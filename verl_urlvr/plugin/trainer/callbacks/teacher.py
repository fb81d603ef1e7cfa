"""Callbacks that prepare verl's reference model, and keep the moving average in it."""

from functools import partial

from verl.utils.config import omega_conf_to_dataclass

from verl_urlvr.errors import DataError
from verl_urlvr.plugin.config.settings import ACTOR, ROLLOUT, get_setting, set_setting
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.plugin.worker.moving_average import FILE_PREFIX
from verl_urlvr.plugin.worker.weight_loading import find_weight_files
from verl_urlvr.rewards.client import has_adapter
from verl_urlvr.rewards.method import Method

_REFERENCE, _MICRO_BATCH_KEY = "actor_rollout_ref.ref", "log_prob_micro_batch_size_per_gpu"
# The settings that decide which elements of which parameters a rank holds.
_SHARDING_KEYS = (
    "strategy",
    *(f"fsdp_config.{name}" for name in ("fsdp_size", "wrap_policy", "use_orig_params", "mixed_precision")),
)


class ReferenceModelCallback(TrainerCallback):
    """Completes the reference model's settings where the method needs that model and verl's own config may not."""

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.needs_reference_model

    def on_dataset_load_begin(self) -> None:
        ref = self.config.actor_rollout_ref.ref
        if not ref.log_prob_use_dynamic_bsz and ref[_MICRO_BATCH_KEY] is None and ref.log_prob_micro_batch_size is None:
            ref[_MICRO_BATCH_KEY] = get_setting(self.config, f"{ROLLOUT}.{_MICRO_BATCH_KEY}", 1)
        if self.run.method.can_teacher_generate and has_adapter(partial(get_setting, self.config)):
            find_weight_files(omega_conf_to_dataclass(self.config.actor_rollout_ref.model).local_path)


class MovingAverageCallback(TrainerCallback):
    """Updates the moving-average teacher at the start of each step, saves it with each checkpoint, and restores it."""

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.teacher_kind == "moving_average"

    def on_dataset_load_begin(self) -> None:
        for key in _SHARDING_KEYS:
            actor_value = get_setting(self.config, f"{ACTOR}.{key}")
            if actor_value != get_setting(self.config, f"{_REFERENCE}.{key}"):
                set_setting(self.config, f"{_REFERENCE}.{key}", actor_value)
        # bfloat16 would round most updates away.
        set_setting(self.config, f"{_REFERENCE}.fsdp_config.model_dtype", "fp32")

    def on_dataset_load_end(self) -> None:
        # Without a shared file system, this node may have none of the workers' files.
        directory = self.run.find_resume_directory()
        if directory and (directory / "actor").exists() and not any(directory.glob(f"actor/{FILE_PREFIX}*")):
            raise DataError(
                f"{directory} holds no moving-average teacher. Resume from a checkpoint of a run that had one, or "
                "start a new run from this model."
            )

    def on_init_end(self) -> None:
        if directory := self.run.find_resume_directory():
            self.run.workers.urlvr_load_teacher(str(directory.absolute() / "actor"))

    def on_sample_begin(self, step: StepState) -> None:
        rate = self.options.teacher.compute_update_rate(step.global_step, self.run.total_steps)
        self.run.workers.urlvr_update_teacher(rate)
        step.log_metrics({"teacher_update_rate": rate})

    def on_checkpoint_save(self, step: StepState) -> None:
        # Beside the actor's files, so that verl's rotation of checkpoints removes both.
        self.run.workers.urlvr_save_teacher(str(self.run.checkpoint_directory / "actor"))
