"""A substitute for `torch.cuda`: the functions that verl calls on a device module, most of which `torch.cpu` lacks."""

# ruff: noqa: F401 (verl reads the imported names as attributes of this module)

import resource

import psutil
import torch
from torch import get_rng_state, manual_seed, set_rng_state
from torch.cpu import Event, Stream, current_stream, device_count, is_available, set_device, stream, synchronize


def get_device_name(device: torch.device | None = None) -> str:
    return "CPU"


def empty_cache() -> None:
    """Do nothing, since torch does not cache CPU memory."""


def memory_allocated(device: torch.device | None = None) -> int:
    return psutil.Process().memory_info().rss


def max_memory_allocated(device: torch.device | None = None) -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def mem_get_info(device: torch.device | None = None) -> tuple[int, int]:
    memory = psutil.virtual_memory()
    return memory.available, memory.total


memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated
