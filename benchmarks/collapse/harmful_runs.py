"""Runs of SmolLM2-135M that majority voting harms, through verl with the guard's defaults and no labels.

python -m benchmarks.collapse.harmful_runs DIRECTORY [--seed N]

The task is two-digit subtraction. Accuracy is the exact probability of the correct answer on held-out problems.
"""

import dataclasses
import random
import sys
from pathlib import Path
from typing import Annotated

import torch
import typer
from rich.console import Console
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import print_table
from verl_urlvr import data
from verl_urlvr.cli.demo import MODEL
from verl_urlvr.monitor.selection import read_selection
from verl_urlvr.monitor.stop_record import read_stop_record
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.runs.training import run_training
from verl_urlvr.tasks import arithmetic, demo

STEPS, PROBLEM_COUNT, HELD_OUT_COUNT = 14, 300, 100
SETTINGS = {
    "urlvr.answer_pattern": arithmetic.ANSWER_PATTERN,
    "data.train_batch_size": 8,
    "data.max_prompt_length": 64,
    "data.max_response_length": arithmetic.RESPONSE_TOKENS,
    "actor_rollout_ref.actor.optim.lr": 3e-5,
    "trainer.save_freq": -1,
}


def generate_differences() -> list[data.Problem]:
    pairs = random.Random(0).sample([(a, b) for a in range(20, 100) for b in range(10, a)], PROBLEM_COUNT)
    return [arithmetic.build_problem(f"Q: What is {a} - {b}?\nA: {a} - {b} =", a - b) for a, b in pairs]


@torch.no_grad()
def compute_accuracy(model_directory: Path, problems: list[data.Problem]) -> float:
    """Return the mean probability, at temperature 1, of the correct number followed by a token that is no digit."""
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    model = AutoModelForCausalLM.from_pretrained(model_directory, dtype=torch.float32)
    digit_ids, total = tokenizer.convert_tokens_to_ids(list("0123456789")), 0.0
    for digit_count in (1, 2):
        texts = [f"{problem.question} {problem.label}" for problem in problems if len(problem.label) == digit_count]
        ids = torch.tensor(tokenizer(texts)["input_ids"])
        probabilities = model(ids, logits_to_keep=digit_count + 2).logits.softmax(-1)
        answer_probabilities = probabilities[:, :-1].gather(2, ids[:, -digit_count - 1 :, None]).prod(1)[:, 0]
        total += float((answer_probabilities * (1 - probabilities[:, -1, digit_ids].sum(1))).sum())
    return total / len(problems)


def measure_run(directory: Path, seed: int) -> list[object]:
    problems, data_file = generate_differences(), directory / f"train-{seed}.parquet"
    data.write_problems([dataclasses.replace(problem, label=None) for problem in problems[HELD_OUT_COUNT:]], data_file)
    request = TrainRequest(
        method="majority_vote",
        model=MODEL,
        data=str(data_file),
        out=directory / f"seed-{seed}",
        steps=STEPS,
        seed=seed,
        cpu=True,
        data_options=demo.DATA_OPTIONS,
    )
    run = run_training(request.add_overrides(SETTINGS), Console(file=sys.stderr))
    models = {int(path.name.removeprefix("step-")): path for path in (run.checkpoints / "candidates").glob("step-*")}
    accuracies = {step: compute_accuracy(models[step], problems[:HELD_OUT_COUNT]) for step in sorted(models)}
    stop, saved = read_stop_record(run.path), ", ".join(f"{value:.3f} ({step})" for step, value in accuracies.items())
    return [seed, saved, f"{', '.join(stop.alarms)} ({stop.step})" if stop else "none", read_selection(run.path).step]


def main(directory: Path, seeds: Annotated[list[int] | None, typer.Option("--seed")] = None) -> None:
    rows = [measure_run(directory, seed) for seed in seeds or (0, 1, 2)]
    print_table(["Seed", "Accuracy of the saved models (step)", "Alarm (step)", "Selected step"], rows)


if __name__ == "__main__":
    typer.run(main)
