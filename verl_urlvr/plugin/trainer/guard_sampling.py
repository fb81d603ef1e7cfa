"""The guard's rollouts: anchor checks of the current model, and comparisons that load saved models into the engine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from verl_urlvr.checkers import correctness
from verl_urlvr.errors import RunError
from verl_urlvr.monitor import anchors
from verl_urlvr.monitor.comparison import ModelComparison
from verl_urlvr.plugin.config.seeding import derive_seed
from verl_urlvr.plugin.config.settings import get_setting
from verl_urlvr.plugin.rollout.records import row_to_prompt
from verl_urlvr.plugin.trainer.run_context import RunContext
from verl_urlvr.rewards import Rollout
from verl_urlvr.utils.logs import logger


@dataclass(frozen=True)
class ScoredPrompt:
    """A prompt of a comparison, and the test that a response to it must pass."""

    prompt: anchors.Prompt
    is_match: Callable[[Rollout], bool | None]


class GuardSampler:
    """Samples outside verl's batch.

    Args:
        get_model_path: Returns the directory of a step's model.

    Attributes:
        token_count: The tokens sampled so far.
    """

    def __init__(self, run: RunContext, get_model_path: Callable[[int], Path]) -> None:
        self._run, self._get_model_path, self.token_count = run, get_model_path, 0

    def encode_prompt(self, messages: anchors.Conversation) -> anchors.Prompt | None:
        """Return the tokens of `messages`, or None if they are not all text or are too long."""
        client = self._run.client
        if not all(isinstance(message["content"], str) for message in messages):
            return None
        prompt = client.policy.encode_messages(messages)
        return prompt if len(prompt) <= min(client.max_prompt_length, client.policy.context_length - 1) else None

    def sample_anchors(self, prompts: Sequence[anchors.Prompt], seeds: Sequence[int]) -> list[Rollout | None]:
        """Sample from the current model as training does. None stands for a failed request."""
        try:
            return self._sample_rollouts(prompts, seeds, is_validation=False)
        except RunError as error:  # Not fatal: if the engine is broken, training raises its own error.
            logger.warning(f"The guard could not sample its anchors. {error}")
            return [None] * len(prompts)

    def read_labelled_prompts(self, count: int) -> list[ScoredPrompt]:
        """Return up to `count` gradable validation prompts, or none if the user gave no validation data."""
        config, method, scored_prompts = self._run.config, self._run.method, []
        # verl requires validation files, so a run without any names its training files.
        is_training_data = _list_files(config.data.val_files) == _list_files(config.data.train_files)
        has_validation = config.trainer.test_freq > 0 or not is_training_data
        if not has_validation or get_setting(config, "reward.custom_reward_function.path"):
            return []
        for row in anchors.sample_distinct_rows(self._run.datasets[1], count, method.options.seed):
            label = correctness.label_to_text((row.get("reward_model") or {}).get("ground_truth"))
            extra_info = {**(row.get("extra_info") or {}), "question": row_to_prompt(row, method).question}
            if correctness.is_gradable(label, extra_info) and (prompt := self.encode_prompt(list(row["raw_prompt"]))):
                is_correct = partial(correctness.is_correct, label=label, extra_info=extra_info, options=method.options)
                scored_prompts.append(ScoredPrompt(prompt, is_correct))
        return scored_prompts

    def build_comparison(self, prompts: Sequence[ScoredPrompt], round_size: int) -> ModelComparison:
        """Return a comparison on `prompts`, sampled as validation is. Use it only while the engine is sleeping."""
        sampling = self._run.config.actor_rollout_ref.rollout.val_kwargs
        max_samples = None if sampling.temperature > 0 else len(prompts)
        return ModelComparison(partial(self._score_samples, prompts), round_size, max_samples)

    def _score_samples(self, prompts: Sequence[ScoredPrompt], step: int, indexes: range) -> list[float]:
        run, selected = self._run, [prompts[index % len(prompts)] for index in indexes]
        seeds = [derive_seed(run.method.options.seed, "comparison", index) for index in indexes]
        with run.use_rollout_engine(None if step == run.global_step else self._get_model_path(step)):
            rollouts = self._sample_rollouts([item.prompt for item in selected], seeds, is_validation=True)
        pairs = zip(selected, rollouts, strict=True)
        return [float(bool(item.is_match(rollout))) if rollout else math.nan for item, rollout in pairs]

    def _sample_rollouts(
        self, prompts: Sequence[anchors.Prompt], seeds: Sequence[int], *, is_validation: bool
    ) -> list[Rollout | None]:
        rollouts = self._run.client.policy.sample_rollouts(prompts, seeds, is_validation=is_validation)
        self.token_count += sum(len(rollout.token_ids) for rollout in rollouts if rollout)
        return rollouts


def _list_files(files: str | Sequence[str]) -> set[str]:
    return {files} if isinstance(files, str) else set(files)
