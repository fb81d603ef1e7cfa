"""Write a task's data, and its model if that is pretrained here.

python -m benchmarks.efficiency.tasks sums|chains|smollm2 DIRECTORY [--seed N]
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import typer

from benchmarks.efficiency import chains
from verl_urlvr.data import Problem, load_problems, write_problems
from verl_urlvr.tasks import demo, tiny

_SUMS_PRETRAINING_STEPS = 2000


def add_rephrasing(problem: Problem) -> Problem:
    """Return a sum with its terms swapped as the rephrasing that Co-Reward needs."""
    first, second = problem.question.removesuffix("=").split("+")
    return replace(problem, extra={"rephrased": f"{second}+{first}="})


def main(task: Literal["sums", "chains", "smollm2"], directory: Path, seed: int = 2) -> None:
    """SEED initializes the model. `recommended` was chosen on the sums model of seed 0 and the chains model of 1."""
    directory.mkdir(parents=True, exist_ok=True)
    if task == "sums":
        tiny.pretrain_model(directory / "model", steps=_SUMS_PRETRAINING_STEPS, seed=seed)
        training = load_problems(tiny.write_data(directory)[0])
        write_problems(list(map(add_rephrasing, training)), directory / "rephrased.parquet")
        return
    if task == "chains":
        chains.pretrain_model(directory / "model", seed)
        training, held_out = ([c.to_problem() for c in split] for split in (chains.TRAINING, chains.HELD_OUT))
    else:
        problems = demo.generate_demo_sums(seed)
        training, held_out = problems[demo.HELD_OUT :], problems[: demo.HELD_OUT]
    write_problems(training, directory / "train.parquet")
    write_problems(held_out, directory / "val.parquet")


if __name__ == "__main__":
    typer.run(main)
