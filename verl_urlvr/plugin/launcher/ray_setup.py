"""Select the Ray instance of a run: the user's cluster, or a private one on loopback."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

import psutil

# A Unix socket's path is limited to 107 bytes, and Ray appends up to 68 to its temporary directory.
MAX_PARENT_BYTES = 20
# Each of these would connect a new Ray instance to an existing one.
CLUSTER_VARIABLES = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_AUTH_TOKEN_PATH")


def find_cluster_address() -> str | None:
    """Return the address that `ray.init()` would join, from RAY_ADDRESS or a local `ray start`, without connecting."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    parent = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    try:
        address = Path(parent, "ray", "ray_current_cluster").read_text().strip()
    except OSError:
        return None
    # The file outlives a cluster that was killed. Every node of a live one runs a raylet that names the address.
    commands = (process.info["cmdline"] or [""] for process in psutil.process_iter(["cmdline"]))
    is_alive = any(f"--gcs-address={address}" in command and command[0].endswith("raylet") for command in commands)
    return address if is_alive else None


def create_temp_directory() -> str:
    """Create and return a directory for Ray's sockets, logs and spilled objects, accessible to this user only."""
    parent = os.path.abspath(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
    is_usable = len(os.fsencode(parent)) <= MAX_PARENT_BYTES and os.path.isdir(parent)
    return tempfile.mkdtemp(prefix="urlvr", dir=parent if is_usable else "/tmp")


def build_private_environment(environment: Mapping[str, str], temp_directory: str) -> dict[str, str]:
    """Return `environment`, changed so that `ray.init()` starts an isolated instance in `temp_directory`."""
    startup_directory = str(Path(__file__).with_name("startup"))
    # The socket of the fork server, for the CPU platform only: a process that has initialized CUDA cannot fork.
    socket_path = os.path.join(temp_directory, "preloaded") if environment.get("VERL_PLATFORM") == "cpu" else ""
    return {
        **{name: value for name, value in environment.items() if name not in CLUSTER_VARIABLES},
        "RAY_TMPDIR": temp_directory,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this makes 127.0.0.1 the node's address.
        "RAY_USAGE_STATS_ENABLED": "0",
        # Excludes the machine's other users, and prevents Ray from writing a token to the home directory.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # Otherwise `datasets` reports each local file that it loads.
        "URLVR_PRELOADED": socket_path,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup_directory, environment.get("PYTHONPATH")])),
    }
