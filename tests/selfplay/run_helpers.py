"""`urlvr train` on the pretrained proposer models, and checks of the recorded rows."""

import json
import os
import subprocess
import sys
import time
from collections import Counter

import harness
import numpy as np
import pytest
from selfplay import proposer_models


def build_command(out, *arguments):
    recording = ["trainer.checkpoint_callback_class=selfplay.recorders.Spy", "+trainer.spy_folder=null"]
    settings = [*proposer_models.PROMPT_SETTINGS, "actor_rollout_ref.actor.optim.lr=1e-3", *recording]
    settings.append("++urlvr.guard.select=last")
    flags = [*harness.get_platform_flags(arguments), "--out", out, *settings, *arguments]
    return [sys.executable, "-m", "verl_urlvr.cli", "train", *map(str, flags)]


def run_training(out, *arguments, status=0):
    environment = os.environ | harness.ENVIRONMENT
    process = subprocess.run(build_command(out, *arguments), env=environment, capture_output=True, text=True)
    assert process.returncode == status, process.stdout + process.stderr
    return process.stdout + process.stderr


def train_and_kill(out, *arguments, once):
    """Kill the command, without warning, as soon as the file `once` exists."""
    log = out.with_name("killed.log")
    with log.open("w") as file:
        process = subprocess.Popen(
            build_command(out, *arguments), env=os.environ | harness.ENVIRONMENT, stdout=file, stderr=file
        )
    try:
        while not once.exists():
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
    finally:
        process.kill()
        process.wait()


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def extract_answers(reference, rows):
    return [proposer_models.extract_answer(reference.decode_text(row["responses"])) for row in rows]


def find_majority(answers):
    """Return the first of the most common answers, and its votes."""
    counts = Counter(filter(None, answers))
    return counts.most_common(1)[0] if counts else (None, 0)


def assert_grpo(rows, rewards):
    """Return whether the group has a nonzero advantage."""
    rewards = np.array(rewards, float)
    assert [harness.get_reward(row) for row in rows] == pytest.approx(rewards, abs=1e-6)
    expected = (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)
    assert [row["advantages"][0] for row in rows] == pytest.approx(expected, abs=1e-3)
    return bool(np.abs(expected).max() > 0.1)


def is_sampled_by(reference, rows):
    """Return whether the engine had this model's weights, by the log-probs that it reported."""
    return all(
        np.allclose(reference.log_probs(row["prompts"], row["responses"]), row["log_probs"], atol=2e-4)
        for row in rows[:20]
    )
