"""A pair of verl runs from the same rollouts, with the shortcuts on and off, and their difference."""

import json
from dataclasses import dataclass
from pathlib import Path

import harness
import numpy as np
from safetensors.numpy import load_file

PROMPTS, ROLLOUTS, VOTES, MINI_BATCH, STEPS = 6, 4, 12, 2, 3
ACTOR = "actor_rollout_ref.actor"

ONE_RANK = (
    f"{ACTOR}.use_dynamic_bsz=false",
    f"{ACTOR}.ppo_micro_batch_size_per_gpu=2",
    "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=4",
)
TWO_RANKS = (
    "trainer.n_gpus_per_node=2",
    "actor_rollout_ref.model.use_remove_padding=true",
    f"{ACTOR}.ppo_max_token_len_per_gpu=130",
)


@dataclass
class Run:
    directory: Path
    printed: str
    metrics: dict

    @property
    def rows(self):
        """In the order in which the actor got them."""
        return [json.loads(line) for line in (self.directory / "trained.jsonl").read_text().splitlines()]

    @property
    def rewards(self):
        return {(r["step"], *r["prompts"], r["index"]): (r["responses"], r["rm_scores"]) for r in self.rows}

    @property
    def gradients(self):
        """A row for each step of the optimizer."""
        files = sorted(self.directory.glob("gradients-*.jsonl"))
        return np.hstack([[json.loads(line) for line in file.read_text().splitlines()] for file in files])

    def compute_weight_change(self, model):
        before, after = (
            load_file(directory / "model.safetensors") for directory in (model, self.directory / "run" / "model")
        )
        return np.concatenate([(after[name] - before[name]).ravel() for name in sorted(before)])


def run_scripted(directory, model, shortcuts, *overrides):
    directory.mkdir(parents=True)
    (loops := directory / "loops.yaml").write_text("- {name: single_turn_agent, _target_: replay.AgentLoop}")
    printed, metrics = harness.run_training(
        directory,
        *("--method", "majority_vote", "--model", model, "--steps", STEPS, "--template", "none"),
        *("--data", harness.write_questions(directory / "problems.jsonl", PROMPTS, answer=lambda i: "ab"[i % 2])),
        f"++urlvr.shortcuts={shortcuts}",
        f"++urlvr.votes={VOTES}",
        "++urlvr.guard.action=off",
        f"data.train_batch_size={PROMPTS}",
        "trainer.checkpoint_callback_class=replay.Spy",
        f"actor_rollout_ref.rollout.n={ROLLOUTS}",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path={loops}",
        f"{ACTOR}.ppo_mini_batch_size={MINI_BATCH}",
        f"{ACTOR}.optim.optimizer_impl=replay",
        f"{ACTOR}.optim.optimizer=RecordingAdamW",
        f"++{ACTOR}.optim.override_optimizer_config={{directory: '{directory}'}}",
        f"{ACTOR}.optim.clip_grad=1e9",  # Clipping would hide a wrong normaliser.
        *overrides,
    )
    return Run(directory, printed, metrics)


def run_pair(directory, model, *overrides):
    return run_scripted(directory / "on", model, True, *overrides), run_scripted(
        directory / "off", model, False, *overrides
    )


def compute_relative_error(actual, expected):
    """The largest over rows. A row that should be zero must be."""
    return np.max(np.linalg.norm(actual - expected, axis=-1) / (np.linalg.norm(expected, axis=-1) + 1e-30))
