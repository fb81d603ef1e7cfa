"""Run a command in the background, so that a test can disturb it."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress

import harness
import psutil

from verl_urlvr.monitor.metrics_file import read_metrics

START_TIMEOUT = 600


class RunningCommand:
    def __init__(self, process, output_file):
        self.process, self._output_file = process, output_file

    def read_output(self):
        return os.pread(self._output_file.fileno(), 1 << 24, 0).decode()

    def wait_for_step(self, metrics_path, step):
        deadline = time.monotonic() + START_TIMEOUT
        while step not in read_metrics(metrics_path):
            assert self.process.poll() is None and time.monotonic() < deadline, self.read_output()
            time.sleep(0.05)

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def find_descendant(self, title):
        """Return a process of this command whose command line starts with `title`."""
        for process in self.list_descendants():
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title):
                    return process
        raise AssertionError(f"No process has the title {title}.")


@contextmanager
def start_command(command, **environment):
    env = os.environ | harness.ENVIRONMENT | environment
    with (
        tempfile.TemporaryFile() as output_file,
        subprocess.Popen(list(map(str, command)), env=env, stdout=output_file, stderr=output_file) as process,
    ):
        try:
            yield RunningCommand(process, output_file)
        finally:
            process.kill()


def run_command(command, **environment):
    """Return the exit status and the output."""
    with start_command(command, **environment) as running:
        return running.process.wait(START_TIMEOUT), running.read_output()
