"""From the same rollouts, the shortcuts change neither rewards, gradients, weights nor what the metrics say."""

import numpy as np
import paired_runs
import pytest
from paired_runs import ACTOR, MINI_BATCH, PROMPTS, ROLLOUTS, STEPS

pytestmark = [pytest.mark.training, pytest.mark.extended]

# They count work or time, or come from how rows happen to be cut into micro-batches.
MAY_DIFFER = (
    "timing_",
    "perf/",
    "total_response_tokens",
    "total_sampled_tokens",
    "ppo_kl",
    "pg_clipfrac",
    "logprobs_mismatch_count",
)
# They compare the engine with the actor, or estimate a mean, on the rows that the `old_log_probs` pass ran.
SAMPLED_METRICS = ("actor/entropy", "training/rollout_", "rollout_corr/")


def check_equal_updates(on, off, model, epochs=1, skips_scoring=True):
    assert on.rewards == off.rewards
    assert len(on.rewards) == STEPS * PROMPTS * ROLLOUTS
    assert len(on.gradients) == len(off.gradients) == epochs * STEPS * PROMPTS // MINI_BATCH
    assert paired_runs.compute_relative_error(on.gradients, off.gradients) < 1e-3
    assert paired_runs.compute_relative_error(on.compute_weight_change(model), off.compute_weight_change(model)) < 1e-3
    for step, expected in off.metrics.items():
        ignored = (*MAY_DIFFER, *(SAMPLED_METRICS if skips_scoring else ()))
        assert on.metrics[step]["actor/entropy"] == pytest.approx(expected["actor/entropy"], rel=0.25)
        expected = {name: value for name, value in expected.items() if not any(part in name for part in ignored)}
        assert {name: on.metrics[step][name] for name in expected} == pytest.approx(
            expected, rel=2e-3, abs=1e-4, nan_ok=True
        )
        assert not any("saved" in name for name in expected)


def check_savings(on, off):
    first, second, _ = on.metrics.values()
    assert 0 < first["urlvr/no_signal_rate"] < 1 == second["urlvr/no_signal_rate"]
    assert not off.gradients[3:6].any(), "the second step has only zero advantages"
    assert 0.1 < first["urlvr/saved/update"] < second["urlvr/saved/update"] > 0.9
    assert 0 < first["urlvr/saved/scoring"] < second["urlvr/saved/scoring"] > 0.6, "8 of 24 rows estimate the entropy"
    # Four equal votes of twelve can be matched by the other eight, but six cannot be beaten.
    assert second["urlvr/saved/votes"] == 0.5
    assert first["urlvr/vote_waves"] > 1
    tokens = [sum(data["urlvr/total_response_tokens"] for data in run.metrics.values()) for run in (on, off)]
    estimate = sum(data["urlvr/saved/total_vote_tokens"] for data in on.metrics.values())
    assert estimate == pytest.approx(tokens[1] - tokens[0], rel=0.2)


def test_one_rank_with_fixed_padded_micro_batches(tiny_model, tmp_path):
    on, off = paired_runs.run_pair(tmp_path, tiny_model, *paired_runs.ONE_RANK)
    check_equal_updates(on, off, tiny_model)
    check_savings(on, off)
    clipped = [[data["actor/pg_clipfrac"] for data in run.metrics.values()] for run in (on, off)]
    assert max(clipped[1]) > 0
    assert clipped[0] == pytest.approx(clipped[1], rel=0.25)


def test_two_ranks_where_one_has_zero_advantages(tiny_model, tmp_path):
    on, off = paired_runs.run_pair(tmp_path, tiny_model, *paired_runs.TWO_RANKS)
    check_equal_updates(on, off, tiny_model)
    check_savings(on, off)
    # By step, rank and mini-batch.
    nonzero_counts = [
        np.reshape([any(row["advantages"]) for row in run.rows], (STEPS, 2, PROMPTS // MINI_BATCH, -1)).sum(-1)
        for run in (on, off)
    ]
    assert ((nonzero_counts[0].min(1) == 0) & (nonzero_counts[0].max(1) > 0)).any()
    assert np.ptp(nonzero_counts[0], axis=1).sum() < np.ptp(nonzero_counts[1], axis=1).sum(), (
        "the ranks share the remaining rows"
    )


def test_kl_and_entropy_terms_allow_only_deduplication(tiny_model, tmp_path):
    terms = (f"{ACTOR}.use_kl_loss=true", f"{ACTOR}.kl_loss_coef=0.5", f"{ACTOR}.entropy_coeff=0.1")
    on, off = paired_runs.run_pair(tmp_path, tiny_model, *terms, f"{ACTOR}.loss_agg_mode=seq-mean-token-mean")
    check_equal_updates(on, off, tiny_model, skips_scoring=False)
    assert off.gradients[3:6].any()
    assert on.metrics[1]["urlvr/saved/update"] > 0
    log = (on.directory / "run" / "verl.log").read_text()
    assert log.count(f"The update does not skip rows with zero advantage: {ACTOR}.use_kl_loss=True") == 1


def test_two_ranks_with_shuffled_epochs(tiny_model, tmp_path):
    on, off = paired_runs.run_pair(
        tmp_path, tiny_model, *paired_runs.TWO_RANKS, f"{ACTOR}.shuffle=true", f"{ACTOR}.ppo_epochs=2"
    )
    check_equal_updates(on, off, tiny_model, epochs=2)
    assert on.metrics[2]["urlvr/saved/update"] > 0.9
