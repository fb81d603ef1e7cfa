"""Replace the training data's prompts with generated problems."""

import dataclasses
import uuid
from collections import defaultdict
from functools import partial
from typing import Any

from verl_urlvr.data import PLAIN_CHAT_TEMPLATE
from verl_urlvr.plugin.config.settings import get_setting
from verl_urlvr.plugin.rollout.records import Record, row_to_prompt
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.run_context import RunContext
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state
from verl_urlvr.rewards.timeout import reward_timeout
from verl_urlvr.tasks.curriculum import Curriculum, CurriculumState, Origin

_STATE_NAME = "curriculum"


class CurriculumCallback(TrainerCallback):
    """Generates each batch, reports the checker's verdicts to the curriculum, and checkpoints its state."""

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        self._curriculum = Curriculum(run.method, partial(get_setting, self.config))
        chat_template = get_setting(self.config, "data.apply_chat_template_kwargs.chat_template")
        self._is_base_model = chat_template == PLAIN_CHAT_TEMPLATE
        self._origins: dict[str, Origin] = {}
        self._discarded = defaultdict[str, list[bool]](list)

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return bool(method.options.task_names)

    def on_dataset_load_end(self) -> None:
        run, curriculum, data = self.run, self._curriculum, self.config.data
        # verl requires validation files, so a run without any names its training files.
        if self.config.trainer.test_freq > 0 or set(data.val_files) != set(data.train_files):
            rows = map(run.datasets[1].__getitem__, range(len(run.datasets[1])))
            curriculum.exclude_problems(
                {**(row.get("extra_info") or {}), "question": row_to_prompt(row, run.method).question} for row in rows
            )
        with self._limit_time():
            curriculum.check_difficulties(run.client.is_valid_prompt, is_base_model=self._is_base_model)
        if directory := run.find_resume_directory():
            curriculum.state = load_state(CurriculumState, _STATE_NAME, directory)
        run.generate_batch = self._generate_batch

    def on_rows_discard(self, keys: list[str]) -> None:
        """Count filtered groups too: without those that are all correct, the difficulty would not rise."""
        for key, extra_fields in zip(keys, batches.read_fields(keys, "extra_fields")[0] if keys else (), strict=True):
            if (is_correct := Record.from_extra_fields(extra_fields).is_correct) is not None:
                self._discarded[batches.parse_group_id(key)].append(is_correct)

    def on_advantage_end(self, step: StepState) -> None:
        graded = {g.id: step.correctness[g.id][: len(g.rollouts)] for g in step.groups if g.id in step.correctness}
        graded |= self._discarded
        self._discarded.clear()
        groups = ((origin, row) for group_id, row in graded.items() if (origin := self._origins.pop(group_id, None)))
        step.log_metrics(self._curriculum.observe_step(groups))

    def on_checkpoint_save(self, step: StepState) -> None:
        for directory in filter(None, (self.run.checkpoint_directory, self.run.output_directory)):
            save_state(self._curriculum.state, _STATE_NAME, directory)

    def _limit_time(self) -> Any:
        return reward_timeout.limit_call("The task generator", self.options.reward_timeout)

    def _generate_batch(self, count: int) -> Any:
        client, prompts = self.run.client, []
        for _ in range(count):
            with self._limit_time():
                prompt, origin = self._curriculum.sample_prompt(
                    client.is_valid_prompt, is_base_model=self._is_base_model
                )
            prompts.append(dataclasses.replace(prompt, group_id=str(uuid.uuid4())))
            self._origins[prompts[-1].group_id] = origin
        return client.dataset.build_batch(prompts).exclude("global_steps")
