"""The guard's decisions in the runs of `rise_and_fall.sh`, against each step's exact held-out accuracy.

python -m benchmarks.collapse.guard_results DIRECTORY
"""

from pathlib import Path

import numpy as np
import typer

from benchmarks.collapse.tiny_sums import HELD_OUT, TinySumsModel
from benchmarks.common import print_table
from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.monitor.selection import read_selection

# A smaller gain is no basis for a percentage.
MIN_GAIN = 0.02


def measure_run(initial_model: Path, directory: Path) -> list[object]:
    metrics, selected_step = read_metrics(directory / "metrics.jsonl"), read_selection(directory).step
    checkpoints = [directory / f"checkpoints/global_step_{step}/actor/huggingface" for step in metrics if step]
    models = [initial_model, *checkpoints, directory / "model"]
    *accuracies, selected_accuracy = (TinySumsModel(model).compute_accuracy(HELD_OUT) for model in models)
    if abs(selected_accuracy - accuracies[selected_step]) > 1e-6:
        raise ValueError(f"{directory / 'model'} is not the model of step {selected_step}.")
    alarm_steps = (step for step, data in metrics.items() if any(data[name] for name in data if "/alarm/" in name))
    alarm_step, peak_step = next(alarm_steps, None), int(np.argmax(accuracies))
    gain = accuracies[peak_step] - accuracies[0]
    return [
        *(directory.parent.name, directory.name.removeprefix("seed-"), f"{accuracies[0]:.3f}"),
        *(f"{accuracies[peak_step]:.3f} ({peak_step})", f"{accuracies[-1]:.3f}"),
        "none" if alarm_step is None else f"{alarm_step} ({alarm_step - peak_step})",
        f"{selected_accuracy:.3f} ({selected_step})",
        f"{(selected_accuracy - accuracies[0]) / gain:.0%}" if gain >= MIN_GAIN else "",
    ]


def main(directory: Path) -> None:
    runs = sorted(path.parent for path in directory.glob("sweep/*/seed-*/selection.json"))
    header = ["Run", "Seed", "Initial", "Peak (step)", "Last", "Alarm (delay)", "Selected (step)", "Gain kept"]
    print_table(header, (measure_run(directory / "tiny" / "model", run) for run in runs))


if __name__ == "__main__":
    typer.run(main)
