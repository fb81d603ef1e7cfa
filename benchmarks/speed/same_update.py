"""The difference between two verl runs from the same rollouts, with and without shortcuts.

python -m benchmarks.speed.same_update

The tests run the same pairs.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import paired_runs
import tiny

from benchmarks.common import print_table

RANK_OVERRIDES = {"One, padded": paired_runs.ONE_RANK, "Two, packed": paired_runs.TWO_RANKS}


def compare_run_pairs(directory: Path) -> Iterator[list[str]]:
    model = tiny.make_model(directory / "model")
    for index, (title, overrides) in enumerate(RANK_OVERRIDES.items()):
        run, baseline = paired_runs.run_pair(directory / f"pair-{index}", model, *overrides)
        baseline_rewards = baseline.rewards
        equal_count = sum(baseline_rewards.get(key) == value for key, value in run.rewards.items())
        gradient_error = paired_runs.compute_relative_error(run.gradients, baseline.gradients)
        weight_error = paired_runs.compute_relative_error(
            run.compute_weight_change(model), baseline.compute_weight_change(model)
        )
        yield [title, f"{equal_count} of {len(baseline_rewards)}", f"{gradient_error:.0e}", f"{weight_error:.0e}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        header = ["Ranks", "Equal rewards", "Gradients, max relative error", "Weight change, relative error"]
        print_table(header, compare_run_pairs(Path(temp_directory)))


if __name__ == "__main__":
    main()
