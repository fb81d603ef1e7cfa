"""The reward manager. It receives one rollout at a time while generation continues, and does the per-response work."""

import dataclasses
import hashlib
import random
import traceback
from typing import Any

import numpy as np
from omegaconf import DictConfig
from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase
from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager
from verl.experimental.reward_loop.reward_manager.registry import REWARD_MANAGER

from verl_urlvr.checkers import correctness
from verl_urlvr.errors import UrlvrError
from verl_urlvr.plugin.config import selection
from verl_urlvr.plugin.config.settings import get_setting
from verl_urlvr.plugin.rollout.records import RECORD_KEY, TOKEN_DTYPE, TRAINING_COLUMN, Record, row_to_prompt
from verl_urlvr.rewards import Generation, Group, registry
from verl_urlvr.rewards.policy import decode_prompt
from verl_urlvr.rewards.timeout import reward_timeout
from verl_urlvr.rewards.validation import FLOAT32_MAX


class UrlvrRewardManager(RewardManagerBase):
    """Parses and grades each rollout. For training rollouts it returns a `Record` and a placeholder score."""

    def __init__(self, config: DictConfig, tokenizer: Any, compute_score: Any = None, **kwargs: Any) -> None:
        super().__init__(config, tokenizer, compute_score)
        selection.require_trainer(config)
        method = selection.build_method(config)
        assert method is not None
        self.method, self.parser = method, method.build_parser(tokenizer)
        self.eos_token_ids = set(config[selection.RUN_LIMITS_KEY].eos_token_ids)
        filter_keys = ("algorithm.filter_groups.enable", "trainer.v1.sampler.custom_sampler.path")
        self.is_filtered = any(get_setting(config, key) for key in filter_keys)
        has_custom_scorer = get_setting(config, "reward.custom_reward_function.path")
        self.validator = NaiveRewardManager(config, tokenizer, compute_score, **kwargs) if has_custom_scorer else None

    async def run_single(self, data: Any) -> dict[str, Any]:
        item, timeout = data[-1:][0], self.method.options.reward_timeout
        is_training = TRAINING_COLUMN in item.non_tensor_batch
        if not is_training and self.validator:
            with reward_timeout.limit_call("reward.custom_reward_function", timeout):
                return await self.validator.run_single(data)

        def score_rollout() -> dict[str, Any]:
            with reward_timeout.limit_call(f"The reward {self.method.name}" if is_training else "Validation", timeout):
                return self._score_training_rollout(item) if is_training else self._score_validation_rollout(item)

        return await self.loop.run_in_executor(None, score_rollout)

    def _parse_item(self, item: Any) -> tuple[Record, list[int]]:
        """Return the rollout's record, without rewards, and the prompt's tokens."""
        row = item.non_tensor_batch
        prompt, prompt_ids = row_to_prompt(row, self.method), item.batch["prompts"][: row["prompt_len"]].tolist()
        response_ids = item.batch["responses"][: row["response_len"]].tolist()
        (rollout,) = self.parser.parse_responses(
            [Generation.from_token_ids(response_ids, self.tokenizer, self.eos_token_ids)],
            prompt_end=decode_prompt(self.tokenizer, tuple(prompt_ids)),
            question=prompt.question,
            first_index=int(row["session_id"]),
        )
        label = correctness.label_to_text((row.get("reward_model") or {}).get("ground_truth"))
        extra_info = {**(row.get("extra_info") or {}), "question": prompt.question}
        is_correct = correctness.is_correct(rollout, label, extra_info, self.method.options)
        return Record(rollout=rollout, prompt=prompt, label=label, is_correct=is_correct, part_results={}), prompt_ids

    def _score_validation_rollout(self, item: Any) -> dict[str, Any]:
        record, _ = self._parse_item(item)
        # verl takes a majority over `pred`, in which responses with no answer must not vote together.
        prediction = record.rollout.key or f"no answer {record.rollout.index}"
        accuracy = None if record.is_correct is None else float(record.is_correct)
        return {"reward_score": accuracy or 0.0, "reward_extra_info": {"acc": accuracy, "pred": prediction}}

    def _score_training_rollout(self, item: Any) -> dict[str, Any]:
        try:
            record = self._build_record(item)
        except Exception as error:
            # verl would log this and drop the row. The trainer raises it; the random score gets it past any filter.
            message = str(error) if isinstance(error, UrlvrError) else traceback.format_exc()
            return {"reward_score": random.random(), "reward_extra_info": {RECORD_KEY: message}}
        record = dataclasses.replace(record, stored_score=self._compute_placeholder(record))
        return {"reward_score": record.stored_score, "reward_extra_info": {RECORD_KEY: record.to_bytes()}}

    def _build_record(self, item: Any) -> Record:
        (record, prompt_ids), row = self._parse_item(item), item.non_tensor_batch
        group = Group.from_prompt(record.prompt, id=str(row["uid"]), rollouts=[record.rollout], prompt_ids=prompt_ids)
        context = self.method.build_context(int(row["global_steps"]))
        parts = (part for part in self.method.parts if part.is_per_rollout)
        results = {part.reward.name: part.score_groups([group], {group.id: record.label}, context) for part in parts}
        return dataclasses.replace(
            record,
            rollout=dataclasses.replace(record.rollout, token_ids=()),
            part_results=results,
            prompt_ids=np.asarray(prompt_ids, TOKEN_DTYPE).tobytes(),
            response_ids=np.asarray(record.rollout.token_ids, TOKEN_DTYPE).tobytes(),
        )

    def _compute_placeholder(self, record: Record) -> float:
        """Return the score that verl stores. For `filter_groups`, two are equal in float32 only if the rewards are."""
        parts, results = self.method.parts, record.part_results
        if all(part.is_per_rollout for part in parts):
            total = sum(part.weight * float(results[part.reward.name].scores[0][0]) for part in parts)
            # verl would drop a rollout whose score overflows. The trainer raises the error for this sum.
            return min(max(total, -FLOAT32_MAX), FLOAT32_MAX)
        if not self.is_filtered:  # The likeliest reward of a vote or a judge, which the trainer then need not write.
            return float(record.rollout.key is not None)
        identity = repr((record.rollout.key, [result.scores for result in results.values()]))
        return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:3]) / 2**24


for _name in registry.list_names():
    REWARD_MANAGER.setdefault(_name, UrlvrRewardManager)
