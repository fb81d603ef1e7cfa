"""Real verl runs on a tiny model, and what their rewards should be, computed without the package."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from verl_urlvr.monitor.metrics_file import read_metrics
from verl_urlvr.plugin import launcher
from verl_urlvr.plugin.cpu import settings

# A random model writes noise. Taking its first letter from a to d for the answer gives real votes, and misses.
PATTERN = r"\A[^a-d]*([a-d])"
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))}
SMALL_RUN_OVERRIDES = [
    f"++urlvr.answer_pattern='{PATTERN}'",
    "data.max_prompt_length=96",
    "data.max_response_length=24",
    "actor_rollout_ref.actor.optim.lr=1e-3",
    "++urlvr.guard.select=last",  # A random model does not improve, and most tests need the trained weights.
]


# The defaults of `urlvr train --cpu`, which the tests assume.
CPU_SIZES = ["data.train_batch_size=4", "actor_rollout_ref.rollout.val_kwargs.n=1"]
# `make test-gpu` sets this. The tests then keep float32 and the transformers rollout, so their tolerances still hold.
ON_CUDA = os.getenv("URLVR_TEST_DEVICE") == "cuda"


def get_platform_overrides(ranks=1):
    overrides = settings.overrides(ranks)
    if not ON_CUDA:
        return overrides
    if ranks > torch.cuda.device_count():
        pytest.skip(f"requires {ranks} GPUs")
    return [text for text in overrides if not re.match(r"\+\+(trainer\.device|ray_kwargs\.ray_init\.num_)", text)]


def get_platform_flags(arguments):
    """Return what `urlvr train` needs beside `arguments` to run on the device under test."""
    if not ON_CUDA:
        return ["--cpu"]
    return [*get_platform_overrides(2 if "trainer.n_gpus_per_node=2" in arguments else 1), *CPU_SIZES]


def get_spy_overrides(directory):
    return ["trainer.checkpoint_callback_class=spy.Spy", f"+trainer.spy_folder={directory}"]


def build_train_command(directory, *arguments):
    """`urlvr train` into `directory`/run, with the spy writing to `directory`."""
    flags = [
        "train",
        *get_platform_flags(arguments),
        "--out",
        directory / "run",
        *SMALL_RUN_OVERRIDES,
        *get_spy_overrides(directory),
        *arguments,
    ]
    return [sys.executable, "-m", "verl_urlvr.cli", *map(str, flags)]


def run_training(directory, *arguments):
    """Run it, and return what it printed and the metrics by step."""
    process = subprocess.run(
        build_train_command(directory, *arguments), env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout, read_metrics(directory / "run" / "metrics.jsonl")


def run_main_ppo(directory, *overrides, ranks=1, env=None):
    """Stock `main_ppo` on a private Ray. Returns its exit status and its output."""
    command = [
        sys.executable,
        "-m",
        "verl.trainer.main_ppo",
        *get_platform_overrides(ranks),
        f"hydra.run.dir={directory}",
    ]
    log, env = directory / "verl.log", ({} if ON_CUDA else settings.environment(ranks)) | ENVIRONMENT | (env or {})
    return launcher.run([*command, *map(str, overrides)], env=env, log=log, local=True), log.read_text()


def write_questions(path, count, **columns):
    """A JSONL file of questions of several lengths. Each further column is a function of the row's number."""
    rows = [
        {"question": f"Pick {'one ' * (i % 4)}letter, {i}."} | {k: f(i) for k, f in columns.items()}
        for i in range(count)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_recorded_rows(directory, name="trained", step=None):
    """The spy's rows by prompt, in rollout order, without padding."""
    groups = {}
    for row in map(json.loads, (directory / f"{name}.jsonl").read_text().splitlines()):
        if not row["padding"] and step in (None, row.get("step")):
            groups.setdefault(row["uid"], []).append(row)
    return {uid: sorted(rows, key=lambda row: row["index"]) for uid, rows in groups.items()}


def get_reward(row):
    assert not any(row["rm_scores"][:-1]), "The reward belongs on the last token."
    return row["rm_scores"][-1]


class Reference:
    """Plain `transformers` in float64."""

    def __init__(self, directory):
        self.tokenizer = AutoTokenizer.from_pretrained(directory)
        self.model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float64).eval()

    def decode_text(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=True)

    def extract_answer(self, row):
        text = self.decode_text(row["responses"])
        match = re.search(PATTERN, text)
        is_truncated = match and match.end() == len(text) and row["responses"][-1] != self.tokenizer.eos_token_id
        return match[1] if match and not is_truncated else None

    def find_majority(self, rows):
        answers = [answer for answer in map(self.extract_answer, rows) if answer]
        counts = Counter(answers)
        return next((answer for answer in answers if counts[answer] == max(counts.values())), None)

    @torch.no_grad()
    def compute_log_distributions(self, context, continuation, temperature=1.0):
        """The log-probabilities over the vocabulary before each token of the continuation."""
        logits = self.model(torch.tensor([[*context, *continuation]])).logits[0, len(context) - 1 : -1]
        return (logits / temperature).log_softmax(-1)

    def log_probs(self, context, continuation, temperature=1.0):
        return self.compute_log_distributions(context, continuation, temperature)[
            range(len(continuation)), list(continuation)
        ]

    def has_other_weights(self, other):
        other_weights = other.model.state_dict()
        return any(not torch.equal(weight, other_weights[name]) for name, weight in self.model.state_dict().items())
