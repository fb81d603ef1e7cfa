"""Run commands concurrently, each with its own devices."""

import asyncio
import ctypes
import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import joblib

from verl_urlvr.errors import ConfigError
from verl_urlvr.runs.hardware import Hardware

_PR_SET_PDEATHSIG = 1
_MAX_LINE_BYTES = 1 << 26


@dataclass(frozen=True)
class JobSlots:
    """Store the environment variables of each concurrent job, and its GPU count if the jobs divide the GPUs."""

    environments: Sequence[Mapping[str, str]]
    gpu_count: int | None = None


def divide_devices(hardware: Hardware, job_count: int) -> JobSlots:
    """Divide `hardware` equally among `job_count` jobs.

    Raises:
        ConfigError: There are more jobs than local GPUs, or several jobs on a Ray cluster.
    """
    if job_count == 1:
        return JobSlots([{}])
    if hardware.address:
        raise ConfigError(f"--jobs {job_count} divides one machine, and runs would join {hardware}. Omit --jobs.")
    # joblib.cpu_count() obeys this variable, and the CPU platform derives its thread count from that.
    cores = {"LOKY_MAX_CPU_COUNT": str(max(1, joblib.cpu_count() // job_count))}
    if hardware.cpu:
        return JobSlots([cores] * job_count)
    if not (gpu_count := hardware.ranks // job_count):
        raise ConfigError(f"--jobs {job_count} exceeds the {hardware}, and each job needs its own. Decrease --jobs.")
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible_devices.split(",") if visible_devices else list(map(str, range(hardware.ranks)))
    shares = (devices[index * gpu_count : (index + 1) * gpu_count] for index in range(job_count))
    return JobSlots([cores | {"CUDA_VISIBLE_DEVICES": ",".join(share)} for share in shares], gpu_count)


def run_jobs(
    commands: Mapping[str, Sequence[str]],
    slots: JobSlots,
    on_line: Callable[[str, str], None],
    on_exit: Callable[[str, int], None],
) -> None:
    """Start `commands` in order, each as soon as a slot is free, and wait for all of them.

    Args:
        commands: By job name.
        on_line: Called with a job's name and each line of its output.
        on_exit: Called with a job's name and its exit status.

    Raises:
        SystemExit: This process received SIGINT, SIGTERM or SIGHUP. The running jobs received it too and have exited.
    """
    pending, signals = deque(commands), list[int]()
    running: set[asyncio.subprocess.Process] = set()
    prctl = ctypes.CDLL(None).prctl

    def forward_signal(number: int) -> None:
        signals.append(number)
        for process in running:
            with suppress(ProcessLookupError):
                process.send_signal(number)

    async def run_in_slot(environment: Mapping[str, str]) -> None:
        while pending and not signals:
            name = pending.popleft()
            process = await asyncio.create_subprocess_exec(
                *commands[name],
                env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                limit=_MAX_LINE_BYTES,
                # A signal to this process group must reach a job once: a second SIGTERM ends its grace period.
                start_new_session=True,
                # No job outlives this process, even after SIGKILL.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0),
            )
            running.add(process)
            if signals:
                process.send_signal(signals[0])
            assert process.stdout is not None
            async for line in process.stdout:
                on_line(name, line.decode(errors="replace").rstrip())
            on_exit(name, await process.wait())
            running.remove(process)

    async def run_all_slots() -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                asyncio.get_running_loop().add_signal_handler(number, forward_signal, number)
        await asyncio.gather(*map(run_in_slot, slots.environments))

    asyncio.run(run_all_slots())
    if signals:
        raise SystemExit(128 + signals[0])
