"""Start Ray's workers as forks of one process that has torch and transformers loaded. For the CPU platform only.

Importing them takes most of a small run's time, and verl starts eight workers. Ray and verl themselves are loaded
after the fork, since they read each worker's own environment.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading

SOCKET_VARIABLE = "URLVR_PRELOADED"

_LIBRARIES = (
    "torch",
    "tensordict",
    "pandas",
    "transformers.modeling_utils",
    "transformers.processing_utils",
    "transformers.models.auto.processing_auto",
    "peft",
    "datasets",
)
# The loader, Python and the libraries above read these once. A worker that has other values is not forked.
_READ_ON_IMPORT = ("HF_", "HOME", "LD_", "MKL_", "OMP_", "PYTHONPATH", "TORCH_LOGS", "TRANSFORMERS_")
_STREAMS = (0, 1, 2)


def delegate_to_fork() -> None:
    """Run this new Ray worker in a fork of the server, and exit when the fork does. Return if the server declines."""
    request = {"argv": sys.orig_argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "group": os.getpgrp()}
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[SOCKET_VARIABLE])
            socket.send_fds(connection, [b"\n"], _STREAMS)
            connection.sendall(json.dumps(request).encode() + b"\n")
            if not connection.recv(1):
                return
        except OSError:
            return
        connection.recv(1)
        os._exit(0)


def serve_forks(path: str) -> list[str]:
    """Fork for each connection to the socket at `path`. Return only in a fork, with the worker's arguments."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen(64)
        server_variables = _select_import_variables(dict(os.environ))
        for library in _LIBRARIES:
            importlib.import_module(library)
        gc.freeze()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            connection, _ = listener.accept()
            if os.fork() == 0:
                break
            connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(connection, 1, len(_STREAMS))[1]
    request = json.loads(connection.makefile("rb").readline())
    if _select_import_variables(request["env"]) != server_variables:
        os._exit(0)
    for received, stream in zip(streams, _STREAMS, strict=True):
        os.dup2(received, stream)
        os.close(received)
    os.setpgid(0, request["group"])
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    connection.send(b"\n")
    threading.Thread(target=_exit_on_disconnect, args=(connection,), daemon=True).start()
    return request["argv"]


def _select_import_variables(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_READ_ON_IMPORT)}


def _exit_on_disconnect(connection: socket.socket) -> None:
    """Exit when `connection` closes, since Ray may kill the process that it started instead of this fork."""
    try:
        connection.recv(1)
    finally:
        os._exit(1)


if __name__ == "__main__":
    sys.argv = serve_forks(os.environ[SOCKET_VARIABLE])
    runpy.run_path(sys.argv[0], run_name="__main__")
