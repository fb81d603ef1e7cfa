"""The table and figure of `past_the_prior.sh`: python -m benchmarks.external.abduction_results DIRECTORY

Each run's last model is evaluated on the test split, which neither pretraining nor training nor tuning has seen. The
values are exact at temperature 1, from the probability of every well-formed response. The majority answer is the most
probable one, which is the limit of a vote with many samples.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import print_table
from benchmarks.external.abduction_model import list_problems
from benchmarks.external.abduction_task import CALCULATIONS, VALUES, Problem
from verl_urlvr.analysis.report.charts import AXIS_COLOR, LINE_COLORS, Chart, Line
from verl_urlvr.analysis.report.figure import render_figure
from verl_urlvr.analysis.report.runs import Curve, Run, find_results

_CONSTANT_RULE = "Best constant answer"


class Evaluation(NamedTuple):
    """`verdict_accuracy` is the mean of the greedy judge's accuracies on correct and on incorrect answers."""

    accuracy: float
    majority_accuracy: float
    pass_at_16: float
    verdict_accuracy: float


@torch.no_grad()
def evaluate_model(model: Any, tokenizer: Any, problems: Sequence[Problem]) -> Evaluation:
    def encode_texts(suffixes: Sequence[str]) -> torch.Tensor:
        texts = [problem.question + suffix for problem in problems for suffix in suffixes]
        return torch.tensor(tokenizer(texts)["input_ids"])

    ids = encode_texts([f"{name} = " for name in CALCULATIONS])
    calculations, answers = model(ids, logits_to_keep=2, use_cache=False).logits.softmax(-1).unbind(1)
    answer_ids = tokenizer.convert_tokens_to_ids([f"<answer>{value}</answer>" for value in VALUES])
    joint = calculations.gather(1, ids[:, -1:]) * answers[:, answer_ids]
    probabilities = joint.view(len(problems), len(CALCULATIONS), len(VALUES)).sum(1)
    is_solution = torch.tensor([[value == problem.solution for value in VALUES] for problem in problems])
    accuracies = probabilities[is_solution]

    ids = encode_texts(list(map(str, VALUES)))
    for _ in range(2):
        ids = torch.cat([ids, model(ids, logits_to_keep=1, use_cache=False).logits.argmax(-1)], 1)
    is_accepted = (ids[:, -1] == tokenizer.convert_tokens_to_ids(" \\boxed{True}")).view_as(is_solution).float()
    values = [
        accuracies.mean(),
        (accuracies == probabilities.max(1).values).float().mean(),
        (1 - (1 - accuracies) ** 16).mean(),
        (is_accepted[is_solution].mean() + 1 - is_accepted[~is_solution].mean()) / 2,
    ]
    return Evaluation(*map(float, values))


def compute_baselines(problems: Sequence[Problem]) -> dict[str, float]:
    """Return the accuracy of the best rules that ignore the question or its function, chosen on `problems` itself."""
    constant_counts = Counter(problem.solution for problem in problems)
    calculation_counts = [sum(p.compute_answer(name) == p.solution for p in problems) for name in CALCULATIONS]
    return {
        _CONSTANT_RULE: max(constant_counts.values()) / len(problems),
        "Best single calculation": max(calculation_counts) / len(problems),
    }


def evaluate_directory(path: Path, split: str) -> Evaluation:
    """Evaluate the model in `path` on the problems of `split`."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(path), AutoTokenizer.from_pretrained(path)
    return evaluate_model(model, tokenizer, list_problems(split))


def build_charts(
    arms: Mapping[str, Sequence[Run]], evaluations: Mapping[str, Sequence[Evaluation]], initial_model: Path
) -> list[Chart]:
    """Return validation accuracy by step, and the test split's accuracy and pass@16 at the first and last step."""
    initial = {split: evaluate_directory(initial_model, split) for split in ("val", "test")}
    last_step = max(step for runs in arms.values() for run in runs for step in run.steps)

    def build_chart(title: str, curves: Mapping[str, Sequence[Curve]], split: str) -> Chart:
        # Arms can coincide, so every second one is dashed.
        lines = [
            Line(name, LINE_COLORS[index], curves[name], "solid" if index % 2 else "dashed")
            for index, name in enumerate(arms)
        ]
        levels = {
            ("Initial model's majority vote", "dashed"): initial[split].majority_accuracy,
            (_CONSTANT_RULE, "dotted"): compute_baselines(list_problems(split))[_CONSTANT_RULE],
        }
        lines += [Line(name, AXIS_COLOR, [{0: y, last_step: y}], style) for (name, style), y in levels.items()]
        return Chart(title, lines, is_percent=True)

    curves = {name: [run.validation_curve for run in runs] for name, runs in arms.items()}
    charts = [build_chart("Validation accuracy", curves, "val")]
    for title, field in (("Test accuracy", "accuracy"), ("Test pass@16", "pass_at_16")):
        start = getattr(initial["test"], field)
        curves = {name: [{0: start, last_step: getattr(each, field)} for each in evaluations[name]] for name in arms}
        charts.append(build_chart(f"{title}, before and after", curves, "test"))
    return charts


def main(directory: Path) -> None:
    problems, arms = list_problems("test"), defaultdict[str, list[Run]](list)
    for run in sorted(find_results([directory / "sweep"])[0], key=lambda run: (run.arm.position, run.seed)):
        arms[run.arm.title].append(run)
    evaluations = {"Initial model": [evaluate_directory(directory / "model", "test")]}
    evaluations |= {name: [evaluate_directory(run.path / "model", "test") for run in arms[name]] for name in arms}
    rows = [[name, *[f"{100 * value:.0f}"] * 3, ""] for name, value in compute_baselines(problems).items()]
    for name, results in evaluations.items():
        columns = zip(*results, strict=True)
        rows.append([name, *(", ".join(f"{100 * value:.0f}" for value in values) for values in columns)])
    print_table([f"{len(problems)} test problems, % by seed", "Accuracy", "Majority", "pass@16", "Verdicts"], rows)
    figure = render_figure(build_charts(arms, evaluations, directory / "model"), "png")
    (directory / "past_the_prior.png").write_bytes(figure)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
