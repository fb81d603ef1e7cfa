"""Token statistics from verl's forward pass, against plain `transformers`."""

import math
from pathlib import Path

import harness
import numpy as np
import pytest

pytestmark = pytest.mark.training

WEIGHTS = {
    "self_certainty": 1.0,
    "token_entropy": 0.7,
    "trajectory_entropy": 0.3,
    "probability": 2.0,
    "probability_disparity": 1.5,
    "format": 0.1,
    "greedy_confidence": 0.2,
}


def compute_part_rewards(reference, rows, temperature):
    """Return each reward of each row, by name."""
    parts = []
    for row in rows:
        log_p = reference.compute_log_distributions(row["prompts"], row["responses"], temperature)
        sampled = reference.log_probs(row["prompts"], row["responses"], temperature)
        answer = reference.extract_answer(row)
        disparity = 0.0
        if answer:
            best = log_p[row["responses"].index(reference.tokenizer.convert_tokens_to_ids(answer))].exp().topk(2).values
            disparity = (best[0] - best[1]).item()
        vocabulary = log_p.shape[-1]
        greedy = reference.compute_log_distributions(row["prompts"] + row["responses"][:3], [0]).max()
        parts.append(
            {
                "self_certainty": ((-math.log(vocabulary) - log_p) / vocabulary).sum(-1).mean().item(),
                "token_entropy": (log_p.exp() * log_p).sum(-1).mean().item(),
                "trajectory_entropy": sampled.mean().item(),
                "probability": sampled.sum().exp().item(),
                "probability_disparity": disparity,
                "format": float(answer is not None),
                "greedy_confidence": greedy.item(),
            }
        )
    likeliest = max(part["probability"] for part in parts)
    return [part | {"probability": part["probability"] / likeliest} for part in parts]


def test_mixture_on_two_ranks_packed_with_rloo_and_kl_loss(tiny_model, tmp_path):
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "mixture", "--model", tiny_model, "--steps", 2, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "unlabelled.jsonl", 4)),
        *(f"++urlvr.weights.{name}={weight}" for name, weight in WEIGHTS.items()),
        f"++urlvr.file={Path(__file__).with_name('policy_reward.py')}",
        "trainer.n_gpus_per_node=2",
        "algorithm.adv_estimator=rloo",
        "actor_rollout_ref.rollout.n=4",
        "actor_rollout_ref.rollout.temperature=0.7",
        "actor_rollout_ref.model.use_remove_padding=true",
        "actor_rollout_ref.actor.use_kl_loss=true",
        "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=200",
    )
    reference, all_parts = harness.Reference(tiny_model), []
    groups = harness.read_recorded_rows(tmp_path, step=1)
    assert [len(rows) for rows in groups.values()] == [4] * 4
    for rows in groups.values():
        expected = compute_part_rewards(reference, rows, 0.7)
        totals = np.array([sum(WEIGHTS[name] * value for name, value in part.items()) for part in expected])
        assert [harness.get_reward(row) for row in rows] == pytest.approx(totals, abs=2e-4)
        assert [row["advantages"][0] for row in rows] == pytest.approx(totals - (totals.sum() - totals) / 3, abs=5e-4)
        all_parts += expected
    for name in WEIGHTS:
        values = [part[name] for part in all_parts]
        assert np.ptp(values) > 0
        assert metrics[1][f"urlvr/part/{name}"] == pytest.approx(np.mean(values), abs=1e-4)
    assert "urlvr/label_accuracy" not in metrics[1]
    assert harness.Reference(tmp_path / "run" / "model").has_other_weights(reference)


@pytest.mark.extended
def test_ppo_with_lora_and_kl_in_reward_padded(tiny_model, tmp_path):
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "self_certainty", "--model", tiny_model, "--steps", 2, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", 4, answer=lambda i: "abcd"[i])),
        "algorithm.adv_estimator=gae",
        "algorithm.use_kl_in_reward=true",
        "actor_rollout_ref.rollout.n=1",
        "actor_rollout_ref.rollout.temperature=1.3",
        "actor_rollout_ref.model.lora_rank=4",
        "++actor_rollout_ref.model.override_config.max_position_embeddings=999",
    )
    reference = harness.Reference(tiny_model)
    rows = [row for (row,) in harness.read_recorded_rows(tmp_path, step=1).values()]
    expected = [part["self_certainty"] for part in compute_part_rewards(reference, rows, 1.3)]
    assert len(rows) == 4
    assert [harness.get_reward(row) for row in rows] == pytest.approx(expected, abs=1e-5)
    assert metrics[2]["actor/reward_kl_penalty"] != 0, "the adapter has moved away from the reference"
    assert metrics[2]["critic/grad_norm"] > 0
    exported = harness.Reference(tmp_path / "run" / "model")
    assert exported.has_other_weights(reference)
    assert exported.model.config.max_position_embeddings == 999
