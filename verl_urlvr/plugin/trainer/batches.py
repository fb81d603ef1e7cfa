"""Read and write the rows of verl's training batch in TransferQueue."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import transfer_queue as tq
from tensordict import TensorDict

PARTITION = "train"


def format_row_key(group_id: str, rollout_index: int) -> str:
    """Return verl's key for the first and only turn of a rollout."""
    return f"{group_id}_{rollout_index}_0"


def parse_group_id(row_key: str) -> str:
    """Return the `group_id` of a key from `format_row_key`."""
    return row_key.rsplit("_", 2)[0]


def split_rows(tensor: torch.Tensor) -> list[np.ndarray]:
    """Return the rows of a jagged or rectangular tensor, without copying."""
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    if tensor.is_nested and tensor.layout == torch.jagged and tensor.lengths() is None:
        return np.split(tensor.values().numpy(), tensor.offsets()[1:-1].numpy())
    return [row.numpy() for row in tensor.unbind()]


def to_jagged_tensor(rows: Iterable[Any], dtype: Any) -> torch.Tensor:
    arrays = [np.asarray(row) for row in rows]
    offsets = torch.tensor([0, *np.cumsum([len(array) for array in arrays]).tolist()])
    return torch.nested.nested_tensor_from_jagged(torch.from_numpy(np.concatenate(arrays)).to(dtype), offsets)


def read_fields(keys: Sequence[str], *names: str, partition: str = PARTITION) -> list[list[Any]]:
    """Return each field's rows: NumPy arrays for a tensor field, and otherwise the stored objects."""
    data = tq.kv_batch_get(keys=list(keys), partition_id=partition, select_fields=list(names))
    return [
        split_rows(column) if isinstance(column, torch.Tensor) else [getattr(cell, "data", cell) for cell in column]
        for column in (data[name] for name in names)
    ]


def write_fields(keys: Sequence[str], dtype: Any, **fields: Iterable[Any]) -> None:
    """Write tensor fields. `dtype` must be the field's existing one: TransferQueue only logs a mismatch."""
    tensors = {name: to_jagged_tensor(rows, dtype) for name, rows in fields.items()}
    tq.kv_batch_put(keys=list(keys), partition_id=PARTITION, fields=TensorDict(tensors, batch_size=len(keys)))
