"""Seconds per step through verl on the CPU: without shortcuts, with them, and in a plain loop.

python -m benchmarks.speed.steps DIRECTORY [--case NAME] [--seed N]

The multi-step cases pretrain their model into DIRECTORY/chains. The others train SmolLM2-135M on sums.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from benchmarks import REPOSITORY_ROOT
from benchmarks.common import print_table
from benchmarks.efficiency import chains
from verl_urlvr import data
from verl_urlvr.cli.demo import MODEL
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.runs.training import run_training
from verl_urlvr.tasks import arithmetic, demo
from verl_urlvr.utils.hydra_overrides import format_override

BATCH_SIZE_KEY, LEARNING_RATE_KEY = "data.train_batch_size", "actor_rollout_ref.actor.optim.lr"
PLAIN_LOOP_FLAGS = {"Stock PyTorch": [], "With the plugin's allocator settings": ["--tuned"]}
CHAINS_SETTINGS = {
    BATCH_SIZE_KEY: 8,
    LEARNING_RATE_KEY: 3e-4,
    "urlvr.answer_pattern": None,
    "data.max_response_length": 68,
    "actor_rollout_ref.actor.ppo_mini_batch_size": 8,
    "actor_rollout_ref.rollout.temperature": 1.0,
    # Otherwise verl's remote calls would take most of the step, and only the baseline's extra votes make them.
    "actor_rollout_ref.rollout.agent.agent_loop_manager_class": (
        "benchmarks.efficiency.batched_rollouts.BatchedRolloutManager"
    ),
}

# The metrics of each step of a run.
type RunMetrics = list[dict]


@dataclass(frozen=True)
class Case:
    """A training run. With `show_thirds`, the first and the last third of its steps also get a table row each."""

    title: str
    method: str
    problems: list[data.Problem]
    steps: int
    settings: dict = field(default_factory=dict)
    show_thirds: bool = False
    model: str = MODEL


def build_cases(seed: int, chains_model: Path) -> dict[str, Case]:
    easy_sums = demo.generate_demo_sums(seed)
    small_addend_ids = {problem.id for problem in arithmetic.generate_sums(largest_addend=25)}
    hard_sums = [p for p in arithmetic.generate_sums(largest_addend=49, seed=seed) if p.id not in small_addend_ids]
    low_rate_settings = {BATCH_SIZE_KEY: 8, LEARNING_RATE_KEY: 1e-6}
    # A KL loss disables row skipping, which this benchmark measures.
    ttrl_settings = {**low_rate_settings, "actor_rollout_ref.actor.use_kl_loss": False}
    ttrl_title = "`ttrl` without its KL loss, 64 votes and 32 trained"
    problems, model = [chain.to_problem() for chain in chains.TRAINING[:64]], str(chains_model)
    return {
        "chains-ttrl": Case(
            f"Multi-step, {ttrl_title}", "ttrl", problems, 6, ttrl_settings | CHAINS_SETTINGS, model=model
        ),
        "chains": Case("Multi-step, 8 and 8", "majority_vote", problems, 16, CHAINS_SETTINGS, model=model),
        "ttrl": Case(ttrl_title, "ttrl", easy_sums[:16], 9, ttrl_settings, show_thirds=True),
        "study": Case("8 and 8", "majority_vote", easy_sums[:16], 15, {BATCH_SIZE_KEY: 8}, show_thirds=True),
        "hard": Case("8 and 8, hard sums", "majority_vote", hard_sums, 6, low_rate_settings),
        "demo": Case("The demo", "majority_vote", easy_sums[demo.HELD_OUT :], 4),
    }


def run_case(directory: Path, case: Case, shortcuts: bool, seed: int) -> RunMetrics:
    shutil.rmtree(directory, ignore_errors=True)
    data.write_problems(case.problems, problems_path := directory / "problems.parquet")
    settings = demo.SETTINGS | case.settings
    settings |= {"urlvr.shortcuts": shortcuts, "urlvr.guard.action": "off", "trainer.save_freq": -1}
    request = TrainRequest(
        method=case.method,
        model=case.model,
        data=str(problems_path),
        out=directory / "run",
        steps=case.steps,
        seed=seed,
        cpu=True,
        data_options=demo.DATA_OPTIONS,
        overrides=[format_override(key, value) for key, value in settings.items()],
    )
    with (directory / "stdout.txt").open("w") as log, redirect_stdout(log):
        return list(read_metrics(run_training(request).metrics).values())


def compute_mean(steps: RunMetrics, name: str) -> float:
    return fmean(step.get(name, 0) for step in steps)


def compare_runs(case: Case, baseline_steps: RunMetrics, shortcut_steps: RunMetrics) -> Iterator[list[str]]:
    """Yield the table rows of one case."""
    spans = {f"{case.title}, {len(shortcut_steps)} steps": slice(None)}
    if case.show_thirds:
        count = len(shortcut_steps) // 3
        spans |= {"… first third": slice(count), "… last third": slice(-count, None)}
    for label, span in spans.items():
        baseline_seconds, seconds = (compute_mean(s[span], "timing_s/step") for s in (baseline_steps, shortcut_steps))
        names = ("urlvr/no_signal_rate", "urlvr/saved/update", "urlvr/saved/votes")
        rates = [f"{compute_mean(shortcut_steps[span], name):.0%}" for name in names]
        yield [label, f"{baseline_seconds:.1f}", f"{seconds:.1f}", f"{baseline_seconds / seconds:.2f}×", *rates]


def compare_plain_loops(runs: list[RunMetrics], step_count: int, seed: int) -> Iterator[list[str]]:
    """Yield a table row per plain loop. The first step of every run is a warm-up, and is excluded."""
    verl_durations = [compute_mean(steps[1:], "timing_s/step") for steps in runs]
    for title, flags in PLAIN_LOOP_FLAGS.items():
        command = [sys.executable, "-m", "benchmarks.speed.plain_loop", str(step_count), str(seed), *flags]
        seconds = fmean(map(float, subprocess.check_output(command, text=True, cwd=REPOSITORY_ROOT).split()[1:]))
        yield [title, f"{seconds:.1f}", *(f"{verl_seconds / seconds:.2f}×" for verl_seconds in verl_durations)]


def main(
    directory: Path,
    case_names: Annotated[list[str] | None, typer.Option("--case", help="Run only this case.")] = None,
    seed: int = 0,
) -> None:
    chains_model = directory / "chains" / "model"
    cases = {name: case for name, case in build_cases(seed, chains_model).items() if name in (case_names or [name])}
    if any(case.model != MODEL for case in cases.values()) and not chains_model.exists():
        chains.pretrain_model(chains_model, seed)
    runs: dict[str, list[RunMetrics]] = {}

    def measure_cases() -> Iterator[list[str]]:
        for name, case in cases.items():
            runs[name] = [run_case(directory / f"{name}-{enabled}", case, enabled, seed) for enabled in (False, True)]
            yield from compare_runs(case, *runs[name])

    header = ["Run", "Off, s", "On, s", "Speed-up", "Zero-variance groups", "Update saved", "Votes saved"]
    print_table(header, measure_cases())
    if "demo" in runs:
        header = ["Plain loop", "Step, s", "verl, shortcuts off", "verl, shortcuts on"]
        print_table(header, compare_plain_loops(runs["demo"], cases["demo"].steps, seed))


if __name__ == "__main__":
    typer.run(main)
