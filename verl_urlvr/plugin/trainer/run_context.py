"""What callbacks can see and do of a run. They never receive verl's trainer."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from verl.utils.checkpoint.checkpoint_manager import find_latest_ckpt_path

from verl_urlvr.checkers.registry import has_verbatim_answer
from verl_urlvr.monitor.stop_record import StopRecord
from verl_urlvr.plugin.config.settings import set_setting
from verl_urlvr.plugin.trainer.rollout_client import VerlRolloutClient
from verl_urlvr.rewards import Context
from verl_urlvr.rewards.method import Method
from verl_urlvr.tasks.registry import get_task


class RunContext:
    """A run.

    Attributes:
        client: Available once the data has loaded.
        metric_loggers: Loggers, by name, that are added to verl's when it creates them.
        generate_batch: If set, it returns verl's batch of a number of prompts, which replaces the data loader's.
    """

    client: VerlRolloutClient

    def __init__(self, trainer: Any, config: DictConfig, method: Method) -> None:
        self.config, self.method, self._trainer = config, method, trainer
        self.output_directory = Path(method.options.out) if method.options.out else None
        self.checkpoint_root = Path(os.path.abspath(config.trainer.default_local_dir))
        self.stop_record_directory = self.output_directory or self.checkpoint_root
        self.metric_loggers: dict[str, Any] = {}
        self.generate_batch: Callable[[int], Any] | None = None

    @property
    def global_step(self) -> int:
        return self._trainer.global_steps

    @property
    def total_steps(self) -> int:
        return self._trainer.total_training_steps

    @property
    def steps_per_epoch(self) -> int:
        return self._trainer.steps_per_epoch

    @property
    def tokenizer(self) -> Any:
        return self._trainer.tokenizer

    @property
    def is_multimodal(self) -> bool:
        return bool(self._trainer.processor)

    @property
    def datasets(self) -> tuple[Any, Any]:
        """verl's training and validation data sets."""
        return self._trainer.train_dataset, self._trainer.val_dataset

    @property
    def workers(self) -> Any:
        """The actor's worker group."""
        return self._trainer.actor_rollout_wg

    @property
    def checkpoint_directory(self) -> Path:
        """The directory of the current step's checkpoint."""
        return self.checkpoint_root / f"global_step_{self.global_step}"

    def find_resume_directory(self) -> Path | None:
        """Return the checkpoint that the run resumes from. Valid until the run saves another."""
        trainer = self.config.trainer
        if trainer.resume_mode == "resume_path":
            return Path(trainer.resume_from_path)
        path = find_latest_ckpt_path(str(self.checkpoint_root)) if trainer.resume_mode == "auto" else None
        return path and Path(path)

    def get_column(self, name: str) -> Any:
        """Return a column of the training data, or None if it has none or is a custom data set without verl's table."""
        table: Any = getattr(self._trainer.train_dataset, "dataframe", None)
        return table[name] if name in getattr(table, "column_names", ()) else None

    def resolve_answer_type(self) -> None:
        """Default `urlvr.answer_type` to "exact" if a training problem's checker needs that, for every process."""
        options = self.method.options
        if "answer_type" in options.model_fields_set:
            return
        generated = [get_task(name).sample_problem(random.Random(0), 1, 1) for name in options.task_names]
        if any(has_verbatim_answer(row or {}) for row in generated or self.get_column("extra_info") or ()):
            self.method.options = options.model_copy(update={"answer_type": "exact"})
            set_setting(self.config, "urlvr.answer_type", "exact")

    def build_reward_context(self) -> Context:
        client, timeout = self.client, self.method.options.reward_timeout
        return self.method.build_context(
            self.global_step, client.policy, timeout, teacher=client.teacher, sampling=client.sampling
        )

    def export_model(self, directory: Path) -> None:
        """Write the policy, with any LoRA adapter merged, to a directory that `transformers` loads."""
        self.workers.urlvr_export_model(str(directory))

    @contextmanager
    def use_rollout_engine(self, model: Path | None) -> Iterator[None]:
        """Wake the sleeping engine for the block, with the weights in `model`, or with the policy's if that is None."""
        self.client.policy.wake_up(str(model) if model else None)
        try:
            yield
        finally:
            self._trainer.on_sample_end()

    def save_checkpoint(self) -> None:
        self._trainer._save_checkpoint()

    def set_total_steps(self, step: int) -> None:
        """Make `step` the last. verl logs it, and then leaves its loop."""
        self._trainer.total_training_steps = step

    def stop_training(self, record: StopRecord) -> None:
        """Make the current step the last, and keep the same command from training on."""
        record.write_record(self.stop_record_directory)
        self.set_total_steps(self.global_step)
        # Not through the logger, whose messages `urlvr train` shows: it prints this one from the file.
        print(f"[urlvr stopped] {record.message}", flush=True)
