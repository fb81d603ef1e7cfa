"""The guard's share of the sampled responses in one epoch at the study's size: 265 steps of 64 prompts x 8 rollouts.

python -m benchmarks.collapse.guard_cost MODEL_DIRECTORY

The tiny model trains in a plain PyTorch loop, and the guard's own classes decide what to sample. Its responses have a
fixed length, so this is also the share of the tokens. Seeds are ignored, since with long responses equal seeds give
nearly independent answers.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from benchmarks.collapse.tiny_sums import GROUP_SIZE, HELD_OUT, TRAINING, TinySumsModel
from benchmarks.common import print_table
from verl_urlvr.monitor import anchors
from verl_urlvr.monitor.alarms import RunProperties
from verl_urlvr.monitor.comparison import ModelComparison
from verl_urlvr.monitor.guard import Guard
from verl_urlvr.rewards import Rollout
from verl_urlvr.rewards.guard_options import GuardOptions

STEPS, BATCH_SIZE = 265, 64
LEARNING_RATES, SEEDS = (5e-5, 3e-4, 1e-3), (0, 1, 2)
# Constant, so that only the anchors raise an alarm.
OTHER_METRICS = {
    f"urlvr/{name}": 0.0 for name in ("reward", "length", "repetition", "no_answer_rate", "no_signal_rate")
}


def measure_run(directory: Path, learning_rate: float, seed: int) -> list[object]:
    model, rng, counts = TinySumsModel(directory), np.random.default_rng(seed), Counter[str]()
    count, options = anchors.get_default_count(BATCH_SIZE * GROUP_SIZE), GuardOptions()
    # By step, the cumulative distribution of each anchor prompt's answers.
    distributions = [model.compute_answer_probabilities(TRAINING[:count]).cumsum(1)]
    accuracies = [model.compute_accuracy(HELD_OUT)]

    def sample_rollouts(prompts: Sequence[list[int]], _seeds: object = None, step: int = -1) -> list[Rollout]:
        counts["guard"] += len(prompts)
        answers = (distributions[step][[index for (index,) in prompts]] < rng.random((len(prompts), 1))).sum(1)
        return [Rollout(index=index, text="", key=str(answer)) for index, answer in enumerate(answers)]

    def score_samples(step: int, indexes: range) -> list[float]:
        selected = [panel[index % len(panel)] for index in indexes]
        rollouts = sample_rollouts([anchor.prompt for anchor in selected], step=step)
        return [float(anchor.is_match(rollout)) for anchor, rollout in zip(selected, rollouts, strict=True)]

    prompts = [[index] for index in range(count)]
    panel = anchors.create_anchors(prompts, sample_rollouts, samples=count, votes=options.anchor_votes, seed=seed)
    guard = Guard(options, RunProperties(anchor_samples=len(panel)), last_step=STEPS)
    comparison = ModelComparison(score_samples, count)
    run = model.iterate_steps(TRAINING, batch_size=BATCH_SIZE, learning_rate=learning_rate, seed=seed)
    for step in range(1, STEPS + 1):
        metrics = dict(OTHER_METRICS)
        if guard.should_check(step - 1):
            metrics["urlvr/anchor_agreement"] = anchors.measure_agreement(panel, sample_rollouts)
        guard.candidates = guard.retain_candidates(guard.observe_step(step - 1, BATCH_SIZE, metrics))
        counts["training"] += next(run)[1].size
        distributions.append(model.compute_answer_probabilities(TRAINING[:count]).cumsum(1))
        accuracies.append(model.compute_accuracy(HELD_OUT))
        if step < STEPS and guard.should_test_drift():
            guard.test_drift(comparison, step)
        if guard.decide_alarms().alarms:
            break
    selected_step = comparison.select_model([*(candidate.step for candidate in guard.candidates), step])
    return [
        *(learning_rate, seed, step, f"{max(accuracies):.3f} ({np.argmax(accuracies)})"),
        *(f"{accuracies[selected_step]:.3f} ({selected_step})", f"{counts['guard'] / counts.total():.1%}"),
    ]


def main(model_directory: Path) -> None:
    rows = (measure_run(model_directory, rate, seed) for rate in LEARNING_RATES for seed in SEEDS)
    print_table(["Learning rate", "Seed", "Steps", "Peak (step)", "Selected (step)", "Guard's share"], rows)


if __name__ == "__main__":
    typer.run(main)
