"""Inspect the installation, train a tiny model through verl, and check what the run computed."""

import dataclasses
import math
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich.console import Console

from verl_urlvr import data
from verl_urlvr.errors import ConfigError, UrlvrError
from verl_urlvr.plugin import launcher
from verl_urlvr.plugin.config import node_inventory
from verl_urlvr.plugin.config.node_inventory import Node
from verl_urlvr.plugin.config.settings import ACTOR, MODEL, ROLLOUT, get_setting
from verl_urlvr.plugin.trainer.step_record import StepRecord
from verl_urlvr.runs import training
from verl_urlvr.runs.command import BATCH, Command
from verl_urlvr.runs.doctor.table import Row
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.tasks import arithmetic, tiny
from verl_urlvr.utils import hydra_overrides

_STEPS, _PROBLEM_COUNT = 3, 32
# A weight of 0 has a reward computed but not trained on. Unanimous groups then keep the zero advantage that row
# skipping needs.
_CERTAINTY_REWARDS = ("self_certainty", "token_entropy", "trajectory_entropy", "probability", "probability_disparity")
_SETTINGS = {
    "urlvr.answer_form": "boxed",
    "urlvr.guard.action": "off",
    "data.max_prompt_length": 16,
    "data.max_response_length": 4,
    "trainer.save_freq": _STEPS,
    f"{ACTOR}.optim.lr": 3e-3,  # Large enough that stale weights in the rollout engine would show.
    f"{ROLLOUT}.n": 4,
    f"{ROLLOUT}.temperature": 0.8,
    f"{ROLLOUT}.calculate_log_probs": True,
    f"{ROLLOUT}.gpu_memory_utilization": 0.2,
}
_FIXED_SETTING = re.compile(r"algorithm\.|urlvr\.(?!shortcuts$|file$)|trainer\.(total_|v1\.trainer_mode)")
_MATCHED_PACKAGES = ("verl-urlvr", "verl", "torch", "transformers", "ray")


def diagnose_installation(
    user_overrides: Sequence[str], *, cpu: bool, output_directory: Path | None, console: Console
) -> list[Row]:
    """Return the facts about the installation and the result of each check.

    Args:
        user_overrides: verl overrides for the run.
        cpu: Train on the CPU, even with GPUs or a cluster.
        output_directory: A new or empty directory in which to keep the run. By default it is temporary.
        console: Shows the run's progress.

    Raises:
        ConfigError: `output_directory` is not empty, or an override is malformed or changes the method.
    """
    if output_directory and output_directory.exists() and any(output_directory.iterdir()):
        raise ConfigError(f"--out {output_directory} is not empty. Choose a new directory.")
    for key in sorted(filter(_FIXED_SETTING.match, hydra_overrides.parse_overrides(user_overrides))):
        raise ConfigError(f"{key} would change what `urlvr doctor` compares with its reference formulas. Remove it.")
    rows = [Row(name, "", value) for name, value in node_inventory.inspect_this_machine().items()]
    nodes: list[Node] = []
    if address := None if cpu else launcher.find_cluster_address():
        try:
            nodes = node_inventory.inspect_cluster_nodes(address)
        except Exception as error:  # Ray raises many types, and the other rows are still useful.
            return [*rows, Row("Ray cluster", "FAIL", f"Cannot inspect {address}: {error}")]
        rows += _check_nodes(nodes, {row.name: row.detail for row in rows})
    with ExitStack() as stack:
        # A cluster's nodes are more likely to share the working directory than the system's temporary one.
        directory = output_directory or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="urlvr-doctor-", dir="." if address else None)
        )
        return rows + _check_training(Path(directory).absolute(), user_overrides, cpu, nodes, console)


def _check_nodes(nodes: Sequence[Node], local_details: dict[str, str]) -> Iterator[Row]:
    for node in nodes:
        differing = [name for name in _MATCHED_PACKAGES if node.details[name] != local_details[name]]
        summary = ", ".join(f"{name} {value}" for name, value in node.details.items() if name != "Platform")
        detail = f"{', '.join(differing)} differs from this machine's: {summary}" if differing else summary
        yield Row(f"Node {node.name}", "FAIL" if differing else "ok", detail)


def _check_training(
    directory: Path, user_overrides: Sequence[str], cpu: bool, nodes: Sequence[Node], console: Console
) -> list[Row]:
    from transformers.utils import logging

    from verl_urlvr.runs.doctor import comparison

    logging.disable_progress_bar()
    start_time = time.monotonic()
    try:
        request = _build_request(directory, user_overrides, cpu, nodes)
        config = training.validate_run(request).command.config
        training.run_training(request, console)
    except UrlvrError as error:
        return [Row("Training", "FAIL", str(error))]
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    actor_dtype = get_setting(config, f"{ACTOR}.fsdp_config.mixed_precision.param_dtype", "bf16")
    detail = (
        f"{_STEPS} steps in {time.monotonic() - start_time:.0f} s on {config.trainer.nnodes} x "
        f"{config.trainer.n_gpus_per_node} {config.trainer.device}: {actor.strategy} in {actor_dtype}, "
        f"{rollout.name} in {rollout.dtype}"
    )
    steps = [StepRecord.model_validate_json(path.read_bytes()) for path in sorted(directory.glob("steps/*.json"))]
    if len(steps) != _STEPS:
        return [Row("Training", "FAIL", f"{len(steps)} of {_STEPS} steps were recorded")]
    actor_tolerances, engine_tolerances = (
        comparison.FLOAT32_TOLERANCES if str(dtype).endswith("32") else comparison.HALF_PRECISION_TOLERANCES
        for dtype in (actor_dtype, rollout.dtype)
    )
    checks = comparison.compare_steps(steps, rollout.temperature, actor_tolerances, engine_tolerances)
    return [Row("Training", "ok", detail), *checks]


def _build_request(directory: Path, user_overrides: Sequence[str], cpu: bool, nodes: Sequence[Node]) -> TrainRequest:
    """Write the model and the data to `directory`, and return the request that trains on them."""
    problems = arithmetic.generate_short_sums()[:_PROBLEM_COUNT]
    # vLLM and flash-attn support a head size of 64, and verl's Triton kernels a hidden size of 128.
    model = tiny.pretrain_model(
        directory / "model", steps=80, problems=problems, hidden_size=128, heads=2, guess_rate=0.3
    )
    data.write_problems([dataclasses.replace(problem, label=None) for problem in problems], directory / "sums.parquet")
    user_values = hydra_overrides.parse_overrides(user_overrides)
    weights = dict.fromkeys(_CERTAINTY_REWARDS, 0) | {"majority_vote": 1}
    if user_values.get(f"{MODEL}.use_fused_kernels"):
        del weights["probability_disparity"]
    settings: dict[str, Any] = _SETTINGS | {f"urlvr.weights.{name}": weight for name, weight in weights.items()}
    settings["urlvr.record_steps_to"] = directory / "steps"
    if gpu_counts := [node.gpu_count for node in nodes if node.gpu_count]:
        settings |= {"trainer.nnodes": len(gpu_counts), "trainer.n_gpus_per_node": min(gpu_counts)}

    request = TrainRequest(
        method="mixture",
        model=str(model),
        data=str(directory / "sums.parquet"),
        out=directory / "run",
        steps=_STEPS,
        cpu=cpu,
        data_options=data.DataOptions(style="base", template="none"),
        overrides=user_overrides,
    ).add_overrides(settings)
    command = Command(request)
    command.select_hardware()
    return request.add_overrides({BATCH: command.rank_count * math.ceil(_PROBLEM_COUNT / command.rank_count)})
