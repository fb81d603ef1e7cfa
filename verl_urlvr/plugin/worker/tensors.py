"""Helpers for verl's batches in a worker."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NonTensorData, TensorDict


def get_settings(data: TensorDict) -> dict[str, Any]:
    """Return the values that apply to the whole batch."""
    return {name: value.data for name, value in data.items() if isinstance(value, NonTensorData)}


def to_jagged(rows: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return `rows` as one jagged tensor on their device."""
    offsets = torch.tensor([0, *map(len, rows)]).cumsum(0).to(rows[0].device)
    # Without max_seqlen, `to_padded_tensor` pads each row to the sum of all lengths.
    return torch.nested.nested_tensor_from_jagged(torch.cat(list(rows)), offsets, max_seqlen=max(map(len, rows)))
