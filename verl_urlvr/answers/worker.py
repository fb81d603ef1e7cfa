"""Run a function in another process, under time and memory limits that it cannot remove by accident.

One server per calling process holds the imports and forks a child for each call, so killing a call that exceeds a
limit costs a fork, not a new interpreter. The server is a plain subprocess: `multiprocessing` would import the user's
`__main__` again, rejects daemonic parents, and cannot safely fork a process that has threads.
"""

import atexit
import os
import pickle
import pkgutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from verl_urlvr.errors import UrlvrError

# A sleeping call uses no CPU time. The ratio is high, so that machine load alone does not cause a timeout.
WALL_SECONDS_PER_CPU_SECOND = 20


class LimitError(UrlvrError):
    """A computation exceeded a limit on size, nesting depth, time or memory."""


class _Server:
    def __init__(self) -> None:
        client_socket, server_socket = socket.socketpair()
        with server_socket:
            # Run by path, so that the server imports only the modules of this package that a call needs.
            program = "import runpy, sys; runpy.run_path(sys.argv.pop(), run_name='__main__')"
            script = str(Path(__file__).with_name("_server.py"))
            self.process = subprocess.Popen(
                [sys.executable, "-c", program, str(server_socket.fileno()), str(os.getpid()), script],
                pass_fds=[server_socket.fileno()],
                stdin=subprocess.DEVNULL,
                # A fixed hash seed makes SymPy take the same path in every worker.
                env={**os.environ, "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
        client_socket.setblocking(True)  # Override any `socket.setdefaulttimeout` of the caller.
        self.connection = Connection(client_socket.detach())

    def stop_process(self) -> None:
        self.connection.close()
        try:
            self.process.wait(1)  # The server kills its child when the connection closes.
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


_lock = threading.Lock()
_server: _Server | None = None


class LazyFunction:
    """Unpickles as the function `name`, "module:function", so that only the worker imports it, outside the limits."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *args: Any) -> Any:
        return pkgutil.resolve_name(self.name)(*args)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (self.name,)


def call[T](
    function: Callable[..., T],
    *args: Any,
    seconds: float = 1.0,
    megabytes: int = 512,
    wall_seconds: float | None = None,
) -> T:
    """Return ``function(*args)``, computed in a separate process. Calls from several threads run sequentially.

    Starting the worker and importing the function's module count against no limit. This is not a security sandbox.

    Args:
        function: The function to call. cloudpickle must be able to serialize it, `args` and the result.
        seconds: The CPU time limit.
        megabytes: The limit on memory beyond that of the imports. Only Linux enforces it.
        wall_seconds: The elapsed time limit; by default 20 times `seconds`.

    Raises:
        LimitError: The call exceeded a limit or its process died. An exception of `function` is re-raised.
        ValueError: A limit is not positive.
    """
    if wall_seconds is None:
        wall_seconds = seconds * WALL_SECONDS_PER_CPU_SECOND
    if min(seconds, megabytes, wall_seconds) <= 0:
        raise ValueError(f"Limits must be positive, not {seconds=}, {megabytes=}, {wall_seconds=}.")
    payload = cloudpickle.dumps((function, args))
    reply = _send_request((sys.path, payload, seconds, wall_seconds, megabytes))
    outcome, value = pickle.loads(reply)
    if outcome == "limit":
        raise LimitError(value)
    if outcome == "error":
        raise value
    return value


def _send_request(request: tuple[Any, ...]) -> bytes:
    global _server
    with _lock:
        if _server is None or _server.process.poll() is not None:
            _stop_server()
            _server = _Server()
        try:
            _server.connection.send(request)
            return _server.connection.recv()
        except (EOFError, OSError) as error:
            _stop_server()
            raise LimitError("The worker process died.") from error
        except BaseException:  # After an interrupt, the next call must not read this call's reply.
            _stop_server()
            raise


@atexit.register
def _stop_server() -> None:
    global _server
    server, _server = _server, None
    if server is not None:
        server.stop_process()


def _reset_after_fork() -> None:
    """Detach a forked process from its parent's server, so that it starts a new one."""
    global _lock, _server
    if _server is not None:
        _server.connection.close()
    _lock, _server = threading.Lock(), None


os.register_at_fork(after_in_child=_reset_after_fork)
