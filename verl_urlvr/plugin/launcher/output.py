"""Copy a command's output to its log. The output passes through the launcher, so it survives a full disk."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO

from verl_urlvr.utils.logs import LOG_PREFIX

_MAX_LINE_BYTES = 1 << 20
# A process that is stuck in a driver cannot be killed, and keeps the pipe open.
_JOIN_SECONDS = 5.0


class OutputCopier:
    """Reads `pipe` on a thread until it closes, and appends each line to `log` after `redact`."""

    def __init__(self, pipe: IO[bytes], log: IO[bytes], redact: Callable[[str], str]) -> None:
        self._lines: deque[str] = deque()
        self._thread = threading.Thread(target=self._copy_lines, args=(pipe, log, redact), daemon=True)
        self._thread.start()

    def pop_lines(self) -> Iterator[str]:
        """Yield the lines read since the last call."""
        for _ in range(len(self._lines)):
            yield self._lines.popleft()

    def wait_until_closed(self) -> None:
        """Wait until the pipe closes, or for at most a few seconds."""
        self._thread.join(_JOIN_SECONDS)

    def _copy_lines(self, pipe: IO[bytes], log: IO[bytes], redact: Callable[[str], str]) -> None:
        has_failed = False
        with pipe:
            while data := pipe.readline(_MAX_LINE_BYTES):
                line = redact(data.decode(errors="replace"))
                self._lines.append(line)
                try:
                    log.write(line.encode())
                except (OSError, ValueError) as error:  # ValueError: the launcher has closed the log.
                    if not has_failed:
                        self._lines.append(f"{LOG_PREFIX}Cannot write to {log.name}: {error}\n")
                    has_failed = True
