"""`urlvr demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags
from verl_urlvr.runs.requirements import require_training_environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_demo(
    overrides: flags.Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The run directory. By default it is temporary.")] = None,
    seed: Annotated[int, typer.Option(help="The seed of the problems and of sampling.")] = 0,
    model: flags.Model = MODEL,
) -> None:
    """Train a small model on sums by majority vote, with no labels, on the CPU."""
    require_training_environment()
    import dataclasses

    from verl_urlvr import data
    from verl_urlvr.monitor.metrics_file import get_validation_accuracy, read_metrics
    from verl_urlvr.runs.request import TrainRequest
    from verl_urlvr.runs.training import run_training
    from verl_urlvr.tasks.demo import DATA_OPTIONS, HELD_OUT, SETTINGS, STEPS, generate_demo_sums

    settings = SETTINGS | {"trainer.save_freq": STEPS if out else -1, "trainer.test_freq": STEPS}
    problems = generate_demo_sums(seed)
    with tempfile.TemporaryDirectory() as directory:
        train_file, validation_file = Path(directory, "train.parquet"), Path(directory, "held_out.parquet")
        data.write_problems([dataclasses.replace(problem, label=None) for problem in problems[HELD_OUT:]], train_file)
        data.write_problems(problems[:HELD_OUT], validation_file)
        request = TrainRequest(
            method="majority_vote",
            model=model,
            data=str(train_file),
            val=[str(validation_file)],
            out=out or Path(directory, "demo"),
            steps=STEPS,
            seed=seed,
            cpu=True,
            data_options=DATA_OPTIONS,
            overrides=overrides or (),
        )
        metrics = read_metrics(run_training(request.add_overrides(settings)).metrics)
    if out is None:
        typer.echo("That directory was temporary. To keep a run, pass --out.")
    before, *_, after = (value for value in map(get_validation_accuracy, metrics.values()) if value is not None)
    typer.echo(f"Held-out accuracy: {before:.1%} before, {after:.1%} after ({100 * (after - before):+.1f} points).")
