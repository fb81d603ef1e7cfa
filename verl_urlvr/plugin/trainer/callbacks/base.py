"""The events of a training run."""

from typing import Any

from verl_urlvr.plugin.trainer.run_context import RunContext
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.rewards.method import Method


class TrainerCallback:
    """A callback is constructed once the config has been validated. Its events are listed in their order."""

    def __init__(self, run: RunContext) -> None:
        self.run, self.config, self.options = run, run.config, run.method.options

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return True

    def on_dataset_load_begin(self) -> None:
        """The tokenizer has loaded."""

    def on_dataset_load_end(self) -> None:
        """The data has loaded. No GPU has been taken yet."""

    def on_init_end(self) -> None:
        """The workers have loaded the model or the checkpoint. The rollout engine is sleeping."""

    def on_fit_begin(self) -> None:
        """Called before verl creates its loggers and validates for the first time."""

    def on_train_begin(self) -> None:
        """Called before the first step."""

    def on_sample_begin(self, step: StepState) -> None:
        """Called before the method collects an update's groups. verl's own batch may have been submitted already."""

    def on_rollout_submit(self, step: StepState) -> None:
        """An update's first prompts have been submitted, and the trainer is about to wait for them."""

    def on_rows_discard(self, keys: list[str]) -> None:
        """verl is about to delete the training rows `keys`, whose groups are filtered, surplus or stale."""

    def on_log_prob_begin(self, step: StepState) -> None:
        """Called before the actor computes `old_log_probs`. A method without token statistics has its result."""

    def on_log_prob_end(self, step: StepState) -> None:
        """Called after the actor has computed `old_log_probs`."""

    def on_advantage_end(self, step: StepState) -> None:
        """The rewards and the advantages are final."""

    def on_update_begin(self, step: StepState) -> None:
        """Called before the actor's update."""

    def on_update_end(self, step: StepState) -> None:
        """Called after the actor's update."""

    def on_step_end(self, step: StepState) -> None:
        """Called after a step's last update and before its checkpoint. verl's event of this name comes after that."""

    def on_checkpoint_save(self, step: StepState) -> None:
        """Called before verl writes `run.checkpoint_directory`."""

    def on_validation_batch_end(self, batch: Any) -> None:
        """The rollouts of a validation batch have finished."""

    def on_train_abort(self) -> None:
        """A step has nothing to train on, so the run ends. It has an output directory, and the engine is sleeping."""
