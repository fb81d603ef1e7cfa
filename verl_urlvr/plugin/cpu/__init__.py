"""Training without a GPU: a verl platform named `cpu` and a rollout named `transformers`."""

import os
from types import ModuleType

from wrapt import register_post_import_hook

from verl_urlvr.plugin.cpu import unfused
from verl_urlvr.plugin.cpu.settings import PLATFORM, ROLLOUT


def install_cpu_support() -> None:
    """Register the rollout, and the platform if VERL_PLATFORM names it, as verl's modules get imported."""
    register_post_import_hook(_register_replica, "verl.workers.rollout.replica")
    register_post_import_hook(_register_adapter, "verl.workers.rollout.base")
    register_post_import_hook(unfused.record_forward_methods, "verl.models.transformers.monkey_patch")
    if os.environ.get("VERL_PLATFORM", "").strip().lower() == PLATFORM:
        from verl_urlvr.plugin.cpu import patches
        from verl_urlvr.plugin.cpu.platform import register_platform

        # If flash-attn can be imported, verl calls its Triton cross-entropy, whatever the tensor's device.
        os.environ["VERL_DISABLE_FLASH_ATTN_CE"] = "1"
        register_post_import_hook(_disable_fused_flash_cross_entropy, "verl.utils.experimental.torch_functional")
        register_platform()
        patches.install_patches()


def _disable_fused_flash_cross_entropy(module: ModuleType) -> None:
    """The torch backend of `use_fused_kernels` calls the same kernel, and ignores VERL_DISABLE_FLASH_ATTN_CE."""
    vars(module)["_FLASH_ATTN_CROSS_ENTROPY_AVAILABLE"] = False


def _register_replica(module: ModuleType) -> None:
    def load_replica_class() -> type:
        from verl_urlvr.plugin.cpu.replica import TransformersReplica

        return TransformersReplica

    module.RolloutReplicaRegistry.register(ROLLOUT, load_replica_class)


def _register_adapter(module: ModuleType) -> None:
    module._ROLLOUT_REGISTRY[ROLLOUT, "async"] = f"{__name__}.rollout.TransformersRollout"
