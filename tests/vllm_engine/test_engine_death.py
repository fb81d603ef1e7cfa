"""A run that draws its extra votes all at once, as on GPUs, until the test kills vLLM's engine core."""

import subprocess
from contextlib import suppress

import harness
import pytest
from vllm_engine import checks, runs

pytestmark = pytest.mark.training

STEP_COUNT, PROMPT_COUNT, ROLLOUT_COUNT, VOTE_COUNT = 2, 8, 4, 12
EXIT_TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def killed_run(model, tmp_path_factory):
    """Return the run, its exit status (None if it outlived the kill by `EXIT_TIMEOUT_SECONDS`) and its output."""
    directory = tmp_path_factory.mktemp("engine_death")
    command = harness.build_train_command(
        directory,
        *("--method", "majority_vote", "--model", model, "--steps", 1000, "--template", "none"),
        *("--data", harness.write_questions(directory / "questions.jsonl", PROMPT_COUNT)),
        *(f"++urlvr.votes={VOTE_COUNT}", "++urlvr.stop_votes=false", "++urlvr.guard.action=off"),
        *(f"data.train_batch_size={PROMPT_COUNT}", f"actor_rollout_ref.rollout.n={ROLLOUT_COUNT}"),
    )
    with runs.start_run(directory, command) as run:
        requests = directory / "requests.jsonl"
        run.wait_until(lambda: requests.exists() and f'"weights_step": {STEP_COUNT},' in requests.read_text())
        run.command.find_descendant("VLLM::EngineCore").kill()
        with suppress(subprocess.TimeoutExpired):
            run.command.process.wait(EXIT_TIMEOUT_SECONDS)
        return run, run.command.process.returncode, run.command.read_output()


def test_single_round_extra_votes_decide_majority(killed_run, model):
    run, _, _ = killed_run
    references = checks.load_references(run, model, STEP_COUNT - 1)
    checks.assert_engine_weights(run.read_records("requests"), references)
    reference, sampled = references[0], harness.read_recorded_rows(run.directory, "sampled_train")
    changed_majority_count = 0
    for step in range(1, STEP_COUNT + 1):
        groups = harness.read_recorded_rows(run.directory, step=step)
        sizes = [(len(rows), len(sampled[uid])) for uid, rows in groups.items()]
        assert sizes == [(ROLLOUT_COUNT, VOTE_COUNT)] * PROMPT_COUNT
        for uid, rows in groups.items():
            checks.assert_majority_rewards(reference, rows, sampled[uid])
            changed_majority_count += reference.find_majority(rows) != reference.find_majority(sampled[uid])
    assert changed_majority_count


def test_killed_engine_core_ends_run_with_cause(killed_run):
    _, exit_status, output = killed_run
    assert exit_status not in (None, 0), output
    assert "EngineDeadError" in output
