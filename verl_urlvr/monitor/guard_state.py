"""The guard's files: the candidate models, and the guard's state within each checkpoint."""

import filecmp
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from verl_urlvr.monitor.alarms import RunProperties, StepMetrics
from verl_urlvr.monitor.anchors import Anchor
from verl_urlvr.monitor.guard import Candidate, DriftState
from verl_urlvr.monitor.selection import read_selection
from verl_urlvr.monitor.stop_record import read_stop_record
from verl_urlvr.utils import atomic_write
from verl_urlvr.utils.json_io import read_json, write_json

GUARD_STATE_FILE = "urlvr_guard.json"


@dataclass(frozen=True)
class GuardState:
    """Store what the guard needs to resume. Field names are stored in `GUARD_STATE_FILE`."""

    situation: RunProperties
    anchors: list[Anchor]
    history: list[StepMetrics]
    drift: DriftState = field(default_factory=DriftState)


class CandidateStore:
    """The saved models. They are next to verl's global_step_N directories, which are all that its rotation removes.

    `best_model` shares its files with one candidate, through hard links.
    """

    def __init__(self, checkpoint_root: Path) -> None:
        self.best_model, self._best_record = checkpoint_root / "healthy", checkpoint_root / "healthy.json"
        self._directory, self._record = checkpoint_root / "candidates", checkpoint_root / "candidates.json"

    def get_path(self, step: int) -> Path:
        """Return the directory for the model of `step`."""
        return self._directory / f"step-{step}"

    def read_candidates(self) -> list[Candidate]:
        """Return the candidates whose models exist. Where only `best_model` does, it becomes the first candidate."""
        recorded = read_json(self._record, list[Candidate]) or []
        if candidates := [candidate for candidate in recorded if self.get_path(candidate.step).exists()]:
            return candidates
        if not (self.best_model.exists() and (best := read_json(self._best_record, Candidate))):
            return []
        copy_model(self.best_model, self.get_path(best.step))
        return [best]

    def write_candidates(self, candidates: Sequence[Candidate], best: Candidate) -> None:
        """Record `candidates`, whose models exist, make `best` the best model, and delete every other model."""
        write_json(self._record, list(candidates))
        previous_best, source = read_json(self._best_record, Candidate), self.get_path(best.step)
        # A resumed run may have saved another model for the same step.
        if not (previous_best and previous_best.step == best.step and _has_same_files(source, self.best_model)):
            copy_model(source, self.best_model)
        write_json(self._best_record, best)
        for path in set(self._directory.glob("step-*")) - {self.get_path(candidate.step) for candidate in candidates}:
            shutil.rmtree(path)

    def restore_model(self, output_directory: Path) -> bool:
        """Write the deleted `model/` of a run again. Return False if the guard chose none or that model is gone."""
        if selection := read_selection(output_directory):
            source = self.get_path(selection.step)
        elif (stop := read_stop_record(output_directory)) and stop.kept_step is not None:
            source = self.best_model
        else:
            return False
        if source.exists():
            copy_model(source, output_directory / "model")
        return source.exists()


def copy_model(source: Path, target: Path) -> None:
    """Replace the directory `target` with a copy of `source`, using hard links if the file system supports them."""
    with atomic_write.replace_directory(target) as temp_path:
        shutil.copytree(source, temp_path, copy_function=_link_or_copy)


def _has_same_files(source: Path, target: Path) -> bool:
    """Links and copies keep a file's size and modification time, so this reads only files that have been replaced."""
    if not target.exists():
        return False
    names = sorted({*os.listdir(source), *os.listdir(target)})
    return filecmp.cmpfiles(source, target, names)[0] == names


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
