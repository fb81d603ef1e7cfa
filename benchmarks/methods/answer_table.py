"""`urlvr answer --train` on a spreadsheet of 40 unlabelled sums with SmolLM2-135M, scored against withheld labels.

python -m benchmarks.methods.answer_table DIRECTORY [--seed N]
"""

import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pandas
import typer

from benchmarks.common import measure_seconds, print_table, read_jsonl
from verl_urlvr import data
from verl_urlvr.cli.demo import MODEL
from verl_urlvr.monitor.selection import read_selection
from verl_urlvr.tasks import arithmetic
from verl_urlvr.utils.hydra_overrides import format_override

QUESTION_COUNT = 40
# The first half of the default 32 votes is always sampled, so it is not biased by stopping.
FIRST_ROUND_SIZE = 16


def main(directory: Path, seed: int = 0) -> None:
    problems = arithmetic.generate_sums(seed=seed)[:QUESTION_COUNT]
    questions, answers = directory / "questions.xlsx", directory / "answers.xlsx"
    data.write_table([{"id": index, "question": problem.question} for index, problem in enumerate(problems)], questions)
    command = [
        *(sys.executable, "-m", "verl_urlvr.cli", "answer", "--train", "--cpu", "--model", MODEL, "--seed", str(seed)),
        *("--method", "majority_vote"),
        *("--data", questions, "--out", answers, "--style", "base", "--template", "none"),
        *("--epochs", "2", "data.train_batch_size=8", "actor_rollout_ref.actor.optim.lr=3e-6"),
        format_override("urlvr.answer_pattern", arithmetic.ANSWER_PATTERN),
        f"data.max_response_length={arithmetic.RESPONSE_TOKENS}",
    ]
    seconds = measure_seconds(lambda: subprocess.run(command, check=True, stdout=sys.stderr))
    table, labels = pandas.read_excel(answers, dtype=str), [problem.label for problem in problems]
    step = read_selection(directory / "answers.urlvr" / "training").step
    rows = []
    for title, name, column in (("Before", "initial", "answer_before"), ("After", f"step-{step}", "answer")):
        lines = read_jsonl(directory / "answers.urlvr" / (name if step else "initial") / "rollouts.jsonl")
        samples = (
            answer == labels[line["position"]] for line in lines for answer in line["answers"][:FIRST_ROUND_SIZE]
        )
        vote_count = fmean(len(line["answers"]) for line in lines)
        rows.append([title, f"{fmean(samples):.1%}", f"{(table[column] == labels).mean():.1%}", f"{vote_count:.1f}"])
    print_table(["Training", "One sample", "Vote", "Votes per question"], rows)
    print(f"\nStep {step} was selected, {(table['changed'] == 'True').sum()} answers changed, in {seconds:.0f} s.")


if __name__ == "__main__":
    typer.run(main)
