"""`stopped.json`: why a run ended before its last step. It prevents the same command from resuming the run."""

from dataclasses import dataclass
from pathlib import Path

from verl_urlvr.rewards.run_options import RunOptions
from verl_urlvr.utils.json_io import read_json, write_json

STOP_RECORD_FILE = "stopped.json"
# The entry of `alarms` for a run that `urlvr.stop_at_collapse` ended.
COLLAPSE_ALARM = "collapse_step"


@dataclass(frozen=True, kw_only=True)
class StopRecord:
    """Record an early stop. `kept_step` is the step of the model that the guard kept."""

    step: int
    alarms: list[str]
    kept_step: int | None
    message: str

    def is_applicable(self, options: RunOptions) -> bool:
        """Return whether a run with `options` would also have stopped."""
        if COLLAPSE_ALARM in self.alarms:
            return options.stop_at_collapse
        return options.guard.action == "stop" and not set(self.alarms) <= set(options.guard.ignore)

    def write_record(self, directory: Path) -> None:
        """Write this record into `directory`."""
        write_json(directory / STOP_RECORD_FILE, self)


def read_stop_record(directory: Path) -> StopRecord | None:
    """Return the record in `directory`, or None if there is none. Raise DataError if it is damaged."""
    return read_json(directory / STOP_RECORD_FILE, StopRecord)
