"""The settings of a verl config that name local files. Imports neither verl nor torch."""

import os
from collections.abc import Iterator

from omegaconf import DictConfig

from verl_urlvr.plugin.config.compose import flatten_mapping
from verl_urlvr.plugin.config.selection import get_option_values
from verl_urlvr.plugin.config.settings import get_setting, set_setting

_VERL_PATH_KEYS = (
    "actor_rollout_ref.model.path",
    "actor_rollout_ref.model.tokenizer_path",
    "actor_rollout_ref.model.hf_config_path",
    "actor_rollout_ref.model.lora_adapter_path",
    "actor_rollout_ref.rollout.agent.agent_loop_config_path",
    "critic.model.path",
    "data.custom_cls.path",
    "data.train_files",
    "data.val_files",
    "reward.custom_reward_function.path",
    "trainer.resume_from_path",
    "trainer.v1.sampler.custom_sampler.path",
)
# Options with these suffixes, a user's own included, hold a path or the name of a model on the Hub.
_OPTION_SUFFIXES = (".file", "_file", "_path", "_dir", "_directory", ".entailment_model", ".solver")


def make_option_paths_absolute(config: DictConfig) -> None:
    """Resolve the paths under `urlvr.*`, since a cluster's workers have another working directory than the driver."""
    for key, path in _find_existing_paths(config, _list_option_keys(config)):
        set_setting(config, key, os.path.abspath(path))
    if output_directory := get_setting(config, "urlvr.out"):
        set_setting(config, "urlvr.out", os.path.abspath(os.path.expanduser(output_directory)))


def find_input_paths(config: DictConfig) -> list[tuple[str, str]]:
    """Return the setting and the path of each input that exists on this machine."""
    return list(dict.fromkeys(_find_existing_paths(config, [*_VERL_PATH_KEYS, *_list_option_keys(config)])))


def _list_option_keys(config: DictConfig) -> list[str]:
    keys = [f"urlvr.{name}" for name, value in flatten_mapping(get_option_values(config)) if isinstance(value, str)]
    return [key for key in keys if key.endswith(_OPTION_SUFFIXES)]


def _find_existing_paths(config: DictConfig, keys: list[str]) -> Iterator[tuple[str, str]]:
    for key in keys:
        value = get_setting(config, key, ())
        for path in [value] if isinstance(value, str) else value:
            if os.path.exists(expanded := os.path.expanduser(path)):
                yield key, expanded
