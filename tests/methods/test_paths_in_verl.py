"""The two ways of sampling that the methods add, through real verl, with all else that fits into the same runs."""

import harness
import numpy as np
import pytest
from methods import reference_implementations

pytestmark = pytest.mark.training

# About a third of the tiny model's groups agree less.
AGREEMENT = 0.65


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.extended)])
def test_two_views_with_covo_empo_and_clipped_advantages(model_with_lines, tmp_path, ranks):
    rephrasings = ["Name a letter, 0.", "Any letter, 1?", None, "Far too long. " * 9]
    printed, metrics = harness.run_training(
        tmp_path,
        *("--method", "mixture", "--model", model_with_lines, "--steps", 2, "--template", "Q: {question} A:"),
        *("--data", harness.write_questions(tmp_path / "p.jsonl", 4, rephrased=rephrasings.__getitem__)),
        *("++urlvr.weights.rephrased_vote=1", "++urlvr.weights.trajectory_consistency=0.5"),
        *("++urlvr.advantage=clip", "++urlvr.advantage_limit=1"),
        "++urlvr.weights.semantic_cluster=0.3",
        f"trainer.n_gpus_per_node={ranks}",
        "actor_rollout_ref.rollout.n=6",
        "actor_rollout_ref.rollout.temperature=0.9",
        "actor_rollout_ref.actor.ppo_mini_batch_size=4",
        "actor_rollout_ref.model.use_remove_padding=true",
    )
    reference, groups = harness.Reference(model_with_lines), harness.read_recorded_rows(tmp_path, step=1)
    assert [len(rows) for rows in groups.values()] == [6] * 8

    def get_prompt(uid):
        return reference.decode_text(groups[uid][0]["prompts"])

    originals = [uid for uid in groups if not uid.endswith("-rephrased")]
    seen = {int(get_prompt(uid).split(", ")[1][0]): uid for uid in originals}
    assert get_prompt(f"{seen[0]}-rephrased") == "user: Q: Name a letter, 0. A:\nassistant: "
    assert get_prompt(f"{seen[1]}-rephrased").startswith("user: Q: Any letter, 1")
    assert [get_prompt(f"{seen[i]}-rephrased") == get_prompt(seen[i]) for i in range(4)] == [False, False, True, True]
    assert metrics[1]["urlvr/unrephrased_rate"] == 0.5
    assert "1 of 4 problems have no rephrasing" in printed + (tmp_path / "run" / "verl.log").read_text()

    separate = clipped = disagreed = 0
    for uid, rows in groups.items():
        other = groups[f"{uid}-rephrased" if uid in originals else uid.removesuffix("-rephrased")]
        answers, majorities = (
            [reference.extract_answer(row) for row in rows],
            [reference.find_majority(v) for v in (rows, other)],
        )
        responses = [row["responses"] for row in rows]
        covo, token_count = reference_implementations.compute_covo_rewards(
            reference, rows[0]["prompts"], responses, answers, temperature=0.9
        )
        votes, sizes = np.array([(majorities.count(a), answers.count(a)) if a else (0, 1) for a in answers]).T
        expected = votes + 0.5 * np.array(covo) + 0.3 * sizes / 6
        assert [harness.get_reward(row) for row in rows] == pytest.approx(expected, abs=1e-4)
        advantages = reference_implementations.compute_grpo_advantages(expected)
        assert [row["advantages"][-1] for row in rows] == pytest.approx(advantages.clip(-1, 1), abs=1e-3)
        separate, clipped = separate + token_count, clipped + (abs(advantages) > 1).sum()
        disagreed += majorities[0] != majorities[1]
    assert clipped and disagreed

    part = {name.rpartition("/")[2]: value for name, value in metrics[1].items() if "trajectory_consistency/" in name}
    assert 0 < part["consistency"] < 1
    assert part["separate_tokens"] == separate > 3 * part["forward_tokens"]
    assert metrics[1]["actor/ppo_kl"] == pytest.approx(0, abs=1e-6), "both views are in one update"
    assert harness.Reference(tmp_path / "run" / "model").has_other_weights(reference)


def compute_uncertainty(reference, row, temperature, by):
    if by == "surprisal":
        return -reference.log_probs(row["prompts"], row["responses"], temperature).numpy()
    top = reference.compute_log_distributions(row["prompts"], row["responses"], temperature).topk(20).values.softmax(-1)
    return -(top * top.log()).sum(-1).numpy()


@pytest.mark.parametrize("by", ["entropy", pytest.param("surprisal", marks=pytest.mark.extended)])
def test_ettrl_forks_scales_by_entropy_and_skips_prompts_of_low_agreement(tiny_model, tmp_path, by):
    data = harness.write_questions(tmp_path / "p.jsonl", 8, answer=lambda i: "abcd"[i % 4])
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "ettrl", "--model", tiny_model, "--steps", 2, "--template", "none"),
        *("--data", data, "--val", data, "actor_rollout_ref.rollout.val_kwargs.n=3", "trainer.test_freq=-1"),
        *("++urlvr.votes=15", f"++urlvr.fork_by={by}", f"++urlvr.min_agreement={AGREEMENT}"),
        "actor_rollout_ref.rollout.n=8",
        "actor_rollout_ref.actor.ppo_mini_batch_size=8",
        "actor_rollout_ref.actor.use_kl_loss=true",
    )
    reference, logged = harness.Reference(tiny_model), metrics[1]
    sampled, groups = (
        harness.read_recorded_rows(tmp_path, "sampled_train"),
        harness.read_recorded_rows(tmp_path, step=1),
    )
    assert [len(rows) for rows in groups.values()] == [8] * 8
    shared = total = resampled = signal = rescored = 0
    for uid, rows in groups.items():
        rollouts = sampled[uid]
        assert len(rollouts) == 15
        total += sum(len(rollout["responses"]) for rollout in rollouts)
        for tree, root in enumerate(rollouts[:3]):
            points = np.argsort(-compute_uncertainty(reference, root, 0.6, by))
            rescored += len(root["prompts"] + root["responses"]) * (by == "entropy")
            for rollout, rank in zip(rollouts[3 + tree :: 3], (0, 1, 0, 1), strict=True):
                prefix_length = points[rank % len(points)]
                assert rollout["responses"][:prefix_length] == root["responses"][:prefix_length]
                assert prefix_length < len(rollout["responses"]) <= 24
                shared, resampled = (
                    shared + prefix_length,
                    resampled + (rollout["responses"][prefix_length] != root["responses"][prefix_length]),
                )

        expected = [harness.get_reward(row) for row in rows]
        log_ps = [reference.compute_log_distributions(row["prompts"], row["responses"], 0.6) for row in rows]
        entropies = np.array([-(log_p.exp() * log_p).sum(-1).mean().item() for log_p in log_ps])
        advantages = reference_implementations.compute_grpo_advantages(expected) * (
            2 - entropies / entropies.mean()
        ).clip(0.8, 1.2)
        for row, advantage in zip(rows, advantages, strict=True):
            assert row["advantages"] == pytest.approx([advantage] * len(row["responses"]), abs=1e-4)
        signal += advantages.any()
    assert resampled > 48, "most of the 96 forks differ at the very token that was chosen"
    assert signal
    assert (logged["urlvr/fork/generated"], logged["urlvr/fork/rescored"]) == (total - shared, rescored)
    assert logged["urlvr/fork/token_cost"] == pytest.approx(1 - shared / total)
    assert logged["training/rollout_probs_diff_max"] < 1e-4, "a fork carries the log-probs of its root's tokens"

    skipped = []
    for uid, rows in harness.read_recorded_rows(tmp_path).items():
        votes = [answer for answer in map(reference.extract_answer, sampled[uid]) if answer]
        majority = reference.find_majority(sampled[uid])
        trained = bool(votes) and votes.count(majority) / len(votes) >= AGREEMENT
        assert [harness.get_reward(row) for row in rows] == [
            trained and reference.extract_answer(r) == majority for r in rows
        ]
        assert all(set(row["response_mask"]) == {trained} for row in rows), "the KL loss is taken over this mask too"
        skipped.append(not trained)
    assert 0 < sum(skipped) == 8 * (logged["urlvr/skipped_rate"] + metrics[2]["urlvr/skipped_rate"])

    validated = harness.read_recorded_rows(tmp_path, "sampled_val").values()
    assert sum(len({tuple(row["responses"][:4]) for row in rows}) == 3 for rows in validated) > 4, "no forks there"
    assert harness.Reference(tmp_path / "run" / "model").has_other_weights(reference)
