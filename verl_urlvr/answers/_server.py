"""The server process of `worker.call`. It has one thread, and forks a resource-limited child for each request."""

import contextlib
import gc
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

import cloudpickle
import psutil

_SIGNAL_CAUSES = {signal.SIGPROF: "its CPU time limit", signal.SIGALRM: "its elapsed time limit"}


def _serialize_error(error: BaseException) -> bytes:
    if isinstance(error, MemoryError | RecursionError):
        return pickle.dumps(("limit", f"The call ran out of memory or stack ({type(error).__name__})."))
    with contextlib.suppress(Exception):
        if isinstance(error, Exception):  # SystemExit must not terminate the caller.
            reply = cloudpickle.dumps(("error", error))
            pickle.loads(reply)
            return reply
    return pickle.dumps(("error", RuntimeError(repr(error))))


def _run_child(
    pipe: Connection, task: Callable[[], Any], seconds: float, wall_seconds: float, megabytes: int
) -> NoReturn:
    try:
        os.setpgid(0, 0)  # A new process group, so that the call's subprocesses are killed with it.
        if sys.platform == "linux":
            memory_limit = psutil.Process().memory_info().vms + (megabytes << 20)
            hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
            if hard_limit == resource.RLIM_INFINITY or memory_limit < hard_limit:
                resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
        # With the default handler the kernel terminates the process, even inside a loop in C.
        for signal_number in _SIGNAL_CAUSES:
            signal.signal(signal_number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNAL_CAUSES)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, wall_seconds)
        try:
            reply = cloudpickle.dumps(("value", task()))
        except BaseException as error:
            reply = _serialize_error(error)
        sys.stdout.flush()
        pipe.send_bytes(reply)
    finally:
        os._exit(0)


def _wait_for_input(connections: list[Connection], parent_pid: int, seconds: float = float("inf")) -> list[Any]:
    """Return the connections that have input, or an empty list after `seconds`.

    Raises:
        EOFError: The parent process exited. A copy of the socket can outlive it, so a closed socket is not a
            sufficient test.
    """
    while not (ready := wait(connections, timeout=0.5)) and (seconds := seconds - 0.5) > 0:
        if os.getppid() != parent_pid:
            raise EOFError
    return ready


def _handle_request(caller: Connection, parent_pid: int, payload: bytes, *limits: Any) -> bytes:
    """Run one call in a child process. Return its pickled reply."""
    try:
        function, args = pickle.loads(payload)  # Imports run here: once, and outside the limits.
    except Exception as error:
        return _serialize_error(error)
    reader, writer = Pipe(duplex=False)
    gc.freeze()  # Otherwise the child's garbage collector would write to, and so copy, every page.
    if (pid := os.fork()) == 0:
        caller.close()
        _run_child(writer, lambda: function(*args), *limits)
    gc.unfreeze()
    writer.close()
    reply = None
    try:
        ready = _wait_for_input([reader, caller], parent_pid, limits[1] + 0.5)
        if caller in ready:
            raise EOFError
        with contextlib.suppress(EOFError, OSError):
            reply = reader.recv_bytes() if ready else None
    finally:
        reader.close()
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(OSError):
                kill(pid, signal.SIGKILL)
        _, status = os.waitpid(pid, 0)
    if reply is None:
        cause = _SIGNAL_CAUSES.get(os.WTERMSIG(status), "a crash or a signal")  # type: ignore[call-overload]
        reply = pickle.dumps(("limit", f"The call was terminated by {cause}."))
    return reply


def _serve_requests(caller: Connection, parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller handles Ctrl-C.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ray may ignore SIGCHLD, which would make `waitpid` fail.
    with contextlib.suppress(EOFError, ConnectionError):
        while _wait_for_input([caller], parent_pid):
            sys.path[:], *request = caller.recv()
            caller.send(_handle_request(caller, parent_pid, *request))
    os._exit(0)


if __name__ == "__main__":
    os.set_blocking(int(sys.argv[1]), True)
    _serve_requests(Connection(int(sys.argv[1])), int(sys.argv[2]))
