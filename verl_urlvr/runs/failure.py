"""Find the root cause of a failed run in verl's output, where the last error is often only a consequence."""

import re
import shutil
import signal
import sys
from collections import deque
from pathlib import Path

from verl_urlvr.errors import FATAL_PREFIX

_COLOR = re.compile(r"\x1b\[[\d;]*m")
# Ray and vLLM prefix forwarded lines with the process, and vLLM's logger adds the level, time and source line.
_PREFIX = re.compile(r"^(?:\([^()]*pid=[^)]*\) |\(raylet\) )*(?:ERROR [\d: -]+\[[\w./-]+:\d+\] ?)?")
_REPEAT_SUFFIX = re.compile(r"\s*\[repeated \d+x across cluster\].*")
_FRAME = re.compile(r'\s+File "(.+)", line \d+')
_EXCEPTION = re.compile(r"(?:[a-z_]\w*\.)*[A-Z]\w*(?:\(\w+\))?(?:: |$)")
_PACKAGE_ERROR = re.compile(r"verl_urlvr\.errors\.\w+: ")
_FAULTHANDLER_TIMEOUT = re.compile(r"Timeout \([\d:.]+\)!")
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
_MAX_ERRORS, _MAX_ERROR_LENGTH, _MAX_MESSAGE_LINES, _TAIL_LINES = 4, 600, 40, 15
_MIN_FREE_BYTES = 16 << 20


def strip_log_prefix(line: str) -> str:
    """Return a line of verl's output without colors and without the prefixes of Ray and vLLM."""
    return _PREFIX.sub("", _REPEAT_SUFFIX.sub("", _COLOR.sub("", line))).rstrip()


class FailureAnalyzer:
    """Call `add_line` with each line of a run's output, then `describe_failure` if the run failed."""

    def __init__(self) -> None:
        self._fatal_lines: list[str] = []
        self._package_error_lines: list[str] = []
        self._is_in_package_error = False
        self._last_frame: str | None = None
        self._errors: dict[str, str] = {}
        self._hung_frames: list[str] | None = None
        self._disk_error: str | None = None
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)

    def add_line(self, line: str) -> None:
        """Analyze `line`, which has passed through `strip_log_prefix`."""
        self._tail.append(line[:_MAX_ERROR_LENGTH])
        self._is_in_package_error &= bool(line)
        if _DISK_FULL.search(line):
            self._disk_error = self._disk_error or line[:_MAX_ERROR_LENGTH]
        if line.startswith(FATAL_PREFIX):
            self._fatal_lines.append(line.removeprefix(FATAL_PREFIX))
        elif self._fatal_lines:
            return  # Every later exception is a consequence.
        elif package_error := _PACKAGE_ERROR.match(line):
            self._package_error_lines = [line[package_error.end() :]]
            self._is_in_package_error, self._last_frame = True, None
        elif self._is_in_package_error:
            self._package_error_lines.append(line)
            self._is_in_package_error = len(self._package_error_lines) < _MAX_MESSAGE_LINES
        elif _FAULTHANDLER_TIMEOUT.fullmatch(line):
            self._hung_frames = []
        elif frame := _FRAME.match(line):
            self._last_frame = line.strip()
            if self._hung_frames == [] and not _is_library_file(frame[1]):
                self._hung_frames.append(self._last_frame)
        elif self._last_frame and _EXCEPTION.match(line):
            if len(self._errors) < _MAX_ERRORS and not line.startswith("ray.exceptions.RayTaskError"):
                self._errors.setdefault(line[:_MAX_ERROR_LENGTH], self._last_frame)
            self._last_frame = None

    def describe_failure(self, exit_status: int, output_directory: Path) -> str:
        """Return the likely causes, the most specific first."""
        causes = []
        if self._disk_error:
            causes.append(f"A disk is full: {self._disk_error}")
        # torch.save reports a full disk as a failed assertion.
        if (free_bytes := _get_free_bytes(output_directory)) < _MIN_FREE_BYTES:
            causes.append(
                f"The disk of {output_directory} is full: {free_bytes >> 20} MiB are free. Free some space, then "
                "repeat the command to resume."
            )
        if self._hung_frames is not None:
            causes.append("\n  ".join(["A reward did not return within urlvr.reward_timeout.", *self._hung_frames]))
        if exit_status == 128 + signal.SIGKILL:
            causes.append("verl was killed by SIGKILL, which the kernel sends when memory runs out.")
        errors = [f"  {error}\n    {frame}" for error, frame in self._errors.items()]
        if errors:
            errors.insert(0, "Errors in verl's log, earliest first:")
        fallback = [] if causes else ["The log ends with:", *self._tail]
        summary = self._fatal_lines or self._package_error_lines or fallback
        return "\n".join([*causes, *summary, *errors])


def _is_library_file(path: str) -> bool:
    return path.startswith((sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), "<"))


def _get_free_bytes(directory: Path) -> int:
    """Return the free space, or `sys.maxsize` where the file system does not report it."""
    try:
        usage = shutil.disk_usage(directory)
    except OSError:
        return sys.maxsize
    return usage.free if usage.total else sys.maxsize
