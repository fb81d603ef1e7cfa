"""Presets: the settings of each method's paper, as Hydra configs. `+urlvr=NAME` selects one."""

from pathlib import Path
from typing import Any

from verl_urlvr.errors import ConfigError, suggest_name

PRESET_DIRECTORY = Path(__file__).with_name("urlvr")


def list_names() -> list[str]:
    """Return the names of all presets, sorted."""
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))


def get_summary(name: str) -> str:
    """Return the one-line description of a preset, which is the second line of its file."""
    return (PRESET_DIRECTORY / f"{name}.yaml").read_text(encoding="utf-8").splitlines()[1].removeprefix("# ")


def load_preset(name: str) -> dict[str, Any]:
    """Return the settings of a preset as a nested dictionary."""
    import yaml

    return yaml.safe_load((PRESET_DIRECTORY / f"{name}.yaml").read_text(encoding="utf-8"))


def resolve_method(method: str) -> tuple[str, dict[str, Any]]:
    """Return the reward name and the `urlvr.*` values for `method`, the name of a reward or a preset.

    Raises:
        ConfigError: `method` is neither.
    """
    from verl_urlvr.rewards import registry

    if method in registry.list_names():
        return method, {}
    if method not in list_names():
        hint = suggest_name(method, registry.list_names() + list_names())
        raise ConfigError(f"There is no reward or preset named {method!r}. {hint}")
    preset = load_preset(method)
    return preset["reward"]["reward_manager"]["name"], preset["urlvr"]
