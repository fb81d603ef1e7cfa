import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from verl_urlvr.plugin import launcher

# Creates an orphan that is in its own session and ignores SIGTERM.
ORPHAN_SCRIPT = """
import os, signal, sys, time
ready, written = os.pipe()
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        print(os.getpid(), os.environ.get("RAY_TMPDIR"), flush=True)
        os.write(written, b".")
        time.sleep(60)
    os._exit(0)
os.read(ready, 1)
time.sleep(float(sys.argv[1]))
"""
CALLER_SCRIPT = """
import pathlib, signal, sys
from verl_urlvr.plugin import launcher
signal.signal(signal.SIGINT, signal.default_int_handler)
launcher.run([sys.executable, "-c", sys.argv[1], "60"], env={}, log=pathlib.Path(sys.argv[2]), local=True)
"""


def launch_python(code, log, *, local=True, env=None, **kwargs):
    return launcher.run([sys.executable, "-c", code, "0"], env=env or {}, log=log, local=local, **kwargs)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_process(*command, **kwargs):
    with subprocess.Popen(command, **kwargs) as process:
        try:
            yield process
        finally:
            process.kill()


def test_output_is_appended_and_status_is_returned(tmp_path):
    log, ticks = tmp_path / "log", []
    log.write_text("earlier\n")
    code = "import os, sys, time; print(os.environ['WORD']); print('err', file=sys.stderr); time.sleep(1); sys.exit(3)"
    assert launch_python(code, log, env={"WORD": "out"}, on_tick=lambda: ticks.append(1)) == 3
    assert log.read_text() == "earlier\nout\nerr\n"
    assert len(ticks) >= 2
    assert launch_python("import os; os.kill(os.getpid(), 9)", log) == 137
    assert launcher.run([str(tmp_path / "absent")], env={}, log=log, local=False) == 127
    assert "Cannot run" in log.read_text()


@pytest.mark.parametrize("local", [True, False])
def test_only_descendants_are_terminated(tmp_path, local):
    with start_process("sleep", "60") as unrelated:
        assert launch_python(ORPHAN_SCRIPT, tmp_path / "log", local=local) == 0
        assert unrelated.poll() is None
    assert not psutil.pid_exists(int((tmp_path / "log").read_text().split()[0]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_signalled_caller(tmp_path, number):
    log = tmp_path / "log"
    with start_process(sys.executable, "-c", CALLER_SCRIPT, ORPHAN_SCRIPT, log, start_new_session=True) as caller:
        wait_until(lambda: log.exists() and log.read_text().endswith("\n"))
        orphan, temp_directory = log.read_text().split()
        assert psutil.pid_exists(int(orphan)) and Path(temp_directory).is_dir()
        os.killpg(caller.pid, number)
        assert caller.wait(30) != 0
    if number == signal.SIGKILL:
        wait_until(lambda: not Path(temp_directory).exists())
    assert not psutil.pid_exists(int(orphan)) and not Path(temp_directory).exists()


@pytest.mark.training
def test_ray_listens_on_loopback_and_exits_with_killed_caller(tmp_path):
    log = tmp_path / "log"
    code = (
        "import os, time, ray; ray.init(num_cpus=1); ray.get(ray.remote(lambda: 0).remote());"
        "print('ready', os.environ['RAY_TMPDIR']); time.sleep(60)"
    )
    with start_process(sys.executable, "-c", CALLER_SCRIPT, code, log) as caller:
        wait_until(lambda: log.exists() and re.search(r"ready \S+\n", log.read_text()))
        descendants = psutil.Process(caller.pid).children(recursive=True)
        assert "raylet" in [child.name() for child in descendants]
        connections = [connection for child in descendants for connection in child.net_connections()]
        listening = {connection.laddr.ip for connection in connections if connection.status == "LISTEN"}
        assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    supervisor, *children = descendants
    wait_until(lambda: not Path(re.search(r"ready (\S+)", log.read_text())[1]).exists())
    assert not any(child.is_running() for child in children)
    wait_until(lambda: not supervisor.is_running() or supervisor.status() == psutil.STATUS_ZOMBIE)


def test_only_local_run_is_isolated_from_cluster(tmp_path, monkeypatch):
    long_directory = tmp_path / ("x" * 60)
    long_directory.mkdir()
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['OWN_STARTUP'] = 'ran'")
    monkeypatch.setenv("RAY_ADDRESS", "head.invalid:6379")
    monkeypatch.setenv("RAY_TMPDIR", str(long_directory))
    environments = {}
    for local in (True, False):
        log = tmp_path / f"{local}.log"
        launch_python(
            "import json, os; print(json.dumps(dict(os.environ)))", log, local=local, env={"PYTHONPATH": str(tmp_path)}
        )
        environments[local] = json.loads(log.read_text())
        assert (environments[local]["HOME"], environments[local]["OWN_STARTUP"]) == (os.environ["HOME"], "ran")
    assert "RAY_ADDRESS" not in environments[True]
    assert len(environments[True]["RAY_TMPDIR"]) <= 35
    assert {
        name for name, value in environments[False].items() if os.environ.get(name) != value and "RAY" in name
    } == set()
    assert environments[False]["RAY_ADDRESS"] == "head.invalid:6379"


def test_local_ray_uses_loopback_without_dashboard(tmp_path):
    pytest.importorskip("ray")
    # With None for a node, the real start_api_server would raise.
    code = (
        "import ray; from ray._private.node import Node;"
        "Node.start_api_server(None, include_dashboard=False, raise_on_failure=True);"
        "from ray._private.ray_constants import ENABLE_RAY_CLUSTER; assert not ENABLE_RAY_CLUSTER;"
        "print(ray.util.get_node_ip_address())"
    )
    assert launch_python(code, tmp_path / "log") == 0
    assert (tmp_path / "log").read_text().split()[-1] == "127.0.0.1"


def test_find_cluster_address(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    for value, expected in [("head.invalid:6379", "head.invalid:6379"), ("local", None), ("", None)]:
        monkeypatch.setenv("RAY_ADDRESS", value)
        assert launcher.find_cluster_address() == expected
    address = f"head{os.getpid()}.invalid:6379"
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray" / "ray_current_cluster").write_text(address)
    assert launcher.find_cluster_address() is None
    with start_process(
        "raylet", "-c", "read line", f"--gcs-address={address}", executable="/bin/sh", stdin=subprocess.PIPE
    ):
        wait_until(lambda: launcher.find_cluster_address() == address)


def test_launcher_modules_import_no_training_library():
    code = (
        "import sys, verl_urlvr.plugin.launcher, verl_urlvr.plugin.cpu.settings, verl_urlvr.plugin.cpu.server;"
        "assert not {'torch', 'ray', 'verl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("seconds_to_finish", "is_finished"), [(1, True), (60, False)])
def test_sigterm_is_forwarded_with_grace_period(tmp_path, seconds_to_finish, is_finished):
    log = tmp_path / "log"
    code = (
        "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, {15}); print('ready'); signal.sigwait({15});"
        f"time.sleep({seconds_to_finish}); print('finished')"
    )
    caller_code = CALLER_SCRIPT.replace("local=True", "local=True, grace_period=6")
    with start_process(sys.executable, "-c", caller_code, code, log) as caller:
        wait_until(lambda: log.exists() and "ready" in log.read_text())
        caller.terminate()
        assert caller.wait(40) == 143
    assert ("finished" in log.read_text()) == is_finished


def test_output_reaches_caller_when_log_is_unwritable():
    lines = []
    assert launch_python("print('first'); print('second')", Path("/dev/full"), on_line=lines.append) == 0
    assert [line for line in lines if "No space left on device" not in line] == ["first\n", "second\n"]
    assert len(lines) == 3


def test_torch_rendezvous_store_listens_on_loopback_only(tmp_path):
    pytest.importorskip("torch")
    code = (
        "import socket, psutil, torch.distributed as distributed;"
        "port = (reserved := socket.create_server(('127.0.0.1', 0))).getsockname()[1]; reserved.close();"
        "distributed.init_process_group('gloo', f'tcp://127.0.0.1:{port}', rank=0, world_size=1);"
        "print([each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port"
        " and each.status == 'LISTEN'])"
    )
    assert launch_python(code, tmp_path / "log") == 0
    assert (tmp_path / "log").read_text().splitlines()[-1] == "['127.0.0.1']"
