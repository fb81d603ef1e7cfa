import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from verl_urlvr.answers import LimitError, worker


def test_call_returns_results_and_raises_errors():
    assert worker.call(lambda x: x + 1, 1) == 2
    assert worker.call(os.getpid) != os.getpid()
    with pytest.raises(ValueError, match="invalid literal"):
        worker.call(int, "x")


@pytest.mark.parametrize(
    ("function", "limits", "cause"),
    [
        (lambda: 9 ** (9 ** int("9")), {"seconds": 0.1}, "CPU time"),
        (lambda: time.sleep(30), {"wall_seconds": 0.2}, "elapsed time"),
        (lambda: os._exit(1), {}, "crash"),
        pytest.param(
            lambda: len(bytearray(200 << 20)),
            {"megabytes": 50},
            "memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the memory limit."),
        ),
    ],
)
def test_limit_terminates_only_one_call(function, limits, cause):
    with pytest.raises(LimitError, match=cause):
        worker.call(function, **limits)
    assert worker.call(abs, -1) == 1


def test_concurrent_calls_get_matching_replies():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: worker.call(abs, -x), range(20))) == list(range(20))


def test_worker_skips_main_import_and_exits_with_parent(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, time\n"
        "from verl_urlvr.answers import worker\n"
        "print('main', flush=True)\n"
        "def print_pids_and_sleep():\n"
        "    print(os.getpid(), os.getppid(), flush=True)\n"
        "    time.sleep(60)\n"
        "worker.call(print_pids_and_sleep, seconds=60)\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "main\n"
            processes = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        finally:
            parent.kill()

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(processes) == 2
    deadline = time.monotonic() + 10
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
