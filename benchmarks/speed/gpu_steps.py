"""Seconds per step on one GPU with vLLM: no shortcuts, the default shortcuts, and `urlvr.stop_votes` as well.

python -m benchmarks.speed.gpu_steps OUTPUT_DIRECTORY [--model MODEL] [--steps N] [verl overrides]

Each step has 8 prompts with 64 votes, of which 32 are trained on. The model answers sums in prose, in up to 256 tokens.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from rich.console import Console

from benchmarks.common import print_table
from verl_urlvr import data
from verl_urlvr.cli.demo import MODEL
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.runs.training import run_training
from verl_urlvr.utils.hydra_overrides import format_override

VARIANTS = {
    "`shortcuts=false`": {"urlvr.shortcuts": False},
    "Default": {},
    "`stop_votes=true`": {"urlvr.stop_votes": True},
}
SETTINGS = {
    "data.train_batch_size": 8,
    "data.max_prompt_length": 128,
    "data.max_response_length": 256,
    "actor_rollout_ref.rollout.n": 32,
    "trainer.save_freq": -1,
    "urlvr.votes": 64,
    "urlvr.guard.action": "off",
    "urlvr.answer_pattern": r"(\d+)",  # The last number: a model this small does not box its answers.
}
COLUMNS = {
    "Generation, s": "timing_s/gen",
    "Update, s": "timing_s/update_actor",
    "Response tokens": "response_length/mean",
    "Update saved": "urlvr/saved/update",
    "Votes saved": "urlvr/saved/votes",
}
# The first steps compile kernels.
WARMUP_STEPS = 2


def write_word_problems(path: Path) -> None:
    questions = [
        f"Ann has {first} apples and buys {second} more. How many apples does she have now?"
        for first in range(11, 19)
        for second in range(2, 6)
    ]
    data.write_problems(
        [data.Problem(data.problem_id(text), text, [{"role": "user", "content": text}]) for text in questions], path
    )


def measure_variants(output_directory: Path, model: str, step_count: int, overrides: list[str]) -> Iterator[list[str]]:
    write_word_problems(problems_path := output_directory / "problems.parquet")
    baseline_seconds = None
    for index, (title, settings) in enumerate(VARIANTS.items()):
        request = TrainRequest(
            method="majority_vote",
            model=model,
            data=str(problems_path),
            out=output_directory / f"run-{index}",
            steps=step_count,
            data_options=data.DataOptions(template="none"),
            overrides=[*(format_override(key, value) for key, value in (SETTINGS | settings).items()), *overrides],
        )
        # The last step also exports the model.
        steps = list(read_metrics(run_training(request, Console(file=sys.stderr)).metrics).values())[WARMUP_STEPS:-1]
        seconds, *means = (fmean(step.get(name, 0) for step in steps) for name in ["timing_s/step", *COLUMNS.values()])
        baseline_seconds = baseline_seconds or seconds
        yield [title, f"{seconds:.2f}", f"{baseline_seconds / seconds:.2f}×", *(f"{mean:.2f}" for mean in means)]


def main(
    output_directory: Path,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    model: str = MODEL,
    steps: int = 9,
) -> None:
    rows = measure_variants(output_directory, model, steps, overrides or [])
    print_table(["Run", "Step, s", "Speed-up", *COLUMNS], rows)


if __name__ == "__main__":
    typer.run(main)
