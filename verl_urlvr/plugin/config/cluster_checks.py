"""Check that every node of the Ray cluster can run the plugin and sees the run's files, before any GPU is reserved."""

import importlib.util
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from omegaconf import DictConfig

from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin.config import paths
from verl_urlvr.plugin.config.ray_startup import call_when_connected
from verl_urlvr.plugin.config.settings import MODEL, ROLLOUT, get_setting

_TIMEOUT_SECONDS = 300
# verl accepts earlier releases, but its weight sync imports functions that they lack.
_MIN_VLLM_VERSION = (0, 34)

_INSTALL_HINTS = {
    "vllm": "Install it with: pip install 'verl-urlvr[gpu]'",
    "flash_attn": (
        "Install it after torch with `pip install flash-attn --no-build-isolation`, or set "
        f"++{MODEL}.override_config.attn_implementation=sdpa and {MODEL}.use_remove_padding=false"
    ),
}


def check_this_machine(config: DictConfig) -> None:
    """Raise ConfigError if this machine lacks a requirement. For a GPU run without a cluster, before Ray starts."""
    if errors := _make_probe(config, marker_path=None)(_get_gpu_modules(config)):
        raise ConfigError("\n".join(errors))


def schedule_node_checks(config: DictConfig) -> None:
    """Schedule `check_nodes` for when Ray is initialized."""
    call_when_connected(lambda: check_nodes(config))


def check_nodes(config: DictConfig) -> None:
    """Raise one ConfigError that lists the errors of every node."""
    nodes = list_nodes()
    # On one node, the output directory need not exist until the trainer has accepted it.
    with _create_marker_file(get_setting(config, "urlvr.out") if len(nodes) > 1 else None) as marker_path:
        probe, modules = _make_probe(config, marker_path), _get_gpu_modules(config)
        results = run_on_nodes(probe, nodes, lambda node: [modules if "GPU" in node["Resources"] else {}])
    errors_by_node = zip(map(format_node, nodes), results, strict=True)
    if errors := [f"Node {name}: {error}" for name, node_errors in errors_by_node for error in node_errors]:
        raise ConfigError("\n".join(errors))


def list_nodes() -> list[dict[str, Any]]:
    """Return Ray's records of the nodes that can run a worker."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & node["Resources"].keys()]


def format_node(node: dict[str, Any]) -> str:
    """Return the host name and the address in Ray's record `node`."""
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


def run_on_nodes[T](
    function: Callable[..., T], nodes: list[dict[str, Any]], get_arguments: Callable[[dict[str, Any]], list[Any]]
) -> list[T]:
    """Return the result of `function(*get_arguments(node))` on each node."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0)(function)
    tasks = (task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], soft=False)) for n in nodes)
    results = [next(tasks).remote(*get_arguments(node)) for node in nodes]
    return ray.get(results, timeout=_TIMEOUT_SECONDS)


def _get_gpu_modules(config: DictConfig) -> dict[str, str]:
    """Return the modules that a node with GPUs needs for this config, each with its installation hint."""
    attention = get_setting(config, f"{MODEL}.override_config.attn_implementation", "flash_attention_2")
    engine = get_setting(config, f"{ROLLOUT}.name")
    is_required = {"vllm": engine == "vllm", "flash_attn": attention == "flash_attention_2"}
    return {module: hint for module, hint in _INSTALL_HINTS.items() if is_required[module]}


@contextmanager
def _create_marker_file(output_directory: str | None) -> Iterator[str | None]:
    """Create a new file in `output_directory`. A node with a local directory of the same name does not see it."""
    if output_directory is None:
        yield None
        return
    os.makedirs(output_directory, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=output_directory, prefix=".node-check-") as marker:
        yield marker.name


def _make_probe(config: DictConfig, marker_path: str | None) -> Callable[[dict[str, str]], list[str]]:
    """Return a nested function, which is pickled by value and so runs on a node that lacks this package."""
    expected_versions = {name: metadata.version(name) for name in ("verl-urlvr", "verl")}
    input_paths = paths.find_input_paths(config)
    min_vllm_version = _MIN_VLLM_VERSION if get_setting(config, "trainer.device") == "cuda" else (0, 0)

    def probe_node(modules: dict[str, str]) -> list[str]:
        errors = []
        for name, expected_version in expected_versions.items():
            version = next((dist.version for dist in metadata.distributions(name=name)), "not installed")
            if version != expected_version:
                errors.append(f"{name} is {version}. Install version {expected_version} on every node.")
        policy = os.getenv("VERL_USE_EXTERNAL_PLUGINS", "auto")
        if not {"auto", "urlvr"} & {name.strip() for name in policy.lower().split(",")}:
            errors.append(f"VERL_USE_EXTERNAL_PLUGINS={policy} disables the plugin. Add urlvr to it, or unset it.")
        if marker_path and not os.path.exists(marker_path):
            errors.append(
                f"urlvr.out={os.path.dirname(marker_path)} (--out) is not shared with this node. Use a directory on a "
                "file system that every node mounts."
            )
        for key, path in input_paths:
            if not os.path.exists(path):
                errors.append(f"{key}={path} does not exist on this node. Use an absolute path that every node sees.")
        for vllm in metadata.distributions(name="vllm") if "vllm" in modules else ():
            if tuple(map(int, re.findall(r"\d+", vllm.version)[:2])) < min_vllm_version:
                required = ".".join(map(str, min_vllm_version))
                errors.append(f"vllm is {vllm.version}, and verl's weight sync needs {required}. {modules['vllm']}.")
            break  # Later ones on the path are shadowed.
        for module, hint in modules.items():
            try:
                # flash-attn built for another torch is found but does not load. vLLM takes too long to load here.
                if module == "flash_attn" or importlib.util.find_spec(module) is None:
                    importlib.import_module(module)
            except ImportError as error:
                errors.append(f"{module} cannot be imported ({error}). {hint}.")
        return errors

    return probe_node
