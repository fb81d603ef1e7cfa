"""Expand a sweep's methods, controls, named arms, grid and seeds into runs."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from verl_urlvr.analysis.report.run_groups import CONTROLS
from verl_urlvr.analysis.report.runs import MAX_RUNS
from verl_urlvr.errors import ConfigError, suggest_name
from verl_urlvr.rewards.run_options import RunOptions
from verl_urlvr.runs.train_arguments import FlagTable, TrainArguments
from verl_urlvr.utils.hydra_overrides import format_nested_overrides, parse_overrides
from verl_urlvr.utils.redaction import Redactor
from verl_urlvr.utils.text_io import open_text

# The name is also the arm's directory, and must not be mistaken for a run's directory or a file of the report.
_ARM_NAME = re.compile(r"(?!seed-\d+$)(?!.*\.(html|png|pdf|csv|md)$)\w[\w.+-]{0,199}")
_UNSAFE_CHARACTERS = re.compile(r"[^\w.+]+")
# A control's reward uses neither a method's own options nor extra votes.
_CONTROL_OPTIONS = RunOptions.model_fields.keys() - {"votes", "stop_votes", "stop_votes_at", "weights", "parts"}


@dataclass(frozen=True)
class Arm:
    """Describe the runs that differ only in their seed. `title` names them in the report."""

    name: str
    title: str
    arguments: TrainArguments


@dataclass(frozen=True)
class SweepRun:
    """Describe one run. `words` is the complete command line of its `urlvr train`."""

    arm: Arm
    seed: int
    out: Path

    @property
    def name(self) -> str:
        return f"{self.arm.name}/{self.out.name}"

    @property
    def words(self) -> list[str]:
        flags = {"--seed": [str(self.seed)], "--out": [str(self.out)]}
        return self.arm.arguments.merge_arguments(TrainArguments(flags)).format_words()


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """The arguments of `urlvr sweep`. `shared` applies to every run, except where its arm sets the same argument."""

    out: Path
    shared: TrainArguments = field(default_factory=TrainArguments)
    methods: Sequence[str] = ()
    controls: Sequence[str] = ()
    arms: Sequence[Arm] = ()
    seeds: Sequence[int] = (0,)


def parse_arm(text: str, flag_table: FlagTable) -> Arm:
    """Parse the value of `--arm`: a name, then arguments of `urlvr train`. Raise ConfigError if it is invalid."""
    try:
        name, *words = shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"--arm needs a name and then arguments, quoted as in a shell ({error}).") from None
    return Arm(name, name, TrainArguments.parse_words(words, flag_table))


def read_arms(path: Path, flag_table: FlagTable) -> list[Arm]:
    """Read a YAML file that maps each arm's name to its flags, `overrides` and `title`.

    Raises:
        ConfigError: The file does not have that structure.
        DataError: The file is unreadable.
    """
    try:
        with open_text(path.expanduser()) as file:
            # The loader of OmegaConf, unlike PyYAML's, reads 1e-6 as a number and rejects duplicate keys.
            entries = OmegaConf.to_container(OmegaConf.create(file.read()))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise ConfigError(f"--arms {path} is not a YAML mapping: {' '.join(str(error).split())}") from None
    if not isinstance(entries, dict) or not entries:
        raise ConfigError(f"--arms {path} must map each arm's name to its settings, as in `vote: {{method: ttrl}}`.")
    arms = []
    for name, settings in entries.items():
        try:
            if not isinstance(settings := settings or {}, dict):
                raise ConfigError(f"expected a mapping such as {{method: ttrl}}, got {settings!r}.")
            title = settings.pop("title", name)
            arguments = TrainArguments.parse_words(_format_settings(settings, flag_table), flag_table)
        except ConfigError as error:
            raise ConfigError(f"--arms {path}, arm {name!s}: {error}") from None
        arms.append(Arm(str(name), str(title), arguments))
    return arms


def _format_settings(settings: Mapping[Any, Any], flag_table: FlagTable) -> Iterator[str]:
    for name, value in settings.items():
        flag, values = f"--{name}".replace("_", "-"), value if isinstance(value, list) else [value]
        if name == "overrides" and isinstance(value, dict):
            yield from format_nested_overrides(value)
        elif name == "overrides":
            yield from map(str, values)
        elif flag not in flag_table:
            names = ["title", "overrides", *(flag.removeprefix("--") for flag in flag_table)]
            raise ConfigError(f"{name} is not a setting of an arm. {suggest_name(str(name), names)}")
        elif not flag_table[flag]:
            yield flag if value is True else f"{flag}={value}"
        elif values and all(isinstance(item, str | int | float) for item in values):
            yield from (f"{flag}={item}" for item in values)
        else:
            raise ConfigError(f"{name} must be text, a number or a list of them, got {value!r}.")


def plan_sweep(request: SweepRequest) -> list[SweepRun]:
    """Return the runs, seed after seed, so that an unfinished sweep already compares every arm.

    Raises:
        ConfigError: There is no arm, a name or a seed is invalid or repeated, or there are over `MAX_RUNS` runs.
    """
    for control in sorted(set(request.controls) - set(CONTROLS)):
        raise ConfigError(f"--control {control} is not a control. {suggest_name(control, CONTROLS)}")
    shared = request.shared
    control_shared = TrainArguments(shared.flags, {k: v for k, v in shared.overrides.items() if _is_for_controls(k)})
    bases = [
        *((_create_method_arm(method), shared) for method in request.methods),
        *((arm, shared) for arm in request.arms),
        *((_create_method_arm(control), control_shared) for control in request.controls),
    ]
    arms = [expanded for arm, arguments in bases for expanded in _expand_arm(arm, arguments)]
    if not arms:
        raise ConfigError("The sweep has no runs. Add --method, --arm or --arms.")
    # Some file systems ignore case.
    for name, count in Counter(arm.name.casefold() for arm in arms).items():
        if count > 1:
            raise ConfigError(f"{count} arms are named {name}. Give each method, control, arm and grid value once.")
    out = request.out.expanduser().absolute()
    indexed_runs = [
        (index, SweepRun(arm, seed, out / arm.name / f"seed-{seed}"))
        for arm in arms
        for index, seed in enumerate(_get_seeds(arm, request.seeds))
    ]
    if len(indexed_runs) > MAX_RUNS:
        raise ConfigError(f"The sweep has {len(indexed_runs):,} runs, and the limit is {MAX_RUNS}. Split it.")
    return [run for _, run in sorted(indexed_runs, key=lambda pair: pair[0])]


def _create_method_arm(method: str) -> Arm:
    return Arm(method, method, TrainArguments({"--method": [method]}))


def _is_for_controls(key: str) -> bool:
    return not key.startswith("urlvr.") or key.split(".")[1] in _CONTROL_OPTIONS


def _expand_arm(arm: Arm, shared: TrainArguments) -> Iterator[Arm]:
    if not _ARM_NAME.fullmatch(arm.name):
        raise ConfigError(f"{arm.name!r} cannot name an arm's directory. Use letters, digits, _, ., + and -.")
    merged = shared.merge_arguments(arm.arguments)
    for flag in sorted({"--method", "--model"} - merged.flags.keys()):
        raise ConfigError(f"The arm {arm.name} has no {flag}. Add it to the arm.")
    for point, arguments in merged.expand_grid(MAX_RUNS):
        values = Redactor(parse_overrides(arguments.overrides.values())).redact(point)
        short_keys = [key.rpartition(".")[2] for key in values]
        keys = short_keys if len(set(short_keys)) == len(values) else list(values)
        labels = [f"{key}={value}" for key, value in zip(keys, values.values(), strict=True)]
        name = "-".join([arm.name, *(_UNSAFE_CHARACTERS.sub("-", label).strip("-") for label in labels)])
        if not _ARM_NAME.fullmatch(name):
            raise ConfigError(f"The grid values give the invalid directory name {name!r}. Use named arms instead.")
        yield Arm(name, ", ".join([arm.title, *labels]), arguments)


def _get_seeds(arm: Arm, default_seeds: Sequence[int]) -> list[int]:
    texts = arm.arguments.flags.get("--seed") or list(map(str, default_seeds))
    if not all(map(str.isdecimal, texts)) or len(set(map(int, texts))) < len(texts):
        raise ConfigError(f"The seeds of {arm.name} must be distinct non-negative integers, got {', '.join(texts)}.")
    return list(map(int, texts))
