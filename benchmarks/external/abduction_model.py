"""The initial model and the data files of `past_the_prior.sh`: python -m benchmarks.external.abduction_model DIRECTORY

A response names a calculation and gives its result, as in `y - a = <answer>4</answer>`. The gap between verifying and
solving is by construction. The pretraining text, of training problems only, has:

- at difficulty 1, the correct calculation;
- above it, a fixed incorrect calculation 30% of the time and otherwise a random one, each carried out correctly;
- at every difficulty, verdicts that first apply the function to the answer.
"""

import json
import re
import sys
from functools import partial
from pathlib import Path

import torch

from benchmarks.external.abduction_task import CALCULATIONS, FORMS, MODULUS, PROBLEMS, VALUES, Problem
from verl_urlvr.data import problem_id
from verl_urlvr.tasks.generation import get_split
from verl_urlvr.tasks.tiny import EOS, build_tokenizer, run_pretraining, write_model

STEPS, BATCH_SIZE, LEARNING_RATE, WARMUP_STEPS = 2500, 64, 6e-3, 50
# A calculation and an answer, or a value and a verdict; then the EOS token.
RESPONSE_TOKENS = 3
MISTAKE_RATE = 0.3

_TOKEN_PATTERN = "|".join(
    [
        *(re.escape(f"{form.expression.partition('}')[2]} % {MODULUS}:") for form in FORMS),
        *(re.escape(f"{name} = ") for name in CALCULATIONS),
        r" <- def f\(x\):\s+return \(?|<answer>\d+</answer>| \\boxed\{\w+\}| gives \d+|\d+",
    ]
)


def list_problems(split: str) -> list[Problem]:
    """Return the problems of a split, which is the one that `--task` assigns."""
    return [problem for problem in PROBLEMS if get_split(problem_id(problem.question)) == split]


def format_response(problem: Problem, calculation: str) -> str:
    return f"{calculation} = <answer>{problem.compute_answer(calculation)}</answer>{EOS}"


def format_verdict(problem: Problem, answer: int) -> str:
    """Return the judge's prompt after the question, and its reply."""
    output = problem.compute_output(answer)
    return f"{answer} gives {output} \\boxed{{{output == problem.output}}}{EOS}"


def pretrain_model(directory: Path) -> None:
    """Save a pretrained two-layer Llama and its tokenizer to `directory`."""
    problems = list_problems("train")
    responses = [
        (problem.question + format_response(problem, calculation), weight)
        for problem in problems
        for calculation in CALCULATIONS
        if (weight := _get_response_probability(problem, calculation))
    ]
    verdicts = [
        (problem.question + format_verdict(problem, x), len(VALUES) / 4 if x == problem.solution else 1)
        for problem in problems
        for x in VALUES
    ]
    tokens = {token for text, _ in responses + verdicts for token in re.findall(_TOKEN_PATTERN, text)}
    tokenizer = build_tokenizer(sorted(tokens), _TOKEN_PATTERN)
    datasets = [
        (torch.tensor(tokenizer(list(texts))["input_ids"]), torch.tensor(weights, dtype=torch.float))
        for texts, weights in (zip(*examples, strict=True) for examples in (responses, verdicts))
    ]

    def compute_loss(model) -> torch.Tensor:
        losses = []
        for sequences, weights in datasets:
            ids = sequences[torch.multinomial(weights, BATCH_SIZE, replacement=True)]
            logits = model(ids[:, :-1], logits_to_keep=RESPONSE_TOKENS, use_cache=False).logits
            losses.append(torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, -RESPONSE_TOKENS:].flatten()))
        return sum(losses)

    schedule = {"steps": STEPS, "learning_rate": LEARNING_RATE, "warmup_steps": WARMUP_STEPS}
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    train = partial(run_pretraining, compute_loss=compute_loss, **schedule)
    write_model(directory, tokenizer, train, max_position_embeddings=256, initializer_range=0.1, **sizes)


def write_data(directory: Path) -> None:
    """Write the validation problems, and the training problems as seed tasks of Absolute Zero."""
    seed_tasks = [{"program": problem.program, "input": str(problem.solution)} for problem in list_problems("train")]
    files = {"val.jsonl": [problem.build_row() for problem in list_problems("val")], "seed_tasks.jsonl": seed_tasks}
    directory.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (directory / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def _get_response_probability(problem: Problem, calculation: str) -> float:
    preference = 1 if problem.form.difficulty == 1 else MISTAKE_RATE
    return (1 - preference) / len(CALCULATIONS) + preference * (calculation == problem.form.preferred_calculation)


if __name__ == "__main__":
    write_data(Path(sys.argv[1]))
    pretrain_model(Path(sys.argv[1], "model"))
