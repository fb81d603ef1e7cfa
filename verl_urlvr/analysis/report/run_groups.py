"""Group runs that differ only in their seed, and name each group by the settings that distinguish it."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from verl_urlvr.analysis.report.runs import Run

CONTROLS = ("ground_truth", "random", "format")

# A control is comparable with a method only if these settings are equal.
_COMPARISON_KEYS = ("model", "data", "problems")
_MAX_NAME_LENGTH, _MAX_VALUE_LENGTH = 70, 24


@dataclass(eq=False)
class RunGroup:
    """Store the runs of one experiment, with one run per seed."""

    runs: list[Run]
    name: str = ""

    @property
    def method(self) -> str:
        return self.runs[0].method

    @property
    def settings(self) -> dict[str, str]:
        return dict(self.runs[0].settings)

    @property
    def arm_name(self) -> str | None:
        """The name of the sweep's arm that the runs belong to, if any."""
        return self.runs[0].path.parent.name if self.runs[0].arm else None

    @property
    def sources(self) -> set[str]:
        return {source for run in self.runs for source in run.sources}

    def is_other_seed(self, run: Run) -> bool:
        """Return whether `run` is a further seed of this group. Single-problem runs must also share their problem."""
        is_same_experiment = run.seed is not None and (run.method, run.settings) == (self.method, self.settings)
        has_same_data = run.settings.get("problems") != "1" or run.data_hash == self.runs[0].data_hash
        has_same_sources = not (run.sources and self.sources) or run.sources == self.sources
        is_new_seed = all(run.seed != other.seed for other in self.runs)
        is_same_arm = not (run.arm or self.runs[0].arm) or run.path.parent == self.runs[0].path.parent
        return is_same_experiment and is_same_arm and has_same_data and has_same_sources and is_new_seed

    def find_controls(self, groups: Sequence["RunGroup"]) -> list["RunGroup"]:
        """Return, for each control method, the group on the same model and data with the most similar settings."""
        settings = self.settings
        nearest: dict[str, RunGroup] = {}
        for group in sorted(groups, key=lambda group: len(group.settings.items() ^ settings.items())):
            is_comparable = all(group.settings.get(key) == settings.get(key) for key in _COMPARISON_KEYS)
            if is_comparable and group.sources == self.sources and group.method != self.method:
                nearest.setdefault(group.method, group)
        return [nearest[method] for method in CONTROLS if method in nearest]


def group_runs(runs: Sequence[Run]) -> list[RunGroup]:
    """Group `runs` by experiment, ordered by arm or else by first occurrence, with the controls last."""
    groups: list[RunGroup] = []
    for run in sorted(runs, key=lambda run: run.arm.position if run.arm else 0):
        candidates = [group for group in groups if group.is_other_seed(run)]
        if not candidates:
            groups.append(RunGroup([run]))
            continue
        # If several groups match, prefer the one with the same data hash, and then the same parent directory.
        ranks = [(c.runs[0].data_hash != run.data_hash, c.runs[0].path.parent != run.path.parent) for c in candidates]
        candidates[ranks.index(min(ranks))].runs.append(run)
    _assign_names(groups)
    return sorted(groups, key=lambda group: group.method in CONTROLS)


def shorten_paths(paths: Sequence[Path]) -> list[str]:
    """Return `paths` relative to their common parent directory."""
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [os.path.relpath(path, root) for path in paths]


def _assign_names(groups: Sequence[RunGroup]) -> None:
    """Name each group by its arm's title or its settings, and by its directory only where those do not suffice."""
    all_details = _describe_differences(groups, groups)
    names = {}
    for method in dict.fromkeys(group.method for group in groups):
        peers = [group for group in groups if group.method == method]
        for group, own_details in _describe_differences(peers, groups).items():
            # The hash of a reward's file matters only among runs of that reward.
            details = [text for key, text in all_details[group].items() if key != "urlvr.file" or key in own_details]
            name = ", ".join([method, *details])
            names[group] = name if len(name) <= _MAX_NAME_LENGTH else ", ".join([method, *own_details.values()])
    names = {group: arm.title if (arm := group.runs[0].arm) else names[group] for group in groups}
    counts = Counter(names.values())
    first_runs = [group.runs[0] for group in groups]
    paths = [run.path.parent if run.path.name == f"seed-{run.seed}" else run.path for run in first_runs]
    if len(set(paths)) < len(paths):
        paths = [run.path for run in first_runs]
    for group, path in zip(groups, shorten_paths(paths), strict=True):
        is_usable = counts[names[group]] == 1 and (group.arm_name or len(names[group]) <= 2 * _MAX_NAME_LENGTH)
        group.name = names[group] if is_usable else f"{group.method}, {path}" if group.settings else path


def _describe_differences(groups: Sequence[RunGroup], all_groups: Sequence[RunGroup]) -> dict[RunGroup, dict[str, str]]:
    """Return, for each of `groups`, a description of each setting that distinguishes it from the others, by key."""
    details: dict[RunGroup, dict[str, str]] = {group: {} for group in groups}
    recorded = [group for group in groups if group.settings]
    models = {model for group in all_groups if (model := group.settings.get("model"))}
    for key in dict.fromkeys(key for group in recorded for key in group.settings):
        values = {group: group.settings.get(key) for group in recorded}
        (most_common_value, count), *others = Counter(values.values()).most_common()
        for group, value in values.items():
            # Omit the default of a sweep, which most groups have. A model, dataset or size is never a default.
            is_default = value == most_common_value and others and count > others[0][1] and key not in _COMPARISON_KEYS
            if value is not None and others and not is_default:
                text = value if len(value) <= _MAX_VALUE_LENGTH else f"…{value[-_MAX_VALUE_LENGTH // 2 :]}"
                text = f"{key.rpartition('.')[2]}={text}"
                details[group][key] = _shorten_model_name(value, models) if key == "model" else text
    return details


def _shorten_model_name(model: str, models: set[str]) -> str:
    """Return the shortest path suffix of `model` that distinguishes all `models`."""
    for count in range(1, 1 + max(other.count("/") for other in models)):
        if len({tuple(other.split("/")[-count:]) for other in models}) == len(models):
            return "/".join(model.split("/")[-count:])
    return model
