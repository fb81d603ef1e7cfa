"""End a training process in which a reward hangs.

Python cannot interrupt a thread, so the process prints the cause and exits. The trainer's watchdog then ends the run.
"""

import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from verl_urlvr.errors import abort_process

_POLL_SECONDS = 0.5
# A reward that holds the GIL blocks the monitor thread. faulthandler needs no GIL, and exits this much later.
_FAULTHANDLER_DELAY_SECONDS = 5
_STACK_DEPTH = 3


@dataclass(frozen=True, eq=False)
class _Call:
    description: str
    timeout: float
    thread_id: int


class RewardTimeout:
    """Aborts the process if rewards are running and none has made progress within its timeout.

    Progress is tracked per process, so time that a call spends queued behind other calls does not count.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: list[_Call] = []
        self._suspension_count = 0
        self._deadline: float | None = None
        self._monitor: threading.Thread | None = None

    @contextmanager
    def limit_call(self, description: str, timeout: float | None) -> Iterator[None]:
        """Apply `timeout`, in seconds, to the enclosed call. None applies no limit."""
        if timeout is None:
            yield
            return
        call = _Call(description, timeout, threading.get_ident())
        with self._lock:
            if self._monitor is None:
                self._monitor = threading.Thread(target=self._run_monitor, name="reward-timeout", daemon=True)
                self._monitor.start()
            self._calls.append(call)
            self._reset_deadline()
        try:
            yield
        finally:
            with self._lock:
                self._calls.remove(call)
                self._reset_deadline()

    @contextmanager
    def suspend_timer(self) -> Iterator[None]:
        """Exclude the enclosed wait for the policy, which may take arbitrarily long, from the timeout."""
        self._add_suspensions(1)
        try:
            yield
        finally:
            self._add_suspensions(-1)

    def report_progress(self) -> None:
        """Restart the timeout of the running calls."""
        self._add_suspensions(0)

    def _add_suspensions(self, count: int) -> None:
        with self._lock:
            self._suspension_count += count
            self._reset_deadline()

    def _reset_deadline(self) -> None:
        if self._calls and not self._suspension_count:
            timeout = self._calls[0].timeout
            self._deadline = time.monotonic() + timeout
            faulthandler.dump_traceback_later(timeout + _FAULTHANDLER_DELAY_SECONDS, exit=True, file=2)
        elif self._deadline is not None:
            self._deadline = None
            faulthandler.cancel_dump_traceback_later()

    def _run_monitor(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if self._deadline is not None and time.monotonic() > self._deadline:
                    call = self._calls[0]
                    stack = traceback.format_stack(sys._current_frames().get(call.thread_id), _STACK_DEPTH)
                    abort_process(
                        f"{call.description} did not return within {call.timeout:g} s. If it is slow but does not "
                        f"hang, increase urlvr.reward_timeout. It was executing:\n{''.join(stack).rstrip()}"
                    )


reward_timeout = RewardTimeout()
