"""The designs that `recommended` was chosen from.

python -m benchmarks.efficiency.ablations sums|chains MODEL_DIRECTORY [--seeds N] [--only PATTERN]
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Literal

import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.collapse import tiny_sums
from benchmarks.common import print_table
from benchmarks.efficiency import chains
from benchmarks.efficiency.designs import BATCH_SIZE, Design, DesignRun, Task

_CUMULATIVE = Design(memory=1)
_RECOMMENDED = Design(memory=1, baseline="none", margin_exponent=1)
DESIGNS = {
    "Labels, 8 rollouts": Design(uses_labels=True),
    "Labels, 32 rollouts": Design(uses_labels=True, group_size=32),
    "Labels, 8 rollouts, no baseline": Design(uses_labels=True, baseline="none"),
    "`majority_vote`": Design(),
    "… 64 votes, 8 trained": Design(extra_votes=56),
    "… 64 votes, 32 trained": Design(group_size=32, extra_votes=32),
    "… GMAE's advantages, 16 votes": Design(baseline="gmae", extra_votes=8),
    "Cumulative votes": _CUMULATIVE,
    "… skipping": replace(_CUMULATIVE, skips_prompts=True),
    "… stored shares as the baseline": replace(_CUMULATIVE, baseline="stored"),
    "… replay of 24 rollouts": replace(_CUMULATIVE, replay_count=24),
    "… averaged weights": replace(_CUMULATIVE, averages_weights=True),
    "… masked answers": replace(_CUMULATIVE, masks_answer=True),
    "… margin weights": replace(_CUMULATIVE, margin_exponent=1),
    "… no baseline": replace(_CUMULATIVE, baseline="none"),
    "`recommended`: the last two": _RECOMMENDED,
    "… decay of 0.7": replace(_RECOMMENDED, memory=0.7),
    "… 8 more votes if contested": replace(_RECOMMENDED, contested_votes=8),
    "Single epoch: `majority_vote`": Design(is_single_epoch=True),
    "Single epoch: `recommended`": replace(_RECOMMENDED, is_single_epoch=True),
}
# `compare.sh` reports on seeds 0 to 2.
FIRST_SEED = 10


def load_task(name: str, directory: Path) -> Task:
    tokenizer, model = AutoTokenizer.from_pretrained(directory), AutoModelForCausalLM.from_pretrained(directory)
    first_answer_id = tokenizer.convert_tokens_to_ids("\\boxed{0}")
    if name == "sums":
        problems = tiny_sums.TRAINING
        settings = {"response_length": 3, "problem_count": 64, "steps": 48, "learning_rate": 6e-4}

        def compute_accuracy(trained: object) -> float:
            return tiny_sums.TinySumsModel(directory, trained).compute_accuracy(tiny_sums.HELD_OUT)

    else:
        problems = [chain.to_problem() for chain in chains.generate_chains("tuning", 1024)]
        settings = {"response_length": 68, "problem_count": 128, "steps": 40, "learning_rate": 3e-4}

        def compute_accuracy(trained: object) -> float:
            return chains.compute_accuracy(trained, tokenizer, chains.generate_chains("tuningval", 96))

    pairs = [(tokenizer(problem.question).input_ids, first_answer_id + int(problem.label)) for problem in problems]
    return Task(
        model=model, problems=pairs, first_answer_id=first_answer_id, compute_accuracy=compute_accuracy, **settings
    )


def measure_designs(task: Task, titles: Sequence[str], seed_count: int) -> Iterator[list[str]]:
    yield ["Initial model", f"{100 * task.compute_accuracy(task.model):.1f}", "", "", ""]
    for title in titles:
        runs = [DesignRun(task, DESIGNS[title], FIRST_SEED + index) for index in range(seed_count)]
        accuracies = [100 * task.compute_accuracy(run.train_model()) for run in runs]
        label_accuracy = 100 * fmean(hit for run in runs for hit in run.label_hits)
        rollout_count = fmean(run.sampled_count for run in runs) / task.steps / BATCH_SIZE
        spread = f"{min(accuracies):.1f} to {max(accuracies):.1f}"
        yield [title, f"{fmean(accuracies):.1f}", spread, f"{label_accuracy:.0f}", f"{rollout_count:.1f}"]


def main(task: Literal["sums", "chains"], model_directory: Path, seeds: int = 3, only: str = "") -> None:
    """ONLY is a regular expression that selects designs by their titles."""
    titles = [title for title in DESIGNS if re.search(only, title)]
    header = ["Design", "Accuracy", "Range over seeds", "Correct labels, %", "Rollouts per prompt"]
    print_table(header, measure_designs(load_task(task, model_directory), titles, seeds))


if __name__ == "__main__":
    typer.run(main)
