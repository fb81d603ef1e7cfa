"""The model being trained, as a reward sees it. verl backs it in training, `transformers` offline."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from verl_urlvr.answers.extraction import is_marker_token

type Tokens = Sequence[int]


def has_special_token(tokenizer: Any, text: str) -> bool:
    """Return whether `text` contains a control token, which would change the structure of a prompt."""
    return any(token in text for token in _list_special_tokens(tokenizer))


@functools.lru_cache(maxsize=4)
def _list_special_tokens(tokenizer: Any) -> set[str]:
    tokens = set(tokenizer.all_special_tokens)
    with contextlib.suppress(NotImplementedError):  # MistralCommonBackend has no added tokens.
        tokens.update(token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    return tokens


@functools.lru_cache(maxsize=4)
def _list_skipped_token_ids(tokenizer: Any) -> frozenset[int] | None:
    """Return the ids of the special tokens that are not markers, or None if no special token is a marker."""
    special_tokens = _list_special_tokens(tokenizer)
    skipped = [token for token in special_tokens if not is_marker_token(token)]
    return frozenset(tokenizer.convert_tokens_to_ids(skipped)) if len(skipped) < len(special_tokens) else None


def decode_response(tokenizer: Any, token_ids: Tokens) -> str:
    """Decode `token_ids` without special tokens, except for those that delimit reasoning or an answer."""
    if (skipped_ids := _list_skipped_token_ids(tokenizer)) is None:
        return tokenizer.decode(token_ids, skip_special_tokens=True)
    return tokenizer.decode([token_id for token_id in token_ids if token_id not in skipped_ids])


@functools.lru_cache(maxsize=1024)
def decode_prompt(tokenizer: Any, token_ids: tuple[int, ...]) -> str:
    """Decode `token_ids` with special tokens. The result is cached, since all rollouts of a prompt need it."""
    return tokenizer.decode(list(token_ids))


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The sampling parameters of `Policy.generate`.

    A `stop` string ends a response, which keeps it and counts as truncated. SGLang and TensorRT-LLM ignore `stop`.
    """

    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = -1
    stop: Sequence[str] = ()


@dataclass(frozen=True)
class Generation:
    """A generated response. `token_ids` includes the EOS token, and `text` does not."""

    text: str
    truncated: bool = False
    token_ids: Tokens = ()

    @classmethod
    def from_token_ids(cls, token_ids: Tokens, tokenizer: Any, eos_token_ids: Collection[int]) -> Self:
        # verl reports one stop reason for both cases, so only a missing EOS token shows truncation.
        ids = list(token_ids)
        return cls(decode_response(tokenizer, ids), not ids or ids[-1] not in eos_token_ids, ids)


class Policy(Protocol):
    """Generate first and score afterwards: in training, scoring puts the rollout engine to sleep."""

    tokenizer: Any
    context_length: int

    def encode_messages(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """Return the prompt for `messages`, under the chat template that training uses."""

    def generate(self, prompts: Sequence[Tokens], sampling: Sampling) -> list[Generation | None]:
        """Return one continuation per prompt, or None where the request failed. They are not trained on."""

    def compute_shared_log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> tuple[list[np.ndarray], int]:
        """Return `log_probs(pairs)`, computing prefixes that adjacent pairs share once, and the token count."""

    def log_probs(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> list[np.ndarray]:
        """Return, for each (context, continuation), the continuation's token log-probs at temperature 1."""
