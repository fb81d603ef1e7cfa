"""Partial command lines of `urlvr train`, which a sweep combines."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from math import prod
from typing import Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from verl_urlvr.errors import ConfigError, suggest_name
from verl_urlvr.utils.hydra_overrides import parse_overrides

# Maps each flag of `urlvr train` to whether it takes a value.
type FlagTable = Mapping[str, bool]


@dataclass(frozen=True)
class TrainArguments:
    """Store flags and Hydra overrides.

    Attributes:
        flags: The values of each flag. A flag that takes no value has none.
        overrides: The text of the last override of each key.
    """

    flags: Mapping[str, list[str]] = field(default_factory=dict)
    overrides: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse_words(cls, words: Iterable[str], flag_table: FlagTable) -> Self:
        """Parse a command line. Raise ConfigError if a flag is unknown, or has a missing or unexpected value."""
        flags: dict[str, list[str]] = {}
        overrides = {}
        for word in (remaining := iter(words)):
            name, separator, value = word.partition("=")
            if not word.startswith("-"):
                overrides[name.lstrip("+~")] = word
                continue
            if name not in flag_table:
                raise ConfigError(f"{name} is not a flag of a sweep's runs. {suggest_name(name, flag_table)}")
            values = [value] if separator else list(islice(remaining, flag_table[name]))
            if len(values) != flag_table[name]:
                raise ConfigError(f"{name} takes {'one' if flag_table[name] else 'no'} value, got {values}.")
            flags.setdefault(name, []).extend(values)
        return cls(flags, overrides)

    def merge_arguments(self, other: "TrainArguments") -> "TrainArguments":
        """Return these arguments, with each flag and key that `other` sets replaced."""
        retained = {key: text for key, text in self.overrides.items() if key not in other.overrides}
        return TrainArguments({**self.flags, **other.flags}, {**retained, **other.overrides})

    def expand_grid(self, max_count: int) -> list[tuple[dict[str, str], "TrainArguments"]]:
        """Return each combination of the overrides that have several values, as those values and its arguments.

        Raises:
            ConfigError: An override is malformed, or there are more than `max_count` combinations.
        """
        axes = {key: values for key, text in self.overrides.items() if (values := _list_values(text, max_count + 1))}
        if prod(map(len, axes.values())) > max_count:
            raise ConfigError(f"The values of {', '.join(axes)} give more than {max_count} runs. List fewer values.")
        combinations = []
        for combination in product(*axes.values()):
            point = dict(zip(axes, combination, strict=True))
            chosen = {key: f"{self.overrides[key].partition('=')[0]}={value}" for key, value in point.items()}
            combinations.append((point, TrainArguments(self.flags, {**self.overrides, **chosen})))
        return combinations

    def format_words(self) -> list[str]:
        """Return the command line."""
        flags = ([f"{name}={value}" for value in values] or [name] for name, values in self.flags.items())
        return [*(word for words in flags for word in words), *self.overrides.values()]


def _list_values(override: str, max_count: int) -> list[str]:
    """Return the first `max_count` values of a Hydra sweep such as `key=1,2`, or none for any other override."""
    try:
        (parsed,) = OverridesParser.create().parse_overrides([override])
        if values := parsed.is_sweep_override() and list(islice(parsed.sweep_string_iterator(), max_count)):
            return values
    except HydraException:
        pass
    parse_overrides([override])  # Raises the error for a malformed override, or for a sweep that has no list of values.
    return []
