"""Hydra overrides, to and from Python values."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from verl_urlvr.errors import ConfigError

# Text that Hydra parses as a string without quotes: not a number, a boolean or null.
_UNQUOTED_TEXT = re.compile(r"(?!(?:true|false|null|inf|nan)$)[a-z_/][\w./-]*", re.ASCII | re.IGNORECASE)


def format_override(key: str, value: Any) -> str:
    """Return the override `++key=value`, quoted so that Hydra parses it back to `value`.

    Raises:
        ConfigError: A string in `value` contains `${`.
    """
    return f"++{key}={_format_value(value)}"


def format_nested_overrides(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """Yield an override for each leaf of `settings`, so that `{"a": {"b": 1}}` equals `{"a.b": 1}`."""
    for name, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from format_nested_overrides(value, f"{prefix}{name}.")
        else:
            yield format_override(f"{prefix}{name}", value)


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{name}:{_format_value(item)}' for name, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_value, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float) or _UNQUOTED_TEXT.fullmatch(str(value)):
        return str(value)
    if "${" in str(value):
        # Escaping does not help: verl resolves its config and then reads it again.
        raise ConfigError(f"{str(value)!r} contains ${{, which verl takes for a reference. Use a value without it.")
    return QuotedString(str(value), Quote.single).with_quotes()


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Return the value of each key in `overrides`. The last value of a repeated key is used.

    Raises:
        ConfigError: An override is malformed, or is a sweep.
    """
    parser, values = OverridesParser.create(), {}
    for text in overrides:
        try:
            (parsed,) = parser.parse_overrides([text])
        except HydraException:
            raise ConfigError(
                f"{text!r} is not an override. Write key=value, and put a value with spaces or punctuation in quotes "
                "that the shell preserves: \"key='a value'\"."
            ) from None
        if parsed.is_sweep_override():
            raise ConfigError(f"{text!r} is a sweep over several values. Write a list as [a,b], or quote the value.")
        values[parsed.key_or_group] = parsed.value()
    return values


def parse_urlvr_options(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse `++urlvr.a.b=1` as `{"a": {"b": 1}}`, for commands that accept no verl settings.

    Raises:
        ConfigError: An override is malformed, or its key is not under `urlvr`.
    """
    options: dict[str, Any] = {}
    for key, value in parse_overrides(overrides).items():
        group, *path = key.split(".")
        if group != "urlvr" or not path:
            raise ConfigError(f"{key} is not one of our options. Write them as ++urlvr.NAME=VALUE.")
        parent = options
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = value
    return options
