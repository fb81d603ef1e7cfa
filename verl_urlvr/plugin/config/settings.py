"""Read and write verl's config by dotted key."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

ROLLOUT, ACTOR, MODEL = "actor_rollout_ref.rollout", "actor_rollout_ref.actor", "actor_rollout_ref.model"
SINGLE_TURN_AGENT = "single_turn_agent"


def get_setting(config: DictConfig, key: str, default: Any = None) -> Any:
    """Return the value of `key`, or `default` if it is missing or null."""
    value = OmegaConf.select(config, key)
    return default if value is None else value


def set_setting(config: DictConfig, key: str, value: Any) -> None:
    """Set `key`, adding it if it is missing."""
    OmegaConf.update(config, key, value, merge=False, force_add=True)


def is_fsdp(config: DictConfig) -> bool:
    return get_setting(config, f"{ACTOR}.strategy") in ("fsdp", "fsdp2")


def has_logits(config: DictConfig) -> bool:
    """Return whether the actor's forward pass returns logits that the plugin can read."""
    return is_fsdp(config) and not get_setting(config, f"{MODEL}.use_fused_kernels")
