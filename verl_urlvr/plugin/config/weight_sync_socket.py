"""Give each run its own weight-sync sockets.

verl names the socket between an actor and its vLLM worker by the Ray job id. Every new Ray instance starts with the
same job id, so two runs on one machine would share a socket, and one run's weights could reach the other's engine.
"""

import os
import secrets
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt
from omegaconf import DictConfig, OmegaConf

RUN_ID_VARIABLE = "URLVR_RUN_ID"


def assign_run_id(config: DictConfig) -> None:
    """Add a random id to the job's runtime environment, which Ray's workers and vLLM's subprocesses inherit."""
    key = f"ray_kwargs.ray_init.runtime_env.env_vars.{RUN_ID_VARIABLE}"
    OmegaConf.update(config, key, secrets.token_hex(8), force_add=True)


def patch_transfer_classes(module: ModuleType) -> None:
    """Append the run id to the address that verl's sender binds and its receiver connects to."""

    def initialize_transfer(original: Callable[..., None], instance: Any, args: tuple, kwargs: dict[str, Any]) -> None:
        original(*args, **kwargs)
        if run_id := os.getenv(RUN_ID_VARIABLE):
            instance.zmq_handle = f"{instance.zmq_handle.removesuffix('.sock')}-{run_id}.sock"

    for class_name in ("BucketedWeightSender", "BucketedWeightReceiver"):
        wrapt.wrap_function_wrapper(module, f"{class_name}.__init__", initialize_transfer)
