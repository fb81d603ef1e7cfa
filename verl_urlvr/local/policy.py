"""The policy, backed by `transformers` in this process."""

import copy
import os
import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from verl_urlvr.data.chat import get_chat_template, load_tokenizer
from verl_urlvr.errors import DataError
from verl_urlvr.local import prefix_tree
from verl_urlvr.local.model import get_context_length, get_eos_token_ids, load_config
from verl_urlvr.rewards.policy import Generation, Sampling, Tokens
from verl_urlvr.utils.optional_packages import require_model_packages

with require_model_packages("Running a model"):
    import torch
    from transformers import AutoModelForCausalLM

    from verl_urlvr.local import generation, tree_attention
    from verl_urlvr.local.token_statistics import compute_token_statistics

# Tokens per forward pass, which bounds the logits held at once.
_CHUNK_TOKENS = 512


class LocalPolicy:
    """Implement `Policy` with a `transformers` model, on a GPU if one is available."""

    def __init__(self, model: str, *, style: str = "auto", seed: int = 0) -> None:
        config = load_config(model)
        self.tokenizer = load_tokenizer(model)
        self.context_length = get_context_length(config)
        self._template_kwargs: dict[str, Any] = {"chat_template": get_chat_template(self.tokenizer, style)}
        self._seed_rng = random.Random(seed)
        device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
        self.model = AutoModelForCausalLM.from_pretrained(os.path.expanduser(model), dtype=dtype).to(device).eval()

    def encode_messages(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """Return the token ids of `messages` under the chat template, with the generation prompt."""
        settings = {**self._template_kwargs, "return_dict": False}
        return self.tokenizer.apply_chat_template(list(messages), add_generation_prompt=True, **settings)

    def copy_with_template_kwargs(self, template_kwargs: Mapping[str, Any]) -> Self:
        """Return a policy that shares this model, and passes `template_kwargs` to the chat template."""
        policy = copy.copy(self)
        policy._template_kwargs = {**self._template_kwargs, **template_kwargs}
        return policy

    def generate(self, prompts: Sequence[Tokens], sampling: Sampling) -> list[Generation | None]:
        """Sample one response per prompt, or None for a prompt that fills the context."""
        requests = {
            index: generation.Request(
                prompt_ids=list(map(int, ids)),
                max_tokens=min(sampling.max_tokens, self.context_length - len(ids)),
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                top_k=sampling.top_k,
                stop=tuple(sampling.stop),
                seed=self._seed_rng.getrandbits(63),
            )
            for index, ids in enumerate(prompts)
            if len(ids) < self.context_length
        }
        completions = generation.generate(self.model, list(requests.values()), tokenizer=self.tokenizer)
        eos_token_ids = get_eos_token_ids(self.tokenizer, self.model.generation_config)
        results: list[Generation | None] = [None] * len(prompts)
        for index, completion in zip(requests, completions, strict=True):
            results[index] = Generation.from_token_ids(completion.token_ids, self.tokenizer, eos_token_ids)
        return results

    def compute_shared_log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> tuple[list[np.ndarray], int]:
        """Return `log_probs(pairs)` and the forward token count, sharing prefixes if the model supports it."""
        if prefix_tree.get_unsupported_reason(self.model.config, prefix_tree.get_max_sequence_length(pairs)):
            return self.log_probs(pairs), prefix_tree.count_unshared_tokens(pairs)
        packs = prefix_tree.build_packs(pairs)
        values = [tree_attention.compute_pack_log_probs(self.model, pack, self.model.device) for pack in packs]
        return prefix_tree.split_by_pair(values, pairs), sum(len(pack.tokens) for pack in packs)

    def log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> list[np.ndarray]:
        """Return the log-probability of each continuation token of each (context, continuation) pair."""
        return [self.compute_statistics(*pair, ["log_prob"])["log_prob"] for pair in pairs]

    @torch.inference_mode()
    def compute_statistics(
        self, context: Tokens, continuation: Tokens, names: Collection[str], temperature: float = 1.0
    ) -> dict[str, np.ndarray]:
        """Compute the token statistics in `names`, with one value per token of `continuation`.

        Raises:
            DataError: `context` and `continuation` together exceed the context length.
        """
        ids = torch.tensor([*context, *continuation], device=self.model.device)
        if len(ids) > self.context_length:
            raise DataError(
                f"A prompt and its response have {len(ids):,} tokens, which exceeds the model's context length of "
                f"{self.context_length:,}. Use a model with a longer context, or remove that problem."
            )
        cache, chunks = None, []
        for start in range(0, len(ids) - 1, _CHUNK_TOKENS):
            end = min(start + _CHUNK_TOKENS, len(ids) - 1)
            logit_count = max(0, end - max(start, len(context) - 1))
            input_ids = ids[None, start:end]
            output = self.model(input_ids, past_key_values=cache, use_cache=True, logits_to_keep=logit_count or 1)
            cache = output.past_key_values
            if logit_count:
                target_ids = ids[end - logit_count + 1 : end + 1]
                chunks.append(compute_token_statistics(output.logits[0, -logit_count:], target_ids, temperature, names))
        return {name: np.concatenate([chunk[name].cpu().numpy() for chunk in chunks]) for name in names}
