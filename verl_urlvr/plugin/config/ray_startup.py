"""Run code in the driver between verl's `ray.init` and the start of its trainer, which are in one function."""

from collections.abc import Callable
from typing import Any


def call_when_connected(callback: Callable[[], None]) -> None:
    """Call `callback` now if Ray is initialized, and otherwise after the next `ray.init`."""
    import ray

    if ray.is_initialized():
        callback()
        return
    original_init = ray.init

    def initialize_ray(*args: Any, **kwargs: Any) -> Any:
        ray.init = original_init
        context = original_init(*args, **kwargs)
        callback()
        return context

    ray.init = initialize_ray
