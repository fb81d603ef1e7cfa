"""The one run that CI makes: votes in rounds, the guard's seeded anchors and validation, across two weight updates."""

import json
from collections import Counter, defaultdict
from statistics import fmean

import harness
import pytest
from vllm_engine import checks, runs

from verl_urlvr import answers

pytestmark = pytest.mark.training

STEP_COUNT, PROMPT_COUNT, BATCH_SIZE, ROLLOUT_COUNT, VOTE_COUNT, ANCHOR_VOTE_COUNT = 2, 16, 8, 4, 12, 8
TEMPERATURE, VALIDATION_TEMPERATURE = 0.9, 0.6


def group_by_prompt(requests):
    groups = defaultdict(list)
    for request in requests:
        groups[tuple(request["prompts"])].append(request)
    return groups


def check_votes(run, reference, requests, step):
    """`requests` are the step's trained rollouts and its extra votes, in order of completion."""
    voters_by_prompt, signal_count = group_by_prompt(requests), 0
    groups = harness.read_recorded_rows(run.directory, step=step).values()
    assert [len(rows) for rows in groups] == [ROLLOUT_COUNT] * BATCH_SIZE
    for rows in groups:
        voters = voters_by_prompt[tuple(rows[0]["prompts"])]
        assert sorted(r["responses"] for r in voters[:ROLLOUT_COUNT]) == sorted(row["responses"] for row in rows)
        # Only ties between answers of no trained rollout depend on the order of the extra votes. They reward no row.
        signal_count += checks.assert_majority_rewards(reference, rows, [*rows, *voters[ROLLOUT_COUNT:]])
        counts = Counter(filter(None, map(reference.extract_answer, voters)))
        first, second, *_ = [*sorted(counts.values(), reverse=True), 0, 0]
        assert 0 <= VOTE_COUNT - len(voters) <= first - second, "The votes that were not drawn could not win."
    assert signal_count
    assert run.read_metrics()[step]["urlvr/saved/votes"] == pytest.approx(1 - len(requests) / (BATCH_SIZE * VOTE_COUNT))


def check_anchors(run, reference, requests):
    """`requests` are the seeded ones: the initial votes, then one check before each update."""
    initial_count = PROMPT_COUNT * ANCHOR_VOTE_COUNT
    initial_votes = group_by_prompt(requests[:initial_count])
    assert len({request["seed"] for request in requests[:initial_count]}) == initial_count
    state_file = run.directory / "run" / "checkpoints" / f"global_step_{STEP_COUNT}" / "urlvr_guard.json"
    anchors = json.loads(state_file.read_text())["anchors"]
    letters_by_key = {answers.key(letter).text: letter for letter in "abcd"}
    majorities = {tuple(anchor["prompt"]): letters_by_key[anchor["key"]] for anchor in anchors}
    for prompt, majority in majorities.items():
        counts = Counter(filter(None, map(reference.extract_answer, initial_votes[prompt])))
        assert counts[majority] == max(counts.values())

    first_tokens = []
    for step in range(STEP_COUNT):
        samples = sorted((r for r in requests[initial_count:] if r["weights_step"] == step), key=lambda r: r["seed"])
        assert [sample["seed"] for sample in samples] == sorted(seed for a in anchors for seed in a["seeds"])
        expected = fmean(reference.extract_answer(sample) == majorities[tuple(sample["prompts"])] for sample in samples)
        assert run.read_metrics()[step + 1]["urlvr/anchor_agreement"] == pytest.approx(expected)
        first_tokens.append([sample["responses"][0] for sample in samples])
    # Without a seed, two first tokens are equal with a probability of about 0.05.
    assert fmean(before == after for before, after in zip(*first_tokens, strict=True)) > 0.4


def test_vote_rounds_and_seeded_anchors_use_updated_weights(model, tmp_path):
    data = harness.write_questions(tmp_path / "questions.jsonl", PROMPT_COUNT, answer=lambda index: "abcd"[index % 4])
    command = harness.build_train_command(
        tmp_path,
        *("--method", "majority_vote", "--model", model, "--steps", STEP_COUNT, "--template", "none"),
        *("--data", data, "--val", data, "trainer.val_before_train=false", f"trainer.test_freq={STEP_COUNT}"),
        *(f"++urlvr.votes={VOTE_COUNT}", "++urlvr.stop_votes=true", f"++urlvr.guard.anchors={PROMPT_COUNT}"),
        f"data.train_batch_size={BATCH_SIZE}",
        f"actor_rollout_ref.rollout.n={ROLLOUT_COUNT}",
        f"actor_rollout_ref.rollout.temperature={TEMPERATURE}",
        f"actor_rollout_ref.rollout.val_kwargs.temperature={VALIDATION_TEMPERATURE}",
        "actor_rollout_ref.rollout.val_kwargs.top_p=1.0",
    )
    run = runs.run_to_completion(tmp_path, command)
    requests, references = run.read_records("requests"), checks.load_references(run, model, STEP_COUNT)

    checks.assert_engine_weights(requests, references)
    for request in requests:
        assert request["temperature"] == (
            TEMPERATURE if request["weights_step"] < STEP_COUNT else VALIDATION_TEMPERATURE
        )
    for step in range(1, STEP_COUNT + 1):
        unseeded = [request for request in requests if request["seed"] is None and request["weights_step"] == step - 1]
        check_votes(run, references[0], unseeded, step)
    assert any(
        metrics["urlvr/saved/votes"] and metrics["urlvr/vote_waves"] > 1 for metrics in run.read_metrics().values()
    )
    check_anchors(run, references[0], [request for request in requests if request["seed"] is not None])
