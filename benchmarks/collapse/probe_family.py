"""Whether the Model Collapse Step follows the prior, on tiny models that differ in their pretraining steps.

python -m benchmarks.collapse.probe_family DIRECTORY [--learning-rate RATE]

The runs have the settings of `urlvr probe`, in a plain PyTorch loop. Training reads no label, so one run also gives the
collapse step of a task with unlimited answers: there, a majority that has ceased to depend on the question is never
correct by chance.
"""

from itertools import islice
from pathlib import Path

import numpy as np
import typer
from scipy import stats

from benchmarks.collapse.tiny_sums import HELD_OUT, TRAINING, TinySumsModel, get_labels
from benchmarks.common import print_table
from verl_urlvr.monitor.collapse import THRESHOLD
from verl_urlvr.tasks import arithmetic, tiny

PRETRAINING_STEPS, SEEDS = (300, 450, 600, 900, 1300, 2000), (0, 1, 2)
MAX_STEPS, SUPERVISED_STEPS = 60, 48
# The most frequent sum is correct for 1 in 32 problems.
CHANCE_ACCURACY = 1 / arithmetic.ADDEND_LIMIT


def find_collapse_steps(directory: Path, learning_rate: float, seed: int) -> tuple[float, float, float]:
    """Return the collapse step, that without chance hits, and the step at which accuracy halves; inf if not reached."""
    model, steps = TinySumsModel(directory), [np.inf] * 3
    initial_accuracy = model.compute_accuracy(HELD_OUT)
    run = model.iterate_steps(TRAINING, batch_size=32, mini_batch_size=1, learning_rate=learning_rate, seed=seed)
    for step, (batch, answers, rewards) in enumerate(islice(run, MAX_STEPS), 1):
        correct, accuracy = answers == get_labels(batch)[:, None], model.compute_accuracy(HELD_OUT)
        conditions = (
            (rewards == correct).mean() < THRESHOLD,
            (rewards == (correct & (accuracy > 2 * CHANCE_ACCURACY))).mean() < THRESHOLD,
            accuracy < initial_accuracy / 2,
        )
        steps = [min(found, step) if condition else found for found, condition in zip(steps, conditions, strict=True)]
        if max(steps) < np.inf:
            break
    return tuple(steps)


def measure_supervised_gain(directory: Path, seed: int) -> float:
    model = TinySumsModel(directory)
    initial_accuracy = model.compute_accuracy(HELD_OUT)
    run = model.iterate_steps(TRAINING, batch_size=16, learning_rate=3e-4, seed=seed, uses_labels=True)
    next(islice(run, SUPERVISED_STEPS - 1, None))
    return model.compute_accuracy(HELD_OUT) - initial_accuracy


def main(directory: Path, learning_rate: float = 2e-3) -> None:
    rows, gains, medians = [], [], []
    for pretraining_steps in PRETRAINING_STEPS:
        if not (model := directory / f"tiny-{pretraining_steps}").exists():
            tiny.pretrain_model(model, steps=pretraining_steps)
        steps = np.array([find_collapse_steps(model, learning_rate, seed) for seed in SEEDS])
        gains.append(np.mean([measure_supervised_gain(model, seed) for seed in SEEDS]))
        medians.append(np.median(steps, axis=0))
        cells = [", ".join(f"{step:.0f}".replace("inf", "none") for step in column) for column in steps.T]
        accuracy = TinySumsModel(model).compute_accuracy(HELD_OUT)
        rows.append([pretraining_steps, f"{accuracy:.0%}", f"{100 * gains[-1]:+.1f}", *cells])
    correlations = [f"{stats.spearmanr(column, gains)[0]:.2f}" for column in np.array(medians).T]
    header = ["Pretraining steps", "Accuracy", "Supervised gain", "Collapse step", "Without chance", "Accuracy halves"]
    print_table(header, [*rows, ["Spearman with the gain", "", "", *correlations]])


if __name__ == "__main__":
    typer.run(main)
