"""Callbacks that end a run before its last step."""

from verl_urlvr.errors import RunError
from verl_urlvr.monitor.collapse import find_collapse_cause
from verl_urlvr.monitor.stop_record import COLLAPSE_ALARM, STOP_RECORD_FILE, StopRecord, read_stop_record
from verl_urlvr.plugin.config import preemption
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.run_context import RunContext
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.utils.logs import logger


class CollapseStopCallback(TrainerCallback):
    """Implements `urlvr.stop_at_collapse`, and keeps the same command from continuing a stopped run."""

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        # Any other resume mode is an explicit choice of where to start.
        is_repeated = self.config.trainer.resume_mode == "auto" and not self.config.trainer.get("val_only")
        if is_repeated and (stop := read_stop_record(run.stop_record_directory)) and stop.is_applicable(self.options):
            raise RunError(stop.message)

    def on_train_begin(self) -> None:
        (self.run.stop_record_directory / STOP_RECORD_FILE).unlink(missing_ok=True)

    def on_step_end(self, step: StepState) -> None:
        if self.options.stop_at_collapse and (cause := find_collapse_cause(step.metrics)):
            message = f"The model collapsed at step {step.global_step}, with {cause}."
            record = StopRecord(step=step.global_step, alarms=[COLLAPSE_ALARM], kept_step=None, message=message)
            self.run.stop_training(record)


class PreemptionCallback(TrainerCallback):
    """After SIGTERM, saves a checkpoint at the end of the current step and leaves verl's loop."""

    def on_train_begin(self) -> None:
        preemption.mark_training_started()

    def on_step_end(self, step: StepState) -> None:
        if step.global_step < self.run.total_steps and preemption.is_stop_requested():
            save_frequency = self.config.trainer.save_freq
            if save_frequency <= 0 or step.global_step % save_frequency:  # Otherwise verl saves next.
                self.run.save_checkpoint()
            self.run.set_total_steps(step.global_step)
            logger.info(f"Stopping after step {step.global_step}.")
