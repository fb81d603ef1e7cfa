"""Batched sampling from a `transformers` causal language model."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from verl_urlvr.errors import ConfigError
from verl_urlvr.local.model import get_eos_token_ids
from verl_urlvr.local.request import Completion, Request
from verl_urlvr.local.sampling import SequenceState, sample_next_tokens

__all__ = ["Completion", "Request", "generate"]

# Tokens in one forward pass over prompts, which bounds its activations.
PREFILL_TOKENS = 2048
# Positions scored in one forward pass, which bounds its logits.
SCORED_TOKENS = 256

type _Batch = list[SequenceState]


@torch.no_grad()
def generate(
    model: PreTrainedModel,
    requests: Sequence[Request],
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    max_batch_size: int = 256,
    max_cache_bytes: int = 2 << 30,
    interrupted: Callable[[], bool] = lambda: False,
) -> list[Completion]:
    """Generate one completion per request, in order.

    Args:
        model: The model, in eval mode. The EOS tokens of its generation config end a response.
        tokenizer: Required for stop strings. Its EOS token also ends a response.
        max_cache_bytes: The limit on the KV cache of a batch. A batch of one request may exceed it.
        interrupted: Polled between tokens. Once it returns True, unfinished responses are returned as they are, with
            the finish reason "abort".

    Raises:
        ConfigError: A token id is outside the vocabulary, or a request has stop strings and `tokenizer` is None.
        FloatingPointError: A next-token distribution is not finite.
    """
    for request in requests:
        request.check_vocabulary(model.get_input_embeddings().num_embeddings)
        if request.stop and tokenizer is None:
            raise ConfigError("Stop strings are matched against decoded text: pass tokenizer= to generate().")
    eos_token_ids = get_eos_token_ids(model.generation_config, tokenizer)
    decode = None if tokenizer is None else lambda ids: tokenizer.decode(ids, skip_special_tokens=True)
    sequences = [SequenceState(request, eos_token_ids, decode) for request in requests]
    for batch in _build_batches(sequences, max_batch_size, max_cache_bytes // _compute_cache_bytes_per_token(model)):
        if interrupted():
            break
        _generate_batch(model, batch, interrupted)
    return [sequence.build_completion() for sequence in sequences]


def _compute_cache_bytes_per_token(model: PreTrainedModel) -> int:
    config = model.config.get_text_config()
    head_count = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return 2 * config.num_hidden_layers * head_count * head_size * model.dtype.itemsize


def _build_batches(sequences: _Batch, max_batch_size: int, max_tokens: int) -> Iterator[_Batch]:
    """Batch `sequences` in sorted order, which minimizes padding and makes equal prompts adjacent."""
    batch: _Batch = []
    max_new_tokens = 0
    for sequence in sorted(sequences, key=lambda item: (len(item.request.prompt_ids), tuple(item.request.prompt_ids))):
        width = len(sequence.request.prompt_ids) + max(max_new_tokens, sequence.request.max_tokens)
        if batch and (len(batch) == max_batch_size or (len(batch) + 1) * width > max_tokens):
            yield batch
            batch, max_new_tokens = [], 0
        batch.append(sequence)
        max_new_tokens = max(max_new_tokens, sequence.request.max_tokens)
    if batch:
        yield batch


class _BatchCache:
    """Store the KV cache and the attention mask of a left-padded batch."""

    def __init__(self, model: PreTrainedModel, size: int) -> None:
        self._model, self.device = model, model.device
        self._has_logits_to_keep = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._cache: Any = None
        self._mask = torch.zeros(size, 0, dtype=torch.long, device=model.device)

    def append_tokens(self, ids: Tensor, mask: Tensor, logit_count: int = 1) -> Tensor:
        """Run the model on `ids`, and return the logits of the last `logit_count` positions."""
        self._mask = torch.cat([self._mask, mask], dim=1)
        output = self._model(
            input_ids=ids,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1)[:, -ids.shape[1] :] - 1).clamp(min=0),
            past_key_values=self._cache,
            use_cache=True,
            **({"logits_to_keep": logit_count} if self._has_logits_to_keep else {}),
        )
        self._cache = output.past_key_values
        return output.logits[:, -logit_count:]

    def select_rows(self, indices: list[int]) -> None:
        """Keep the rows at `indices`, which may repeat."""
        if indices != list(range(len(self._mask))):
            index = torch.tensor(indices, device=self.device)
            self._cache.reorder_cache(index)
            self._mask = self._mask[index]


def _generate_batch(model: PreTrainedModel, sequences: _Batch, interrupted: Callable[[], bool]) -> None:
    prompts: dict[tuple[int, ...], int] = {}
    cache_rows = [prompts.setdefault(tuple(sequence.request.prompt_ids), len(prompts)) for sequence in sequences]
    cache = _BatchCache(model, len(prompts))
    logits = _prefill_prompts(cache, list(prompts), sequences, cache_rows)[cache_rows]
    while True:
        sample_next_tokens(logits, sequences)
        cache_rows = [row for row, sequence in zip(cache_rows, sequences, strict=True) if not sequence.finish_reason]
        sequences = [sequence for sequence in sequences if sequence.finish_reason is None]
        if not sequences or interrupted():
            return
        cache.select_rows(cache_rows)
        cache_rows = list(range(len(sequences)))
        ids = torch.tensor([sequence.token_ids[-1:] for sequence in sequences], device=model.device)
        logits = cache.append_tokens(ids, torch.ones_like(ids))[:, 0]


def _prefill_prompts(cache: _BatchCache, prompts: list[tuple[int, ...]], sequences: _Batch, rows: list[int]) -> Tensor:
    """Prefill each distinct prompt once, record requested prompt log-probs, and return the next-token logits."""
    width = max(map(len, prompts))
    ids = torch.tensor([(-1,) * (width - len(prompt)) + prompt for prompt in prompts], device=cache.device)
    ids, mask = ids.clamp(min=0), (ids >= 0).long()
    scored = [pair for pair in zip(sequences, rows, strict=True) if pair[0].request.prompt_logprobs is not None]
    chunk_size = max(1, (SCORED_TOKENS if scored else PREFILL_TOKENS) // len(prompts))
    for start in range(0, width, chunk_size):
        end = min(start + chunk_size, width)
        logits = cache.append_tokens(ids[:, start:end], mask[:, start:end], end - start if scored else 1)
        for sequence, row in scored:
            # The logits at a position predict the next token, so the last position has no target.
            targets = ids[row, start + 1 : end + 1]
            is_unpadded = mask[row, start:end][: len(targets)].bool()
            _append_prompt_log_probs(sequence, logits[row, : len(targets)][is_unpadded], targets[is_unpadded])
    return logits[:, -1]


def _append_prompt_log_probs(sequence: SequenceState, logits: Tensor, targets: Tensor) -> None:
    log_probs = logits.float().log_softmax(-1)
    count = sequence.request.prompt_logprobs
    tokens = log_probs.topk(min(count, log_probs.shape[-1])).indices if count else targets[:, None]
    if sequence.prompt_log_probs is None:
        sequence.prompt_log_probs = []
    for position_tokens, values in zip(tokens.tolist(), log_probs.gather(1, tokens).tolist(), strict=True):
        sequence.prompt_log_probs.append(dict(zip(position_tokens, values, strict=True)))
