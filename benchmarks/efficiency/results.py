"""Each arm of a `compare.sh` sweep beside one of them.

python -m benchmarks.efficiency.results DIRECTORY/sweep [--reference ARM]
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import typer

from benchmarks.common import print_table
from verl_urlvr.analysis.report.runs import Run, find_results


def format_accuracies(runs: Sequence[Run], get_accuracy: Callable[[Run], float]) -> str:
    """Return the mean over `runs` and each run's value, in percent, or nothing if a run has no value."""
    values = [100 * get_accuracy(run) for run in runs]
    return "" if np.isnan(values).any() else f"{fmean(values):.1f} ({', '.join(f'{v:.0f}' for v in values)})"


def main(directory: Path, reference: str = "ttrl") -> None:
    arms = defaultdict[str, list[Run]](list)
    for run in find_results([directory])[0]:
        arms[run.path.parent.name].append(run)
    reference_runs = arms.get(reference)
    if not reference_runs:
        raise typer.BadParameter(f"{directory} has the arms {', '.join(arms)}.", param_hint="--reference")
    last_step, token_count = max(reference_runs[0].steps), fmean(run.tokens.total for run in reference_runs)

    def get_accuracy_at_quarter(run: Run) -> float:
        return np.interp(token_count / 4, *zip(*run.accuracy_by_tokens.items(), strict=True), right=np.nan)

    columns = {
        "Step 0": lambda run: run.validation_curve[0],
        f"Step {last_step}": lambda run: run.validation_curve.get(last_step, np.nan),
        f"At a quarter of {reference}'s tokens": get_accuracy_at_quarter,
        "Last step": lambda run: run.last_accuracy,
    }
    rows = []
    for name, runs in arms.items():
        share = fmean(run.tokens.totals.get(last_step, np.nan) for run in runs) / token_count
        rows.append([name, *(format_accuracies(runs, getter) for getter in columns.values()), f"{share:.0%}"])
    print_table(["Arm", *columns, f"Share of {reference}'s tokens at step {last_step}"], rows)


if __name__ == "__main__":
    typer.run(main)
