"""Assertions that several runs share, against `harness.Reference`."""

import harness
from selfplay.run_helpers import assert_grpo

LOG_PROB_TOLERANCE = 1e-3


def load_references(run, model, step_count):
    """Return the initial model at index 0, and the actor after step i at index i."""
    exports = [run.directory / f"weights_{step}" for step in range(1, step_count + 1)]
    return [harness.Reference(directory) for directory in (model, *exports)]


def compute_log_prob_error(reference, request):
    # At temperature 0, vLLM reports unscaled log-probs.
    expected = reference.log_probs(request["prompts"], request["responses"], request["temperature"] or 1.0)
    return (expected - expected.new_tensor(request["log_probs"])).abs().max().item()


def assert_engine_weights(requests, references):
    """Assert that each replica sampled with each of `references` in order, and that the previous one would not pass."""
    for rank in {request["replica_rank"] for request in requests}:
        for step, reference in enumerate(references):
            selected = [r for r in requests if (r["replica_rank"], r["weights_step"]) == (rank, step)]
            assert selected, f"Replica {rank} served no request with the weights of step {step}."
            for request in selected:
                assert compute_log_prob_error(reference, request) < LOG_PROB_TOLERANCE, request
            if step:
                stale_error = max(compute_log_prob_error(references[step - 1], request) for request in selected)
                assert stale_error > 10 * LOG_PROB_TOLERANCE


def assert_majority_rewards(reference, rows, voters):
    """Assert GRPO on agreement with the majority of `voters`. Return whether any advantage is nonzero."""
    majority = reference.find_majority(voters)
    return assert_grpo(rows, [majority is not None and reference.extract_answer(row) == majority for row in rows])
