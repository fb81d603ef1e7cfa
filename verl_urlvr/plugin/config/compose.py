"""Compose verl's config as `main_ppo` does, without importing verl."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from verl_urlvr.errors import ConfigError


def compose_config(overrides: Sequence[str]) -> DictConfig:
    """Return verl's `ppo_trainer` config with `overrides` applied.

    Raises:
        ConfigError: verl is not installed, or Hydra rejects an override.
    """
    spec = importlib.util.find_spec("verl")
    if spec is None or spec.origin is None:
        raise ConfigError("verl is not installed. Install it with: pip install 'verl>=0.10,<0.11'")
    try:
        with hydra.initialize_config_dir(str(Path(spec.origin).parent / "trainer" / "config"), version_base=None):
            return hydra.compose("ppo_trainer", list(overrides))
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(f"verl rejects these overrides. {error}") from None


def flatten_mapping(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of `tree`."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten_mapping(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def list_preset_changes(preset: Mapping[str, Any], config: DictConfig, baseline: DictConfig | None) -> list[str]:
    """Return one line for each setting of `config` whose value comes from `preset`.

    Args:
        baseline: The same config composed without the preset, or None if that is unavailable.
    """
    lines = []
    for key, value in flatten_mapping(preset):
        previous = None if baseline is None else OmegaConf.select(baseline, key)
        if key != "urlvr.preset" and OmegaConf.select(config, key) == value != previous:
            lines.append(f"  {key}: {value}" + ("" if previous is None else f" (was {previous})"))
    return lines
