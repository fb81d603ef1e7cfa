"""Two simultaneous runs with different models: ETTRL's forks in one, and plain votes under LoRA in the other."""

import harness
import numpy as np
import pytest
from methods.test_paths_in_verl import compute_uncertainty
from vllm_engine import checks, runs
from vllm_engine.models import make_voting_model

pytestmark = pytest.mark.training

STEP_COUNT, PROMPT_COUNT, ROLLOUT_COUNT = 2, 4, 8
# Each of ETTRL's trees has a root rollout and two branch rollouts at each of two fork points.
TREE_COUNT, FORK_RANKS, ETTRL_TEMPERATURE = 3, (0, 1, 0, 1), 0.6
VOTE_COUNT = TREE_COUNT * (1 + len(FORK_RANKS))


@pytest.fixture(scope="module")
def models(model, tmp_path_factory):
    return {"forks": model, "lora": make_voting_model(tmp_path_factory.mktemp("tied_model"), seed=2, tied=True)}


@pytest.fixture(scope="module")
def finished_runs(models, tmp_path_factory):
    barrier_directory = tmp_path_factory.mktemp("barrier")

    def start_training(name, *arguments):
        directory = tmp_path_factory.mktemp(name)
        data = harness.write_questions(directory / "questions.jsonl", PROMPT_COUNT)
        command = harness.build_train_command(
            directory,
            *("--model", models[name], "--data", data, "--steps", STEP_COUNT, "--template", "none", *arguments),
            f"actor_rollout_ref.rollout.n={ROLLOUT_COUNT}",
        )
        return runs.start_run(directory, command, WEIGHT_SYNC_BARRIER=str(barrier_directory))

    with (
        start_training("forks", "--method", "ettrl", f"++urlvr.votes={VOTE_COUNT}") as fork_run,
        start_training("lora", "--method", "majority_vote", "actor_rollout_ref.model.lora_rank=8") as lora_run,
    ):
        # If either fails, the other would wait at the barrier until the test's timeout.
        fork_run.wait_until(lambda: fork_run.command.process.returncode == 0 or lora_run.command.process.poll())
        lora_run.wait_for_success()
    return {"forks": fork_run, "lora": lora_run}


def test_runs_share_no_weight_sync_socket(finished_runs):
    addresses = set()
    for run in finished_runs.values():
        records = run.read_records("sockets")
        assert {record["role"] for record in records} == {"BucketedWeightSender", "BucketedWeightReceiver"}
        (address,) = {record["address"] for record in records}
        addresses.add(address)
    assert len(addresses) == 2


@pytest.mark.parametrize("name", ["forks", "lora"])
def test_engine_has_weights_of_its_own_run(finished_runs, models, name):
    references = checks.load_references(finished_runs[name], models[name], STEP_COUNT - 1)
    checks.assert_engine_weights(finished_runs[name].read_records("requests"), references)


def test_plain_votes_with_lora_adapter(finished_runs, models):
    run, reference = finished_runs["lora"], harness.Reference(models["lora"])
    requests, groups = run.read_records("requests"), harness.read_recorded_rows(run.directory).values()
    assert len(requests) == STEP_COUNT * PROMPT_COUNT * ROLLOUT_COUNT == sum(map(len, groups))
    assert all(request["has_adapter"] for request in requests)
    assert sum(checks.assert_majority_rewards(reference, rows, rows) for rows in groups)


@pytest.mark.parametrize("step", range(1, STEP_COUNT + 1))
def test_ettrl_forks_at_highest_entropy_tokens(finished_runs, models, step):
    run = finished_runs["forks"]
    reference = checks.load_references(run, models["forks"], step - 1)[-1]
    sampled, groups = (
        harness.read_recorded_rows(run.directory, "sampled_train"),
        harness.read_recorded_rows(run.directory, step=step),
    )
    requests = [request for request in run.read_records("requests") if request["weights_step"] == step - 1]
    assert [len(rows) for rows in groups.values()] == [ROLLOUT_COUNT] * PROMPT_COUNT

    expected_prompts, expected_rescored = [], []
    for uid, rows in groups.items():
        voters = sampled[uid]
        for tree_index, root in enumerate(voters[:TREE_COUNT]):
            expected_prompts.append(root["prompts"])
            expected_rescored.append(root["prompts"] + root["responses"])
            positions = np.argsort(-compute_uncertainty(reference, root, ETTRL_TEMPERATURE, "entropy"))
            for branch, rank in zip(voters[TREE_COUNT + tree_index :: TREE_COUNT], FORK_RANKS, strict=True):
                prefix = root["responses"][: positions[rank % len(positions)]]
                assert branch["responses"][: len(prefix)] == prefix
                expected_prompts.append(root["prompts"] + prefix)
        majority = reference.find_majority(voters)
        expected_rewards = [majority is not None and reference.extract_answer(row) == majority for row in rows]
        assert [harness.get_reward(row) for row in rows] == expected_rewards
    assert sorted(r["prompts"] for r in requests if not r["prompt_logprobs"]) == sorted(expected_prompts)
    assert sorted(r["prompts"] for r in requests if r["prompt_logprobs"]) == sorted(expected_rescored)
    # A branch rollout has the log-probs of its root's prefix.
    assert run.read_metrics()[step]["training/rollout_probs_diff_max"] < checks.LOG_PROB_TOLERANCE
