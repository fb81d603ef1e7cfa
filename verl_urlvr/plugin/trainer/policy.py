"""The policy of a running verl trainer."""

import asyncio
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from verl.utils import tensordict_utils

from verl_urlvr.errors import RunError
from verl_urlvr.local import prefix_tree
from verl_urlvr.plugin.config import selection
from verl_urlvr.plugin.config.seeding import SeedSequence
from verl_urlvr.plugin.cpu import settings as cpu_settings
from verl_urlvr.plugin.trainer.batches import split_rows, to_jagged_tensor
from verl_urlvr.plugin.worker import shared_prefixes
from verl_urlvr.rewards import Generation, Rollout, Sampling
from verl_urlvr.rewards.policy import Tokens, decode_prompt
from verl_urlvr.rewards.response_parser import ResponseParser
from verl_urlvr.rewards.timeout import reward_timeout
from verl_urlvr.utils.logs import logger, warn_once

# The rollout engines known to have a `seed` among their sampling parameters.
_SEEDABLE_ENGINES = ("vllm", cpu_settings.ROLLOUT)
# verl starts the other engines without the tokenizer that stop strings need.
_ENGINES_WITH_STOP_STRINGS = ("vllm", cpu_settings.ROLLOUT)


class VerlPolicy:
    """Generates on the rollout engine and scores on the actor. Scoring puts the engine to sleep for the step.

    Attributes:
        sampled_token_count: The tokens sampled for training since the trainer last logged them.
    """

    def __init__(self, trainer: Any, parser: ResponseParser) -> None:
        limits = trainer.config[selection.RUN_LIMITS_KEY]
        self.tokenizer, self.context_length, self.is_sleeping = trainer.tokenizer, limits.context_length, False
        self._trainer, self._parser, self._eos_token_ids = trainer, parser, set(limits.eos_token_ids)
        self.sampled_token_count = 0
        # The model of the last `wake_up`, and whether the teacher's weights have replaced it since.
        self._model: str | None = None
        self._has_teacher_weights = False
        self._rollout_config = rollout = trainer.config.actor_rollout_ref.rollout
        self.seed_sequence = SeedSequence(rollout.seed) if rollout.name == cpu_settings.ROLLOUT else None

    def encode_messages(self, messages: Sequence[Mapping[str, Any]], **template_kwargs: Any) -> list[int]:
        settings = {**self._trainer.config.data.get("apply_chat_template_kwargs", {}), **template_kwargs}
        settings["return_dict"] = False
        return self.tokenizer.apply_chat_template(list(messages), add_generation_prompt=True, **settings)

    def generate(
        self, prompts: Sequence[Tokens], sampling: Sampling, *, is_teacher: bool = False
    ) -> list[Generation | None]:
        # Without max_tokens, a long prompt would get only what remains of the training budget.
        params = {"max_tokens": sampling.max_tokens, "temperature": sampling.temperature, "top_p": sampling.top_p}
        params |= {"top_k": sampling.top_k, "repetition_penalty": 1.0}
        can_stop = sampling.stop and self._rollout_config.name in _ENGINES_WITH_STOP_STRINGS
        stop = {"stop": list(sampling.stop)} if can_stop else {}
        outputs = self.send_requests(prompts, {**params, **stop}, is_teacher=is_teacher)
        return [output and self._decode_output(output) for output in outputs]

    def sample_rollouts(
        self, prompts: Sequence[Tokens], seeds: Sequence[int] | None = None, *, is_validation: bool = False
    ) -> list[Rollout | None]:
        """Sample and parse as training does, or validation, outside verl's batch. None stands for a failed request.

        A request with its own seed does not consume training's random numbers.
        """
        config = self._rollout_config
        sampling = config.val_kwargs if is_validation else config
        params = {name: sampling[name] for name in ("temperature", "top_p", "top_k")}
        params.update(max_tokens=config.response_length, repetition_penalty=1.0)
        outputs = self.send_requests(prompts, params, seeds if config.name in _SEEDABLE_ENGINES else None)
        prompt_ends = (decode_prompt(self.tokenizer, tuple(prompt)) for prompt in prompts)
        return [
            output and self._parser.parse_responses([self._decode_output(output)], prompt_end=prompt_end)[0]
            for prompt_end, output in zip(prompt_ends, outputs, strict=True)
        ]

    def send_requests(
        self,
        prompts: Sequence[Tokens],
        sampling_params: dict[str, Any],
        seeds: Sequence[int] | None = None,
        *,
        is_teacher: bool = False,
    ) -> list[Any]:
        """Send one generation request per prompt, to the policy or to the teacher.

        Returns:
            One `TokenOutput` per prompt, or None for a failed request.

        Raises:
            RunError: The rollout engine is sleeping, or `len(prompts) > 1` and every request failed.
        """
        if self.is_sleeping:
            raise RunError("A reward asked to generate after the policy had scored. Generate first, then score.")
        if prompts:
            self.select_weights(is_teacher=is_teacher)
        if not seeds and self.seed_sequence:
            seeds = self.seed_sequence.generate_seeds(self._trainer.global_steps, "policy", len(prompts))
        requests = [
            (list(map(int, ids)), sampling_params | ({"seed": seeds[index]} if seeds else {}))
            for index, ids in enumerate(prompts)
        ]
        with reward_timeout.suspend_timer():
            outputs = asyncio.run(self._gather_outputs(requests))
        if errors := [output for output in outputs if isinstance(output, BaseException)]:
            if len(errors) == len(outputs) > 1:
                raise RunError(f"Every request to the rollout engine failed: {errors[0]}") from errors[0]
            logger.warning(f"{len(errors)} of {len(outputs)} requests to the rollout engine failed. First: {errors[0]}")
        outputs = [None if isinstance(output, BaseException) or not output.token_ids else output for output in outputs]
        self.sampled_token_count += sum(len(output.token_ids) for output in outputs if output)
        return outputs

    async def _gather_outputs(self, requests: list[tuple[list[int], dict[str, Any]]]) -> list[Any]:
        """Return the output or the error of each prompt and its sampling parameters."""
        is_synchronous = self._trainer.config.trainer.v1.trainer_mode == "sync"
        if self._rollout_config.name == cpu_settings.ROLLOUT and is_synchronous and requests:
            # verl's client makes three Ray calls per request, which take longer than a small model's response.
            servers = self._trainer.llm_server_manager.server_handles
            batches = itertools.batched(requests, math.ceil(len(requests) / len(servers)))
            calls = (server.generate_batch.remote(list(batch)) for server, batch in zip(servers, batches, strict=False))
            return list(itertools.chain.from_iterable(await asyncio.gather(*calls)))
        client = self._trainer.get_llm_client()
        calls = (client.generate(uuid.uuid4().hex, prompt_ids=ids, sampling_params=params) for ids, params in requests)
        return await asyncio.gather(*calls, return_exceptions=True)

    def wake_up(self, model: str | None = None) -> None:
        """Wake the engine with the actor's weights, or with those of `model`, until it next sleeps."""
        self._sync_weights(model, is_teacher=False)

    def select_weights(self, *, is_teacher: bool) -> None:
        """Give the engine the teacher's weights, or those that it had before them. No request may be running."""
        if is_teacher != self._has_teacher_weights:
            self._sync_weights(self._model, is_teacher=is_teacher)

    def mark_sleeping(self) -> None:
        """Record that the engine has discarded its weights."""
        self.is_sleeping, self._model, self._has_teacher_weights = True, None, False

    def _sync_weights(self, model: str | None, *, is_teacher: bool) -> None:
        with reward_timeout.suspend_timer():
            self._trainer.on_sample_end()  # verl updates only a sleeping engine.
            if is_teacher:
                self._trainer.actor_rollout_wg.urlvr_load_teacher_rollout_weights()
            elif model:
                self._trainer.actor_rollout_wg.urlvr_load_rollout_weights(model)
            self._trainer.checkpoint_manager.update_weights(self._trainer.global_steps)
        self.is_sleeping, self._model, self._has_teacher_weights = False, model, is_teacher

    def compute_shared_log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> tuple[list[np.ndarray], int]:
        workers, max_length = self._trainer.actor_rollout_wg, prefix_tree.get_max_sequence_length(pairs)
        if reason := shared_prefixes.get_unsupported_reason(self._trainer.config, workers, max_length):
            warn_once(f"Each prefix is read again for each continuation, which is several times slower: {reason}.")
            return self.log_probs(pairs), prefix_tree.count_unshared_tokens(pairs)
        with self._use_actor():
            return shared_prefixes.compute_log_probs(workers, pairs)

    def log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> list[np.ndarray]:
        return self.score_pairs(pairs, self._trainer.actor_rollout_wg.compute_log_prob)

    def score_pairs(self, pairs: Sequence[tuple[Tokens, Tokens]], run_model: Callable[[Any], Any]) -> list[np.ndarray]:
        """Return `log_probs(pairs)` under the model whose forward pass over a batch is `run_model`."""
        if not pairs:
            return []
        workers, padding_row = self._trainer.actor_rollout_wg, ([self.tokenizer.eos_token_id],) * 2
        rows = [*pairs, *[padding_row] * (-len(pairs) % workers.world_size)]
        sequences = [np.concatenate([context, continuation]).astype(np.int64) for context, continuation in rows]
        max_tokens = max(*map(len, sequences), self._rollout_config.log_prob_max_token_len_per_gpu or 0)
        tensors = {
            "input_ids": to_jagged_tensor(sequences, torch.int64),
            "position_ids": to_jagged_tensor((np.arange(len(ids)) for ids in sequences), torch.int64),
            "loss_mask": to_jagged_tensor((np.ones(len(continuation)) for _, continuation in rows), torch.int64),
        }
        settings = {"temperature": 1.0, "compute_loss": False, "calculate_entropy": False, "use_dynamic_bsz": True}
        data = tensordict_utils.get_tensordict(tensors, {**settings, "max_token_len_per_gpu": max_tokens})
        with self._use_actor():
            log_probs = split_rows(run_model(data)["log_probs"])
        return [row[len(context) - 1 : -1] for (context, _), row in zip(pairs, log_probs, strict=False)]

    @contextmanager
    def _use_actor(self) -> Iterator[None]:
        with reward_timeout.suspend_timer():
            self._trainer.on_sample_end()  # The actor needs the memory that the engine holds.
            yield

    def _decode_output(self, output: Any) -> Generation:
        return Generation.from_token_ids(output.token_ids, self.tokenizer, self._eos_token_ids)
