"""The CPU as a verl platform."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry

from verl_urlvr.plugin.cpu import device
from verl_urlvr.plugin.cpu.settings import PLATFORM


def register_platform() -> None:
    """Add the platform to verl's registry."""
    PlatformRegistry.register(PLATFORM)(CpuPlatform)


class CpuPlatform(PlatformBase):
    device_name = "cpu"
    vendor_name = "cpu"

    @property
    def device_module(self) -> ModuleType:
        return device

    def is_available(self) -> bool:
        return True

    def current_device(self) -> str:
        # verl passes this to Tensor.to, where an index would mean a GPU.
        return "cpu"

    def device_count(self) -> int:
        return 1

    def manual_seed(self, seed: int) -> None:
        device.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    # verl counts only GPUs and NPUs when it places workers, so each rank reserves a logical GPU.
    def ray_resource_name(self) -> str:
        return "GPU"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def ray_noset_envvars(self) -> list[str]:
        return []

    def is_ipc_supported(self) -> bool:
        return False

    @contextmanager
    def nvtx_range(self, msg: str) -> Iterator[None]:
        yield

    def _ignore_call(self, *args: object, **kwargs: object) -> None:
        """There is no device to select, wait for, tune or profile."""

    set_device = synchronize = set_allocator_settings = empty_cache = _ignore_call
    profiler_start = profiler_stop = cudart = _ignore_call
