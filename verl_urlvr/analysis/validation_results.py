"""`validation_results/step-N.json`: the accuracy on each validation problem, for comparisons that pair by problem."""

from pathlib import Path

from pydantic import FiniteFloat

from verl_urlvr.utils.json_io import read_json, write_json

# By validation source and problem id, the mean accuracy of the problem's samples.
type ProblemAccuracies = dict[str, dict[str, FiniteFloat]]


def get_results_path(run_directory: Path, step: int) -> Path:
    """Return the file of the validation at `step`."""
    return run_directory / "validation_results" / f"step-{step}.json"


def write_results(run_directory: Path, step: int, accuracies: ProblemAccuracies) -> None:
    """Write the results of `step`, replacing those of an earlier attempt."""
    write_json(get_results_path(run_directory, step), accuracies)


def read_results(run_directory: Path, step: int) -> ProblemAccuracies | None:
    """Return the results of `step`, or None if there are none. Raise DataError if the file is damaged."""
    return read_json(get_results_path(run_directory, step), dict[str, dict[str, FiniteFloat]])
