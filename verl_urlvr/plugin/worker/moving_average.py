"""In the actor's worker: make verl's reference model a moving average of the policy.

Both models are sharded alike, so each rank updates its own shards, without communication.
"""

from pathlib import Path
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.fsdp._runtime_utils import _lazy_init

from verl_urlvr.errors import DataError

FILE_PREFIX = "urlvr_teacher_"


@torch.no_grad()
def update_average(teacher: Any, policy: Any, rate: float) -> None:
    """Set `teacher` to (1 - rate) * teacher + rate * policy. Either FSDP module may be offloaded."""
    for teacher_shard, policy_shard in zip(get_local_shards(teacher), get_local_shards(policy), strict=True):
        teacher_shard.lerp_(policy_shard.to(teacher_shard), rate)


def save_shards(teacher: Any, directory: Path) -> None:
    """Write this rank's shards of `teacher` to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    torch.save(get_local_shards(teacher), _get_shard_path(directory))


@torch.no_grad()
def load_shards(teacher: Any, directory: Path) -> None:
    """Restore what `save_shards` wrote.

    Raises:
        DataError: This rank's file is missing, or the model was sharded differently.
    """
    path, shards = _get_shard_path(directory), get_local_shards(teacher)
    saved_shards = torch.load(path, "cpu", mmap=True, weights_only=True) if path.exists() else []
    if [shard.shape for shard in saved_shards] != [shard.shape for shard in shards]:
        raise DataError(
            f"{path} is missing, or holds a teacher that was sharded differently. Resume with the number of ranks and "
            "the FSDP settings of the checkpoint."
        )
    for shard, saved_shard in zip(shards, saved_shards, strict=True):
        shard.copy_(saved_shard)


def get_local_shards(module: Any) -> list[torch.Tensor]:
    """Return views of this rank's parameter shards, at their stored precision.

    This frees the gathered parameters that FSDP keeps after a forward pass without a backward pass. The next forward
    pass would use them again, and so miss any change to the shards.
    """
    if isinstance(module, FullyShardedDataParallel):
        _lazy_init(module, module)
        handles: Any = module._all_handles
        for handle in handles:
            handle.reshard(handle.uses_sharded_strategy)
        return [handle.flat_param._local_shard.detach() for handle in handles]
    for submodule in module.modules():
        if isinstance(submodule, FSDPModule):
            submodule.reshard()
    return [parameter.detach().to_local() for parameter in module.parameters()]


def _get_shard_path(directory: Path) -> Path:
    return directory / f"{FILE_PREFIX}rank_{torch.distributed.get_rank()}_of_{torch.distributed.get_world_size()}.pt"
