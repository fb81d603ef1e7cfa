"""Pack sequences with common prefixes as a tree, so that one forward pass computes each shared token once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Pair = tuple[Any, Any]

# The limit on a pack's tokens beyond its longest sequence, and on its targets.
# It bounds its attention mask, which is dense, and its logits.
MAX_EXTRA_TOKENS = 2048

# Models in which tokens interact only through attention, and whose positions come only from `position_ids`.
MODEL_TYPES = frozenset({"llama", "mistral", "mixtral", "olmo2", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"})


@dataclass(frozen=True)
class Pack:
    """Store a tree of tokens in depth-first order: token i attends to token j if j <= i < ends[j].

    Attributes:
        logit_indexes: For each target, the index of the token whose logits predict it.
        targets: The scored tokens: the concatenation of all continuations.
    """

    tokens: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    logit_indexes: np.ndarray
    targets: np.ndarray


def get_unsupported_reason(config: Any, length: int) -> str | None:
    """Return why a model with `config` cannot score packed sequences of `length` tokens, or None if it can."""
    if config.model_type not in MODEL_TYPES:
        return f"the model type {config.model_type} is not one of {', '.join(sorted(MODEL_TYPES))}"
    if (getattr(config, "sliding_window", None) or length) < length:
        return f"the model attends within a window of {config.sliding_window} tokens"
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        return "the model's position encoding changes with the length of a batch"
    return None


def get_max_sequence_length(pairs: Iterable[Pair]) -> int:
    """Return the length of the longest context plus continuation, or 0 if `pairs` is empty."""
    return max((len(context) + len(continuation) for context, continuation in pairs), default=0)


def count_unshared_tokens(pairs: Iterable[Pair]) -> int:
    """Count the forward tokens of scoring each pair separately. The last token of a pair is not an input."""
    return sum(len(context) + len(continuation) - 1 for context, continuation in pairs)


def get_common_prefix_length(first: Any, second: Any) -> int:
    """Return the number of leading tokens that are equal in both sequences."""
    length = min(len(first), len(second))
    mismatches = np.flatnonzero(np.asarray(first[:length]) != np.asarray(second[:length]))
    return int(mismatches[0]) if len(mismatches) else length


def build_packs(pairs: Iterable[Pair], max_extra_tokens: int = MAX_EXTRA_TOKENS) -> list[Pack]:
    """Pack (context, continuation) `pairs` in order. Each shares its common prefix with the preceding pair."""
    packs, builder = [], _PackBuilder()
    for context, continuation in pairs:
        ids = np.concatenate([context, continuation]).astype(np.int64)
        if not builder.add_sequence(ids, len(continuation), max_extra_tokens):
            packs.append(builder.build_pack())
            builder = _PackBuilder()
            builder.add_sequence(ids, len(continuation), max_extra_tokens)
    return [*packs, builder.build_pack()] if builder.size else packs


def split_by_pair(values: Sequence[np.ndarray], pairs: Sequence[Pair]) -> list[np.ndarray]:
    """Convert `values`, one array of target values per pack, to one array per pair."""
    ends = np.cumsum([len(continuation) for _, continuation in pairs])
    return np.split(np.concatenate(values), ends[:-1]) if len(pairs) else []


class _PackBuilder:
    def __init__(self) -> None:
        self.size = self._max_depth = self._target_count = 0
        # The latest sequence's tokens, and the index of each in the pack.
        self._ids = self._path = np.zeros(0, np.int64)
        self._parts: list[tuple[np.ndarray, ...]] = []
        self._closed_branches: list[tuple[np.ndarray, int]] = []

    def add_sequence(self, ids: np.ndarray, target_count: int, max_extra_tokens: int) -> bool:
        """Add a sequence whose last `target_count` tokens are scored. Return False if it exceeds the pack's limits."""
        inputs = ids[:-1]
        prefix_length, max_depth = get_common_prefix_length(self._ids, inputs), max(self._max_depth, len(inputs))
        size = self.size + len(inputs) - prefix_length
        if self.size and max(size - max_depth, self._target_count + target_count) > max_extra_tokens:
            return False
        self._closed_branches.append((self._path[prefix_length:].copy(), self.size))
        self._ids, self._path = inputs, np.concatenate([self._path[:prefix_length], np.arange(self.size, size)])
        logit_indexes, targets = self._path[len(inputs) - target_count :], ids[len(ids) - target_count :]
        part = (inputs[prefix_length:], np.arange(prefix_length, len(inputs)), logit_indexes, targets)
        self._parts.append(tuple(array.copy() for array in part))
        self.size, self._max_depth, self._target_count = size, max_depth, self._target_count + target_count
        return True

    def build_pack(self) -> Pack:
        ends = np.full(self.size, self.size)
        for nodes, end in self._closed_branches:
            ends[nodes] = end
        tokens, positions, logit_indexes, targets = map(np.concatenate, zip(*self._parts, strict=True))
        return Pack(tokens, positions, ends, logit_indexes, targets)
