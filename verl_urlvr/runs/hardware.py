"""Detect the devices of a run, and derive verl's overrides and environment variables for them."""

from dataclasses import dataclass

from omegaconf import DictConfig

from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin import launcher
from verl_urlvr.plugin.config import cluster_checks
from verl_urlvr.plugin.cpu import settings as cpu_settings

_DEFAULT_GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Hardware:
    """`ranks` is per node. `address` is that of the user's Ray cluster, where the run joins one."""

    cpu: bool
    ranks: int
    address: str | None = None

    @classmethod
    def detect_hardware(cls, *, cpu: bool, ranks: int | None) -> "Hardware":
        """Select the Ray cluster if there is one, otherwise the local GPUs, otherwise the CPU.

        Args:
            cpu: Select the CPU regardless.
            ranks: The user's `trainer.n_gpus_per_node`, or None.

        Raises:
            ConfigError: `ranks` exceeds the number of local GPUs.
        """
        if cpu:
            return cls(True, ranks or 1)
        import torch

        gpu_count, address = torch.cuda.device_count(), launcher.find_cluster_address()
        if address:
            return cls(False, ranks or gpu_count or _DEFAULT_GPUS_PER_NODE, address)
        if gpu_count and (ranks or 0) > gpu_count:
            raise ConfigError(f"trainer.n_gpus_per_node={ranks} exceeds the {gpu_count} visible GPUs. Decrease it.")
        return cls(not gpu_count, ranks or gpu_count or 1)

    @property
    def overrides(self) -> list[str]:
        if self.cpu:
            return cpu_settings.overrides(self.ranks)
        return [
            f"trainer.n_gpus_per_node={self.ranks}",
            "actor_rollout_ref.actor.strategy=fsdp2",
            "actor_rollout_ref.ref.strategy=fsdp2",
            "critic.strategy=fsdp2",
            "actor_rollout_ref.rollout.name=vllm",
            "actor_rollout_ref.rollout.tensor_model_parallel_size=1",
        ]

    @property
    def environment(self) -> dict[str, str]:
        return cpu_settings.environment(self.ranks) if self.cpu else {}

    def check_requirements(self, config: DictConfig) -> None:
        """Raise ConfigError if this machine cannot run `config`. A cluster's nodes are checked after `ray.init`."""
        if self.address:
            return
        if config.trainer.nnodes > 1:
            raise ConfigError(
                f"trainer.nnodes={config.trainer.nnodes}, but no Ray cluster is running. Start one, or set RAY_ADDRESS."
            )
        if not self.cpu:
            cluster_checks.check_this_machine(config)

    def __str__(self) -> str:
        if self.address:
            return f"the Ray cluster at {self.address}"
        return "the CPU" if self.cpu else f"{self.ranks} GPU{'s' * (self.ranks > 1)}"
