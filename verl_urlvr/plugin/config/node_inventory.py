"""The versions and devices of this machine, or of each node of a Ray cluster."""

import collections
import importlib.metadata
import os
import platform
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from verl_urlvr.plugin.config import cluster_checks

_PACKAGES = ("verl-urlvr", "verl", "torch", "transformers", "ray", "TransferQueue", "vllm", "flash-attn")


@dataclass(frozen=True)
class Node:
    """`details` has the versions and devices, by name."""

    name: str
    gpu_count: int
    details: dict[str, str]


def inspect_this_machine() -> dict[str, str]:
    """Return the versions and devices of this machine, by name."""
    return _make_inspector()()


def inspect_cluster_nodes(address: str) -> list[Node]:
    """Connect to the Ray cluster at `address`, and inspect each node that can run a worker."""
    import ray

    with ray.init(address=address, logging_level="ERROR", log_to_driver=False):
        nodes = cluster_checks.list_nodes()
        details = cluster_checks.run_on_nodes(_make_inspector(), nodes, lambda node: [])
    return [
        Node(cluster_checks.format_node(node), int(node["Resources"].get("GPU", 0)), node_details)
        for node, node_details in zip(nodes, details, strict=True)
    ]


def _make_inspector() -> Callable[[], dict[str, str]]:
    """Return a nested function, which is pickled by value and so runs on a node that lacks this package."""

    def inspect_machine() -> dict[str, str]:
        details = {"Python": platform.python_version(), "Platform": platform.platform()}
        for name in _PACKAGES:
            details[name] = next((package.version for package in importlib.metadata.distributions(name=name)), "absent")
        details["CPU cores"] = str(os.cpu_count())
        gpus = []
        if shutil.which("nvidia-smi"):  # Unlike torch, it also sees the GPUs that Ray hides from this task.
            command = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
            gpus = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip().splitlines()
        details["GPUs"] = "; ".join(f"{count} x {gpu}" for gpu, count in collections.Counter(gpus).items()) or "none"
        return details

    return inspect_machine
