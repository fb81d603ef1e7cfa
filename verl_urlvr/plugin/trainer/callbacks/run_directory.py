"""Callbacks that write what a run leaves behind: its metrics, its model and its method's state."""

import os
import sys
from pathlib import Path

from verl_urlvr.errors import ConfigError, RunError
from verl_urlvr.monitor.guard_state import CandidateStore
from verl_urlvr.monitor.metrics_file import MetricsFile, get_validation_accuracy, read_metrics
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.monitor.selection import SELECTION_FILE
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.run_context import RunContext
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state

# A step is logged only after its checkpoint and its validation, so the checkpoint holds the step's metrics too.
_STEP_METRICS_FILE = "urlvr_metrics.jsonl"


class RunDirectoryCallback(TrainerCallback):
    """Writes metrics that survive a resume, and exports the last model."""

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        self._directory = directory = run.output_directory and RunDirectory(run.output_directory)
        if not directory or self.options.overwrite or self.config.trainer.val_only or run.find_resume_directory():
            return
        # Metrics alone, from an attempt that ended before its first checkpoint, may be replaced.
        if directory.model.exists() or directory.get_finished_step():
            raise ConfigError(
                f"urlvr.out={directory.path} holds a model or a run's metrics, which this run would replace, since it "
                "has no checkpoint to resume from. Choose another directory, or add ++urlvr.overwrite=true."
            )

    def on_init_end(self) -> None:
        # The model of a finished run has been deleted, and no step remains that would export it.
        directory, store = self._directory, CandidateStore(self.run.checkpoint_root)
        is_finished = self.run.global_step >= self.run.total_steps
        if directory and is_finished and not directory.model.exists() and not store.restore_model(directory.path):
            (directory.path / SELECTION_FILE).unlink(missing_ok=True)
            self.run.export_model(directory.model)

    def on_fit_begin(self) -> None:
        run, trainer = self.run, self.config.trainer
        loggers = [trainer.logger] if isinstance(trainer.logger, str) else list(trainer.logger)
        paths = {self._directory.metrics} if self._directory else set()
        if "file" in loggers:  # verl's file logger erases its file on a resume, so ours replaces it.
            trainer.logger = [name for name in loggers if name != "file"]
            root = Path(os.getenv("VERL_FILE_LOGGER_ROOT", ".")).expanduser()
            default_path = root / trainer.project_name / f"{trainer.experiment_name}.jsonl"
            paths.add(Path(os.getenv("VERL_FILE_LOGGER_PATH", default_path)).absolute())
        # A run that only validates will not repeat the later steps, so they stay.
        last_step = sys.maxsize if trainer.val_only else run.global_step
        saved_metrics = run.checkpoint_directory / _STEP_METRICS_FILE
        run.metric_loggers.update({str(path): MetricsFile(path, last_step, saved_metrics) for path in paths})
        if self._directory and run.global_step and not trainer.val_only:
            resumed_metrics = read_metrics(self._directory.metrics).get(run.global_step, {})
            trainer.val_before_train &= get_validation_accuracy(resumed_metrics) is None

    def on_step_end(self, step: StepState) -> None:
        if self._directory and step.global_step >= self.run.total_steps:
            try:
                self.run.export_model(self._directory.model)
            except Exception as error:
                self.run.save_checkpoint()
                raise RunError(
                    f"The model could not be exported ({error}). Its weights are in {self.run.checkpoint_directory}, "
                    "which `python -m verl.model_merger` converts."
                ) from error
            # It describes the model that was just replaced.
            (self._directory.path / SELECTION_FILE).unlink(missing_ok=True)

    def on_checkpoint_save(self, step: StepState) -> None:
        MetricsFile(self.run.checkpoint_directory / _STEP_METRICS_FILE).log(step.metrics, step.global_step)

    def on_train_abort(self) -> None:
        if self._directory:
            self.run.export_model(self._directory.model)


class MethodStateCallback(TrainerCallback):
    """Saves each reward's state with every checkpoint, with a copy in the output directory, and restores it."""

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return any(part.reward.state_cls for part in method.parts)

    def on_dataset_load_end(self) -> None:
        directory = self.run.find_resume_directory()
        for part in self.run.method.parts:
            if directory and part.reward.state_cls:
                part.state = load_state(part.reward.state_cls, part.reward.name, directory)

    def on_checkpoint_save(self, step: StepState) -> None:
        self._save_states(self.run.checkpoint_directory)
        self._save_states(self.run.output_directory)

    def on_train_abort(self) -> None:
        self._save_states(self.run.output_directory)

    def _save_states(self, directory: Path | None) -> None:
        for part in self.run.method.parts:
            if directory and part.reward.state_cls:
                save_state(part.state, part.reward.name, directory)
