"""Whether a verl config selects one of our rewards, and which. Imports verl only to look up a doubtful name."""

import difflib
from typing import Any

from omegaconf import DictConfig, OmegaConf

from verl_urlvr import presets
from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin.config.settings import get_setting
from verl_urlvr.rewards import registry
from verl_urlvr.rewards.method import Method

REWARD_NAME_KEY = "reward.reward_manager.name"
LEGACY_REWARD_NAME_KEY = "reward_model.reward_manager"
# Set by our trainer. It travels in the config because verl forwards few environment variables to a cluster.
RUN_LIMITS_KEY = "urlvr_attached"


def get_option_values(config: DictConfig) -> dict[str, Any]:
    """Return the resolved values under `urlvr`."""
    values = get_setting(config, "urlvr")
    if values is None:
        return {}
    if not isinstance(values, DictConfig):
        raise ConfigError(f"urlvr={values} is not a group of options. Choose a preset with +urlvr={values} instead.")
    return {str(name): value for name, value in dict(OmegaConf.to_container(values, resolve=True)).items()}  # type: ignore[arg-type]


def find_reward_name(config: DictConfig) -> str | None:
    """Return the name of our reward, under either key, or None if the run does not use one.

    Raises:
        ConfigError: The config looks meant for one of our rewards, but verl would train on the labels.
    """
    values = get_option_values(config)
    if values.get("file"):
        registry.load_file(values["file"])
    keys = (REWARD_NAME_KEY, LEGACY_REWARD_NAME_KEY)
    names = {key: str(name) for key in keys if (name := get_setting(config, key)) is not None}
    is_imported = get_setting(config, "reward.reward_manager.source") == "importlib"
    if is_imported and get_setting(config, "reward.reward_manager.module.path") and not values:
        names.pop(REWARD_NAME_KEY, None)  # It names a class in the user's module.
    reward_names = set(names.values()) & set(registry.list_names())
    if len(reward_names) > 1:
        settings = " and ".join(f"{key}={name}" for key, name in names.items())
        raise ConfigError(f"{settings} disagree. Remove {LEGACY_REWARD_NAME_KEY}.")
    if reward_names:
        return reward_names.pop()
    # verl ignores the legacy key, so a typo in it would silently train on the labels.
    for key, name in () if is_imported else names.items():
        _reject_misspelled_name(key, name)
    if values:
        raise ConfigError(
            f"urlvr.{next(iter(values))} is set, but {REWARD_NAME_KEY}={names.get(REWARD_NAME_KEY)} is not a reward of "
            "verl_urlvr, so the run would train on the labels. Name a reward of `urlvr methods`, or remove urlvr.*."
        )
    return None


def build_method(config: DictConfig) -> Method | None:
    """Return the method that `config` selects, or None if the run does not use one."""
    name = find_reward_name(config)
    return None if name is None else Method(name, get_option_values(config))


def require_trainer(config: DictConfig) -> None:
    """Raise ConfigError unless our trainer has processed `config`."""
    if get_setting(config, RUN_LIMITS_KEY) is None:
        raise ConfigError(
            f"{REWARD_NAME_KEY}={find_reward_name(config)} is computed by verl's V1 trainer. This run uses another, "
            "which would train on a placeholder. Use `python -m verl.trainer.main_ppo` with trainer.use_v1=true."
        )


def _reject_misspelled_name(key: str, name: str) -> None:
    is_preset = name.lower() in presets.list_names()
    close_names = difflib.get_close_matches(name.lower(), registry.list_names(), n=1, cutoff=0.8)
    if not (is_preset or close_names):
        return
    from verl.experimental.reward_loop.reward_manager.registry import REWARD_MANAGER

    if name in REWARD_MANAGER:
        return
    if is_preset:
        raise ConfigError(f"{key}={name} names a preset, not a reward. Replace it with +urlvr={name.lower()}.")
    raise ConfigError(f"{key}={name} is not a reward. Did you mean {close_names[0]}?")
