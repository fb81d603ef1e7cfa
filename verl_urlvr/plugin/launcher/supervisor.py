"""The process between the launcher and its command. It outlives a killed launcher just long enough to clean up.

Arguments: the launcher's process id, a directory to remove at the end (or ""), and the command.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from verl_urlvr.plugin.launcher import FORWARD_SIGTERM

PR_SET_CHILD_SUBREAPER = 36
POLL_SECONDS = 0.1
GRACE_SECONDS = 3.0
# A process that is stuck in a driver cannot be killed, and must not block the caller forever.
KILL_SECONDS = 60.0


def supervise_command(launcher_pid: int, command: list[str]) -> int:
    """Run `command` until it exits, a signal arrives or the launcher exits, then end every descendant.

    Returns:
        The command's exit status, 128 + n for signal n, or 127 if it cannot start.
    """
    signals: list[int] = []
    # FORWARD_SIGTERM ends the supervisor too, until there is a command to forward it to.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, FORWARD_SIGTERM):
        signal.signal(number, lambda received, frame: signals.append(received))
    # Orphans are then reparented to this process instead of init, so they remain its descendants.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        if os.environ.get("URLVR_PRELOADED"):
            subprocess.Popen([sys.executable, "-m", "urlvr_preloading"])
        child = subprocess.Popen(command)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127
    signal.signal(FORWARD_SIGTERM, lambda received, frame: os.kill(child.pid, signal.SIGTERM))
    try:
        while not signals and os.getppid() == launcher_pid:
            exited_pid, status = os.waitpid(-1, os.WNOHANG)
            if exited_pid == child.pid:
                code = child.returncode = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
            if not exited_pid:
                time.sleep(POLL_SECONDS)
        return 128 + signal.SIGTERM
    finally:
        signal.signal(FORWARD_SIGTERM, signal.SIG_IGN)
        _terminate_descendants()


def _terminate_descendants() -> None:
    start = time.monotonic()
    terminated: set[psutil.Process] = set()
    while (descendants := psutil.Process().children(recursive=True)) and time.monotonic() - start < KILL_SECONDS:
        for process in descendants:
            with suppress(psutil.Error):
                if time.monotonic() - start > GRACE_SECONDS:
                    process.kill()
                elif process not in terminated:
                    process.terminate()
        terminated.update(descendants)
        time.sleep(POLL_SECONDS / 2)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    pid, temp_directory, *arguments = sys.argv[1:]
    try:
        sys.exit(supervise_command(int(pid), arguments))
    finally:
        if temp_directory:
            shutil.rmtree(temp_directory, ignore_errors=True)
