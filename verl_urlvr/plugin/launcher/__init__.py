"""Run a training command so that none of its processes outlives the caller. Imports neither torch, Ray nor verl."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from verl_urlvr.plugin.launcher.output import OutputCopier
from verl_urlvr.plugin.launcher.ray_setup import build_private_environment, create_temp_directory, find_cluster_address

__all__ = ["find_cluster_address", "run"]

TICK_SECONDS = 0.2
# Asks the supervisor to send SIGTERM to the command alone. SIGTERM itself makes it end every process.
FORWARD_SIGTERM = signal.SIGUSR1


def run(
    command: list[str],
    *,
    env: Mapping[str, str],
    log: Path,
    local: bool,
    on_tick: Callable[[], None] | None = None,
    on_line: Callable[[str], None] | None = None,
    redact: Callable[[str], str] = str,
    grace_period: float = 0,
) -> int:
    """Run `command` with `env` added, and append its output to `log`. Its processes have exited on return.

    Args:
        local: Any Ray that the command starts is private and stays on loopback.
        on_tick: Called several times per second.
        on_line: Called with each line of output, even if `log` cannot be written.
        redact: Applied to each line before it is logged or passed to `on_line`.
        grace_period: Seconds for which the command may continue after this process has forwarded SIGTERM to it.

    Returns:
        The command's exit status, or 128 + n for signal n.

    Raises:
        SystemExit: This process received SIGTERM or SIGHUP, and the caller neither handles nor ignores it.
    """
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", **env}
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab", buffering=0) as log_file, _record_signals() as signals:
        temp_directory = create_temp_directory() if local else ""
        supervisor = subprocess.Popen(
            [sys.executable, "-m", f"{__name__}.supervisor", str(os.getpid()), temp_directory, *command],
            env=build_private_environment(environment, temp_directory) if local else environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Isolate it from Ctrl-C and from signals to this process group, so that it can always clean up.
            start_new_session=True,
        )
        assert supervisor.stdout is not None
        output = OutputCopier(supervisor.stdout, log_file, redact)

        def notify_caller() -> None:
            for line in output.pop_lines():
                if on_line is not None:
                    on_line(line)
            if on_tick is not None:
                on_tick()

        def wait_while(condition: Callable[[], bool]) -> None:
            while supervisor.poll() is None and condition():
                with suppress(subprocess.TimeoutExpired):
                    supervisor.wait(TICK_SECONDS)
                notify_caller()

        try:
            wait_while(lambda: not signals)
            if signals == [signal.SIGTERM] and grace_period:
                supervisor.send_signal(FORWARD_SIGTERM)
                deadline = time.monotonic() + grace_period
                wait_while(lambda: len(signals) == 1 and time.monotonic() < deadline)
        finally:
            supervisor.terminate()
            if supervisor.wait() < 0:
                _kill_process_group(supervisor.pid, temp_directory)
            output.wait_until_closed()
        if signals:
            raise SystemExit(128 + signals[0])
        notify_caller()
    return supervisor.returncode if supervisor.returncode >= 0 else 128 - supervisor.returncode


def _kill_process_group(supervisor_pid: int, temp_directory: str) -> None:
    """Kill the process group of a killed supervisor. It contains the command, and Ray's processes exit with that."""
    with suppress(ProcessLookupError):
        os.killpg(supervisor_pid, signal.SIGKILL)
    if temp_directory:
        shutil.rmtree(temp_directory, ignore_errors=True)


@contextmanager
def _record_signals() -> Iterator[list[int]]:
    """Yield a list to which SIGTERM and SIGHUP are appended, where they would otherwise kill the process."""
    received: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    handled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, lambda signal_number, frame: received.append(signal_number))
    try:
        yield received
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
