"""Turn SIGTERM of the driver into a request that the trainer, on any node, save a checkpoint and stop."""

import atexit
import os
import signal
import sys
import threading
import time
from types import FrameType

import ray
from ray.experimental import internal_kv

from verl_urlvr.errors import TERMINATED_STATUS
from verl_urlvr.utils.logs import logger

_TRAINING, _STOP_REQUESTED = b"training", b"stop_requested"


def install_sigterm_handler(grace_period: float) -> None:
    """Handle SIGTERM in the driver. Call this after `ray.init`, whose own handler exits immediately.

    The driver exits with status 143 when the trainer has stopped, after `grace_period` seconds, or at a second SIGTERM.
    """
    is_terminating = False

    def request_stop() -> None:
        try:
            if _get_state() == _TRAINING:
                _set_state(_STOP_REQUESTED)
                logger.info(f"SIGTERM: the current step has {grace_period:g} s to save a checkpoint.")
                time.sleep(grace_period)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def exit_process() -> None:
        ray.shutdown()
        sys.stdout.flush()
        os._exit(TERMINATED_STATUS)  # Status 0 would tell a job script that training is complete.

    def on_sigterm_receive(signal_number: int, frame: FrameType | None) -> None:
        nonlocal is_terminating
        if is_terminating:
            sys.exit(TERMINATED_STATUS)
        is_terminating = True
        atexit.register(exit_process)
        threading.Thread(target=request_stop, name="sigterm", daemon=True).start()

    if grace_period and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm_receive)


def mark_training_started() -> None:
    """Enable the grace period, from the trainer. Until then there is no progress to save, so SIGTERM ends the run."""
    _set_state(_TRAINING)


def is_stop_requested() -> bool:
    """Return, in the trainer, whether the driver has received SIGTERM."""
    return _get_state() == _STOP_REQUESTED


def _get_key() -> str:
    return f"urlvr/{ray.get_runtime_context().get_job_id()}/state"


def _get_state() -> bytes | None:
    return internal_kv._internal_kv_get(_get_key())


def _set_state(state: bytes) -> None:
    internal_kv._internal_kv_put(_get_key(), state)
