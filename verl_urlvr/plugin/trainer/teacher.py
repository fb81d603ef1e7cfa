"""The teacher of a running verl trainer. It is verl's reference model, or under LoRA the actor without its adapter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import transfer_queue as tq
from verl.utils import tensordict_utils

from verl_urlvr.errors import MissingInputError
from verl_urlvr.local import prefix_tree
from verl_urlvr.plugin.trainer.policy import VerlPolicy
from verl_urlvr.rewards import Generation, Sampling
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.policy import Tokens


class VerlTeacher:
    """A `Policy` that generates by replacing the weights in the engine of `policy`, and scores on the workers."""

    def __init__(self, trainer: Any, policy: VerlPolicy, method: Method) -> None:
        self.tokenizer, self.context_length = policy.tokenizer, policy.context_length
        self._trainer, self._policy, self._method = trainer, policy, method

    def encode_messages(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        return self._policy.encode_messages(messages, **self._method.options.teacher.chat_template_kwargs)

    def generate(self, prompts: Sequence[Tokens], sampling: Sampling) -> list[Generation | None]:
        if not self._method.can_teacher_generate:
            raise MissingInputError('This reward samples from the teacher. Declare needs=["teacher", "generate"].')
        return self._policy.generate(prompts, sampling, is_teacher=True)

    def compute_shared_log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> tuple[list[np.ndarray], int]:
        return self.log_probs(pairs), prefix_tree.count_unshared_tokens(pairs)

    def log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> list[np.ndarray]:
        def run_model(data: Any) -> Any:
            tensordict_utils.assign_non_tensor(data, no_lora_adapter=self._trainer.ref_in_actor)
            return self._run_model(data)

        return self._policy.score_pairs(pairs, run_model)

    def score_rows(self, batch: Any, settings: Mapping[str, Any]) -> None:
        """Run the teacher on verl's `batch` with `settings`. The outputs replace fields of those names in its rows."""
        settings = {**settings, "compute_loss": False, "no_lora_adapter": self._trainer.ref_in_actor}
        self._run_model(
            tq.KVBatchMeta(partition_id=batch.partition_id, keys=batch.keys, tags=batch.tags, extra_info=settings)
        )

    def _run_model(self, data: Any) -> Any:
        workers = self._trainer.actor_rollout_wg
        return workers.compute_log_prob(data) if self._trainer.ref_in_actor else workers.compute_ref_log_prob(data)
