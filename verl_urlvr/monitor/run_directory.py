"""The output directory of one run. The same request resumes the run, and any other is rejected."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.utils import atomic_write
from verl_urlvr.utils.json_io import check_format_version, read_json
from verl_urlvr.utils.redaction import Redactor

FORMAT_VERSION = 1

_PACKAGES = {"verl-urlvr", "verl", "torch", "transformers", "ray", "vllm", "flash-attn", "transferqueue", "math-verify"}
# Settings that change a run's length, logging or memory use, but not what it learns.
_MUTABLE_SETTINGS = re.compile(
    r"^trainer\.(total_|logger|save_freq|test_freq|max_\w+_ckpt|\w+_data_dir)|^ray_kwargs\.|^urlvr\.guard\."
    r"|^urlvr\.(shortcuts|stop_votes|reward_timeout|grace_period)$"
    r"|max_token_len|micro_batch_size|gpu_memory_utilization|offload|num_workers"
)
_RUN_ENTRY = re.compile(
    r"metrics\.jsonl|verl\.log|samples\.json|(stopped|selection)\.json|questions\.(jsonl|parquet)|urlvr_state_.*\.json"
    r"|data|model|checkpoints|hydra|votes|validation_results|round-\d+-(challenger|solver)|model-\d+"
)


class RunDirectory:
    """Locate a run's files, and decide whether a command may resume or replace the run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.log = path / "verl.log"
        self.model = path / "model"
        self.data = path / "data"
        self.checkpoints = path / "checkpoints"
        self._tracker_file = self.checkpoints / "latest_checkpointed_iteration.txt"

    @property
    def _record_backup(self) -> Path:
        return self.record.with_name(f".{self.record.name}.backup")

    def get_saved_step(self) -> int:
        """Return the step from which a resume starts, or 0."""
        if not self._tracker_file.exists():
            return 0
        if (text := self._tracker_file.read_bytes().strip()).isdigit():
            return int(text) if (self.checkpoints / f"global_step_{int(text)}").exists() else 0
        # verl writes the tracker last and not atomically, so an empty one follows a complete checkpoint.
        return max(self._find_checkpoint_entries("data.pt"), default=0)

    def _find_checkpoint_entries(self, name: str) -> dict[int, Path]:
        """Map the step of each checkpoint that contains the entry `name` to the path of that entry."""
        paths = self.checkpoints.glob(f"global_step_*/{name}")
        return {int(step): path for path in paths if (step := path.parent.name.rpartition("_")[2]).isdecimal()}

    def repair_tracker(self) -> None:
        """Rewrite a tracker file that verl could not parse."""
        if self._tracker_file.exists() and not self._tracker_file.read_bytes().strip().isdigit():
            atomic_write.write_file(self._tracker_file, str(self.get_saved_step()))

    def get_finished_step(self) -> int:
        """Return the last step of the latest command that ran to its end, or 0."""
        try:
            record = self.read_record()
            last_step = record.get("config", {}).get("trainer", {}).get("total_training_steps")
        except (DataError, AttributeError):
            return 0
        return last_step if last_step in read_metrics(self.metrics) else record.get("finished_step", 0)

    def has_completed_steps(self, steps: int) -> bool:
        """Return whether the run has completed `steps` steps.

        verl logs a step only after its checkpoint and its validation. After a kill in between, a resume completes it.
        """
        saved_step = self.get_saved_step()
        if saved_step < steps:
            return self.get_finished_step() == steps and self.model.exists()
        return saved_step > steps or steps in read_metrics(self.metrics)

    def prune_checkpoints(self, role: str, keep: int | None) -> None:
        """Delete all but the last `keep` checkpoints of `role`. None or 0 keeps all.

        verl rotates only the checkpoints of the current launch, so they would accumulate with each resume.
        """
        paths, saved_step = self._find_checkpoint_entries(role), self.get_saved_step()
        for step in sorted(step for step in paths if step <= saved_step)[: -keep if keep else 0]:
            shutil.rmtree(paths[step])

    def read_record(self) -> dict[str, Any]:
        """Return the record, or its backup if the record is damaged.

        Raises:
            DataError: Neither can be read, or a later release wrote the record.
        """
        if (record := self._read_intact_record()) is None:
            raise DataError(f"{self.record} is damaged, or is not the record of a run. Restore it from a backup.")
        return record

    def check_ownership(
        self, identity: Mapping[str, Any], *, steps: int | None = None, overwrite: bool | None = None
    ) -> bool:
        """Check that the run with `identity` can use this directory without replacing another run's results.

        Args:
            steps: The step at which the run ends, if it trains here.
            overwrite: The value of `--overwrite`, or None for a command without that flag.

        Returns:
            Whether `delete_run` must be called first, which only `overwrite` allows.

        Raises:
            ConfigError: The directory contains other files, another run, or a finished run that cannot be resumed.
            DataError: The record is damaged.
        """
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"--out {self.path} is a file. Name a directory.")
        if not self.record.exists():
            if self.path.exists() and any(not entry.name.startswith(".") for entry in self.path.iterdir()):
                raise ConfigError(f"--out {self.path} contains files that are not a run's. Use an empty directory.")
            return False
        if overwrite is not None and self._read_intact_record() is None:
            if overwrite:
                return False
            raise DataError(
                f"{self.record} is damaged, or is not the record of a run. Restore it, or add --overwrite to replace "
                "it and resume from the last checkpoint without comparing settings."
            )
        conflict = self._find_other_run(identity) or self._find_missing_checkpoint(steps)
        if conflict and not overwrite:
            flag_hint = "" if overwrite is None else " --overwrite deletes that run and starts again."
            raise ConfigError(f"--out {self.path} contains {conflict}{flag_hint}")
        return conflict is not None

    def delete_run(self, inputs: Iterable[str]) -> None:
        """Delete what the earlier run wrote, and nothing else.

        Raises:
            ConfigError: One of `inputs`, the paths that the new run reads, would be deleted.
        """
        entries = [entry for entry in self.path.iterdir() if _RUN_ENTRY.fullmatch(entry.name)]
        for name in inputs:
            if any(Path(name).expanduser().resolve().is_relative_to(entry.resolve()) for entry in entries):
                raise ConfigError(f"--overwrite would delete {name}, which this run reads. Choose another --out.")
        for entry in entries:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self._record_backup.unlink(missing_ok=True)
        self.record.unlink()

    def has_results(self) -> bool:
        """Return whether the run has a checkpoint, a model or the metrics of a training step."""
        return bool(self.get_saved_step() or self.model.exists() or any(read_metrics(self.metrics)))

    def _read_intact_record(self) -> dict[str, Any] | None:
        for path in (self.record, self._record_backup):
            try:
                record = read_json(path, dict[str, Any]) or {}
                version = int(record["format_version"])
            except (ValueError, KeyError, TypeError):
                continue
            check_format_version(self.record, version, FORMAT_VERSION)
            if isinstance(record.setdefault("identity", {}), dict):
                return record
        return None

    def _find_other_run(self, identity: Mapping[str, Any]) -> str | None:
        stored, current = (Redactor(value).redact(value) for value in (self.read_record()["identity"], identity))
        changes = [
            f"{key} was {stored.get(key, 'not set')} and is now {current.get(key, 'not set')}"
            for key in sorted(stored.keys() | current.keys())
            if stored.get(key) != current.get(key) and not _MUTABLE_SETTINGS.search(key)
        ]
        if not changes or not self.has_results():
            return None
        return f"another run: {'; '.join(changes)}. Choose a new directory, or repeat that run's command to resume it."

    def _find_missing_checkpoint(self, steps: int | None) -> str | None:
        if steps is None or self.get_saved_step() >= (finished_step := self.get_finished_step()):
            return None
        if steps == finished_step and self.model.exists():
            return None
        return (
            f"a run that finished at step {finished_step} and has no checkpoint of that step, so training would "
            "replace its model and metrics. Choose a new directory."
        )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory, and lock it against other commands. The lock is released however the process ends.

        Raises:
            ConfigError: The directory is not writable, or another command holds the lock.
        """
        lock_path = self.path / ".lock"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock_path.open("a").close()
        except OSError as error:
            raise ConfigError(f"--out {self.path} cannot be written ({error}). Choose another directory.") from None
        with ExitStack() as stack:
            try:
                # A soft lock is a marker file, which would outlive a killed process and block the resume.
                stack.enter_context(filelock.FileLock(lock_path, blocking=False, fallback_to_soft=False))
            except filelock.Timeout:
                raise ConfigError(f"--out {self.path} is in use by a running command. Choose another.") from None
            except (OSError, NotImplementedError):  # Some cluster file systems do not support locks.
                pass
            yield

    def write_record(self, identity: Mapping[str, Any], **details: Any) -> None:
        """Write the record and its backup, with secrets redacted.

        Args:
            identity: The settings that a resume compares.
            **details: Further top-level entries.
        """
        installed = {(package.name or "").lower().replace("_", "-"): package for package in metadata.distributions()}
        record = {
            "format_version": FORMAT_VERSION,
            "method": identity["--method"],
            "model": identity["--model"],
            "seed": identity["--seed"],
            "data_hash": identity["--data"],
            "identity": Redactor(identity).redact(identity),
            "finished_step": self.get_finished_step(),
            "packages": {name: installed[name].version for name in sorted(_PACKAGES & installed.keys())},
            **details,
        }
        redacted = record | Redactor([identity, details]).redact(details)
        for path in (self._record_backup, self.record):
            atomic_write.write_file(path, json.dumps(redacted, indent=2, ensure_ascii=False) + "\n")
