"""Run a `urlvr` command on vLLM's CPU build, and read what the recorders wrote."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from running_command import RunningCommand, start_command

from verl_urlvr.monitor.metrics_file import read_metrics

OVERRIDES = [
    f"++actor_rollout_ref.rollout.{setting}"
    for setting in (
        "name=vllm",
        "enforce_eager=true",
        "enable_sleep_mode=false",
        # For a seeded request, chunked prefill calls Generator.get_offset, which only CUDA generators have.
        "enable_chunked_prefill=false",
        "checkpoint_engine.update_weights_bucket_megabytes=8",
        f"engine_kwargs.vllm.kv_cache_memory_bytes={64 << 20}",
        "engine_kwargs.vllm.block_size=32",
    )
]
ENVIRONMENT = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "TORCH_COMPILE_DISABLE": "1"}
POLL_SECONDS = 0.5


@dataclass
class Run:
    """`directory` has the records, and the command's `--out` as `run/`. `listeners` has (process name, IP, port)."""

    directory: Path
    command: RunningCommand
    listeners: set[tuple[str, str, int]] = field(default_factory=set)

    def read_metrics(self) -> dict[int, dict[str, float]]:
        return read_metrics(self.directory / "run" / "metrics.jsonl")

    def read_records(self, name: str) -> list[dict]:
        return [json.loads(line) for line in (self.directory / f"{name}.jsonl").read_text().splitlines()]

    def wait_until(self, predicate: Callable[[], bool]) -> None:
        """Collect `listeners` until `predicate` is true. Fails if the command exits before that."""
        while True:
            has_exited = self.command.process.poll() is not None
            if predicate():
                return
            assert not has_exited, self.command.read_output()
            self._collect_listeners()
            time.sleep(POLL_SECONDS)

    def wait_for_success(self) -> None:
        self.wait_until(lambda: self.command.process.returncode == 0)

    def _collect_listeners(self) -> None:
        for process in self.command.list_descendants():
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                for connection in process.net_connections("tcp"):
                    if connection.status == psutil.CONN_LISTEN:
                        self.listeners.add((process.name(), *connection.laddr))


@contextmanager
def start_run(directory: Path, command: list[str], **environment: str) -> Iterator[Run]:
    """Start `command` with the vLLM rollout and the recorders. Kills it on leaving the context."""
    recording = {"VERL_USE_EXTERNAL_MODULES": "vllm_engine.recorders", "RECORD_DIRECTORY": str(directory)}
    with start_command([*command, *OVERRIDES], **ENVIRONMENT, **recording, **environment) as running:
        yield Run(directory, running)


def run_to_completion(directory: Path, command: list[str]) -> Run:
    with start_run(directory, command) as run:
        run.wait_for_success()
    return run
