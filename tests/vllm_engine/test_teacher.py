"""The moving-average teacher and the policy take turns in vLLM."""

import harness
import pytest
from vllm_engine import checks, runs

pytestmark = pytest.mark.training

STEP_COUNT, PROMPT_COUNT, GROUP_SIZE, TEACHER_VOTES = 3, 4, 4, 3


def test_each_request_has_weights_of_its_model(model, tmp_path):
    command = harness.build_train_command(
        tmp_path,
        *("--method", "teacher_vote", "--model", model, "--steps", STEP_COUNT, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", PROMPT_COUNT), "++urlvr.guard.action=off"),
        *("++urlvr.teacher.kind=moving_average", "++urlvr.teacher.update_rate=0.5"),
        *(f"++urlvr.teacher_votes={TEACHER_VOTES}", f"actor_rollout_ref.rollout.n={GROUP_SIZE}"),
    )
    run, teacher = runs.run_to_completion(tmp_path, command), harness.Reference(model)
    requests, policy_count = run.read_records("requests"), PROMPT_COUNT * GROUP_SIZE
    step_size = policy_count + PROMPT_COUNT * TEACHER_VOTES
    assert len(requests) == STEP_COUNT * step_size
    for index, policy in enumerate(checks.load_references(run, model, STEP_COUNT - 1)):
        for average, weight in zip(teacher.model.parameters(), policy.model.parameters(), strict=True):
            average.data = (average.data + weight.data) / 2
        step_requests = requests[index * step_size : (index + 1) * step_size]
        rollouts, votes = step_requests[:policy_count], step_requests[policy_count:]
        for reference, selected in ((policy, rollouts), (teacher, votes)):
            assert max(checks.compute_log_prob_error(reference, each) for each in selected) < checks.LOG_PROB_TOLERANCE
        if index:
            assert max(checks.compute_log_prob_error(policy, vote) for vote in votes) > 10 * checks.LOG_PROB_TOLERANCE
