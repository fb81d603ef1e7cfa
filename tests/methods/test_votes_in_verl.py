"""The rewards and advantages that reach verl's actor, for the methods of voting_references.py."""

import itertools
import random

import harness
import numpy as np
import pytest
from methods import voting_references
from methods.reference_implementations import compute_grpo_advantages

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def answering_model(tiny_model, tmp_path_factory):
    """The tiny model with higher logits for the letters a to d, so that most of its responses have an answer."""
    import torch

    directory, source = tmp_path_factory.mktemp("answering"), harness.Reference(tiny_model)
    model, tokenizer = source.model.float(), source.tokenizer
    with torch.no_grad():  # The first hidden unit becomes nearly constant, and so acts as a bias.
        model.get_input_embeddings().weight[:, 0], model.lm_head.weight[:, 0] = 8, 0
        model.lm_head.weight[tokenizer.convert_tokens_to_ids(list("abcd"))] = 0
        model.lm_head.weight[tokenizer.convert_tokens_to_ids(list("abcd")), 0] = torch.tensor([0.5, 0.45, 0.4, 0.3])
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def reference(answering_model):
    return harness.Reference(answering_model)


def train_preset(directory, model, preset, *overrides, steps=2, problems=4, n=4, **columns):
    output, _ = harness.run_training(
        directory,
        *("--method", preset, "--model", model, "--steps", steps, "--template", "none"),
        *("--data", harness.write_questions(directory / "problems.jsonl", problems, **columns)),
        *(f"actor_rollout_ref.rollout.n={n}", "++urlvr.guard.action=off", *overrides),
    )
    assert max(step["actor/grad_norm"] for step in read_run_metrics(directory).values()) > 0
    return output


def read_run_metrics(directory):
    return read_metrics(directory / "run" / "metrics.jsonl")


def read_step(directory, step):
    """Return each group's trained rows and all of its sampled rows."""
    sampled = harness.read_recorded_rows(directory, "sampled_train")
    return [(rows, sampled[uid]) for uid, rows in harness.read_recorded_rows(directory, step=step).items()]


def get_problem_index(reference, rows):
    return int(reference.decode_text(rows[0]["prompts"]).rpartition(", ")[2].partition(".")[0])


def assert_rows(rows, rewards, advantages=None, tolerance=1e-5):
    """Compare each row's reward, and the advantage of each of its tokens, which by default is GRPO's."""
    assert [harness.get_reward(row) for row in rows] == pytest.approx(rewards, abs=tolerance)
    for row, advantage in zip(
        rows, compute_grpo_advantages(rewards) if advantages is None else advantages, strict=True
    ):
        assert row["advantages"] == pytest.approx(advantage * np.ones(len(row["responses"])), abs=100 * tolerance)


def test_cumulative_vote_labels_and_skips_across_resume(answering_model, reference, tmp_path):
    overrides = ["data.shuffle=false", "data.train_batch_size=8", "actor_rollout_ref.actor.ppo_mini_batch_size=8"]
    overrides += ["++urlvr.votes=3", "actor_rollout_ref.actor.optim.lr=1e-5", "trainer.save_freq=100"]
    for steps in (10, 14):
        output = train_preset(tmp_path, answering_model, "cumulative_ttrl", *overrides, steps=steps, problems=16, n=2)
    assert "Resuming from step 10" in output
    metrics, history = read_run_metrics(tmp_path), voting_references.CumulativeVoteReference()
    loader, fetch_counts = itertools.cycle(range(16)), []
    for step in range(1, 15):
        rng, expected_indexes, fetch_count = random.Random(f"0 {step}"), [], 0
        while len(expected_indexes) < 8 and (fetch_count < 16 or not expected_indexes):
            index, fetch_count = next(loader), fetch_count + 1
            expected_indexes += [index] * (rng.random() < max(0.5 ** history.streaks[index], 0.05))
        fetch_counts.append(fetch_count)
        groups = {get_problem_index(reference, rows): (rows, pool) for rows, pool in read_step(tmp_path, step)}
        assert sorted(groups) == sorted(expected_indexes)
        assert metrics[step]["urlvr/prompt_skip_rate"] == pytest.approx(1 - len(groups) / fetch_count)
        batch = [(index, list(map(reference.extract_answer, pool)), 2) for index, (_, pool) in groups.items()]
        for (rows, _), rewards in zip(groups.values(), history.score_step(batch), strict=True):
            assert_rows(rows, rewards)
    assert sum(fetch_counts[:10]) % 8, "The checkpoint must fall inside one of the data loader's batches."
    for name in ("prompt_skip_rate", "overruled_rate"):
        assert any(metrics[step][f"urlvr/{name}"] for step in range(11, 15))


def test_recommended_advantages_use_votes_from_before_resume(answering_model, reference, tmp_path):
    for steps in (2, 4):
        output = train_preset(tmp_path, answering_model, "recommended", "data.train_batch_size=4", steps=steps)
    assert "Resuming from step 2" in output
    all_votes, distinct_advantages = {index: [] for index in range(4)}, set()
    for step in range(1, 5):
        for rows, _ in read_step(tmp_path, step):
            answers, votes = list(map(reference.extract_answer, rows)), all_votes[get_problem_index(reference, rows)]
            votes += answers
            advantages = voting_references.compute_imitation_advantages(answers, votes)
            assert_rows(
                rows, voting_references.score_matches(answers, voting_references.find_majority(votes)), advantages
            )
            distinct_advantages.update(advantages)
    assert len(distinct_advantages) > 3


def test_gmae_advantages_equal_enumeration(answering_model, reference, tmp_path):
    train_preset(tmp_path, answering_model, "gmae", "++urlvr.votes=9")
    scales = []
    for step in (1, 2):
        groups = read_step(tmp_path, step)
        pools = [list(map(reference.extract_answer, pool)) for _, pool in groups]
        assert list(map(len, pools)) == [9] * 4
        probabilities, advantages, scale = voting_references.compute_gmae_step(pools, 4)
        for (rows, _), *expected in zip(groups, probabilities, advantages, strict=True):
            assert_rows(rows, *expected)
        scales.append(scale)
    assert [step["urlvr/advantage_scale"] for step in read_run_metrics(tmp_path).values()] == pytest.approx(scales)
    assert max(scales) > 1


def test_ddrl_trains_on_selected_rollouts(answering_model, reference, tmp_path):
    train_preset(tmp_path, answering_model, "ddrl", "++urlvr.votes=10", answer=lambda index: "a")
    for step in (1, 2):
        groups = read_step(tmp_path, step)
        assert [len(pool) for _, pool in groups] == [10] * 4
        for rows, pool in groups:
            expected = voting_references.select_ddrl_rollouts(list(map(reference.extract_answer, pool)), 4)
            assert [row["index"] for row in rows] == list(expected)
            assert_rows(rows, list(expected.values()), expected.values())
        accuracy = np.mean([reference.extract_answer(row) == "a" for rows, _ in groups for row in rows])
        assert read_run_metrics(tmp_path)[step]["urlvr/ground_truth_reward"] == pytest.approx(accuracy)


def test_scrl_reads_entropy_of_untrained_rollouts(tiny_model, tmp_path):
    # The 6 × 7 untrained rows need padding. The weights barely move, so one reference model serves both steps.
    overrides = ["++urlvr.votes=11", "data.train_batch_size=6", "actor_rollout_ref.actor.optim.lr=1e-12"]
    train_preset(tmp_path, tiny_model, "scrl", *overrides, problems=6)
    reference, answered_count = harness.Reference(tiny_model), 0
    for step in (1, 2):
        groups = read_step(tmp_path, step)
        assert [len(pool) for _, pool in groups] == [11] * 6
        for rows, pool in groups:
            distributions = (reference.compute_log_distributions(r["prompts"], r["responses"], 0.6) for r in pool)
            entropies = [-(log_p.exp() * log_p).sum(-1).mean().item() for log_p in distributions]
            rewards = voting_references.compute_scrl_rewards(list(map(reference.extract_answer, pool)), entropies)
            assert_rows(rows, rewards[:4])
            answered_count += sum(reward != -1 for reward in rewards[:4])
    assert answered_count and read_run_metrics(tmp_path)[1]["urlvr/negative_label_rate"] > 0


def test_self_harmony_with_masked_answers(answering_model, reference, tmp_path):
    overrides = ["++urlvr.advantage=mask_answer", "++urlvr.restate_prompt=Restate"]
    train_preset(tmp_path, answering_model, "self_harmony", *overrides, n=6)
    groups, masked_count = harness.read_recorded_rows(tmp_path), 0
    assert len(groups) == 16
    for uid in (uid for uid in groups if not uid.endswith("-rephrased")):
        views = groups[uid], groups[f"{uid}-rephrased"]
        original, restated = (reference.decode_text(rows[0]["prompts"]) for rows in views)
        assert restated == f"system: Restate\n{original}"
        answers = [list(map(reference.extract_answer, rows)) for rows in views]
        for rows, view_answers in zip(views, answers, strict=True):
            rewards = voting_references.score_matches(view_answers, voting_references.find_harmonic_label(*answers))
            advantages = []
            for row, answer, advantage in zip(rows, view_answers, compute_grpo_advantages(rewards), strict=True):
                advantages.append(np.full(len(row["responses"]), advantage))
                if answer:
                    advantages[-1][row["responses"].index(reference.tokenizer.convert_tokens_to_ids(answer))] = 0
                    masked_count += advantage != 0
            assert_rows(rows, rewards, advantages)
    assert masked_count


def test_trapo_selects_prompts_across_resume(answering_model, reference, tmp_path):
    labels = {0: "a", 1: "b"}
    overrides = ["++urlvr.warmup_epochs=2", "data.train_batch_size=8", "data.shuffle=false", "trainer.save_freq=100"]
    for steps in (3, 6):
        output = train_preset(
            tmp_path, answering_model, "trapo", *overrides, steps=steps, problems=8, n=6, answer=labels.get
        )
    assert "Resuming from step 3" in output
    history, outcomes = voting_references.TrapoReference(warmup_epochs=2), set()
    for step in range(1, 7):
        groups = {get_problem_index(reference, rows): rows for rows, _ in read_step(tmp_path, step)}
        batch = [(i, labels.get(i), list(map(reference.extract_answer, groups[i]))) for i in range(8)]
        for index, (rewards, is_trained) in enumerate(zip(*history.score_step(batch), strict=True)):
            assert_rows(groups[index], rewards, is_trained * compute_grpo_advantages(rewards))
            assert {value for row in groups[index] for value in row["response_mask"]} == {is_trained}
            outcomes |= set() if index in labels else {(step > 3, is_trained)}
    assert outcomes >= {(True, True), (True, False)}


def test_evol_rl_with_sentence_transformers_model(answering_model, reference, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    train_preset(
        tmp_path, answering_model, "evol_rl", "++urlvr.votes=9", f"++urlvr.embedding_model_path={EMBEDDING_MODEL}"
    )
    tokenizer, encoder = AutoTokenizer.from_pretrained(EMBEDDING_MODEL), AutoModel.from_pretrained(EMBEDDING_MODEL)
    all_rewards = []
    for rows, pool in [*read_step(tmp_path, 1), *read_step(tmp_path, 2)]:
        assert len(pool) == 9
        inputs = (tokenizer(reference.decode_text(row["responses"]), return_tensors="pt") for row in pool)
        vectors = [encoder(**tokens).last_hidden_state[0].mean(0).tolist() for tokens in inputs]
        rewards = voting_references.compute_evol_rewards(list(map(reference.extract_answer, pool)), vectors)[:4]
        assert_rows(rows, rewards, tolerance=1e-4)
        all_rewards += rewards
    assert any(0.5 < reward < 1 for reward in all_rewards) and any(-1 < reward < -0.5 for reward in all_rewards)
