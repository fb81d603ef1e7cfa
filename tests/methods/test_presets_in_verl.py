"""Each preset trains through real verl on its paper's formula. ETTRL's run is in test_paths_in_verl.py."""

import harness
import numpy as np
import pytest
from methods import reference_implementations

from verl_urlvr.methods import entailment

pytestmark = [pytest.mark.training, pytest.mark.extended]


def train_preset(directory, model, preset, *overrides, steps=2, problems=4, **columns):
    """Train, check that there was a signal and that it moved the weights, and return the metrics by step."""
    _, metrics = harness.run_training(
        directory,
        *("--method", preset, "--model", model, "--steps", steps, "--template", "none"),
        *("--data", harness.write_questions(directory / "problems.jsonl", problems, **columns)),
        *("actor_rollout_ref.rollout.n=8", *overrides),
    )
    assert any(any(row["advantages"]) for rows in harness.read_recorded_rows(directory).values() for row in rows)
    assert max(step["actor/grad_norm"] for step in metrics.values()) > 0
    assert harness.Reference(directory / "run" / "model").has_other_weights(harness.Reference(model))
    return metrics


def test_srt_with_label_threshold_and_fully_skipped_steps(tiny_model, tmp_path):
    overrides = ["++urlvr.use_labels=true", "++urlvr.soft=true", "++urlvr.min_agreement=0.8"]
    overrides += ["data.train_batch_size=2", "data.shuffle=false", "++urlvr.guard.action=warn"]
    metrics = train_preset(tmp_path, tiny_model, "srt", *overrides, steps=16, problems=8, answer={0: "b"}.get)
    reference, kinds = harness.Reference(tiny_model), set()
    for rows in harness.read_recorded_rows(tmp_path).values():
        answers = [reference.extract_answer(row) for row in rows]
        votes = [answer for answer in answers if answer]
        shares = [votes.count(answer) / len(votes) if answer else 0 for answer in answers]
        kind = (
            "labelled"
            if ", 0." in reference.decode_text(rows[0]["prompts"])
            else "voted"
            if max(shares) >= 0.8
            else "out"
        )
        expected = np.array({"labelled": [a == "b" for a in answers], "voted": shares, "out": [0] * 8}[kind], float)
        assert [harness.get_reward(row) for row in rows] == pytest.approx(expected)
        assert all(set(row["response_mask"]) == {kind != "out"} for row in rows)
        if kind == "out":
            assert not any(any(row["advantages"]) for row in rows), "the KL in the reward is left out too"
        elif rows[0]["step"] == 1:
            assert [row["advantages"][0] for row in rows] == pytest.approx(
                (expected - expected.mean()) * 8 / 7, abs=1e-4
            )
        kinds.add(kind)
    assert kinds == {"labelled", "voted", "out"}
    assert {step["actor/grad_norm"] for step in metrics.values() if step["urlvr/skipped_rate"] == 1} == {0}


def test_empo_with_entailment_model(tiny_model, classifier, tmp_path):
    train_preset(
        tmp_path, tiny_model, "empo", "++urlvr.equivalence=entailment", f"++urlvr.entailment_model={classifier}"
    )
    reference, joined = harness.Reference(tiny_model), 0
    for rows in harness.read_recorded_rows(tmp_path).values():
        question = reference.decode_text(rows[0]["prompts"]).splitlines()[0].removeprefix("user: ")
        answers, names = [reference.extract_answer(row) for row in rows], {}
        for answer in dict.fromkeys(filter(None, answers)):
            representatives = list(dict.fromkeys(names.values()))
            same = entailment.check_mutual_entailment(
                str(classifier), "cpu", [(question, representative, answer) for representative in representatives]
            )
            names[answer] = representatives[same.index(True)] if any(same) else answer
        clusters = [names.get(answer, index) for index, answer in enumerate(answers)]
        assert [harness.get_reward(row) for row in rows] == [clusters.count(name) / 8 for name in clusters]
        joined += len(names) - len(set(names.values()))
    assert joined


def test_co_reward_with_lists_of_rephrasings(tiny_model, tmp_path):
    columns = {"rephrased": lambda i: [f"First {i}.", f"Second {i}."], "answer": lambda i: "abcd"[i]}
    metrics = train_preset(tmp_path, tiny_model, "co_reward", steps=3, **columns)
    reference, correctness, first_words = harness.Reference(tiny_model), [], set()
    groups = harness.read_recorded_rows(tmp_path)
    for uid, rows in groups.items():
        rephrased = uid.endswith("-rephrased")
        target = reference.find_majority(groups[uid.removesuffix("-rephrased") if rephrased else f"{uid}-rephrased"])
        expected = [float(target is not None and reference.extract_answer(row) == target) for row in rows]
        assert [harness.get_reward(row) for row in rows] == expected
        assert [row["advantages"][0] for row in rows] == pytest.approx(
            reference_implementations.compute_grpo_advantages(expected), abs=1e-5
        )
        words = reference.decode_text(rows[0]["prompts"]).split()
        correctness.append(target == "abcd"[int(words[-2][0])])
        first_words.add(words[1])
    assert first_words == {"Pick", "First", "Second"}
    assert np.mean([step["urlvr/label_accuracy"] for step in metrics.values()]) == pytest.approx(np.mean(correctness))


def test_covo_with_lora(model_with_lines, tmp_path):
    metrics = train_preset(tmp_path, model_with_lines, "covo", "actor_rollout_ref.model.lora_rank=4", problems=8)
    reference, separate = harness.Reference(model_with_lines), 0
    for rows in harness.read_recorded_rows(tmp_path, step=1).values():
        responses, answers = [row["responses"] for row in rows], [reference.extract_answer(row) for row in rows]
        expected, token_count = reference_implementations.compute_covo_rewards(
            reference, rows[0]["prompts"], responses, answers, released=True
        )
        assert [harness.get_reward(row) for row in rows] == expected
        assert all(set(row["response_mask"]) == {any(expected)} for row in rows)
        separate += token_count
    assert metrics[1]["urlvr/separate_tokens"] == separate > 3 * metrics[1]["urlvr/forward_tokens"]


def test_rlsc_loss_matches_paper(tiny_model, tmp_path):
    # Two tokens, so that a response's probability is not lost beside the 0.1.
    metrics = train_preset(tmp_path, tiny_model, "rlsc", "data.max_response_length=2")
    reference = harness.Reference(tiny_model)
    rows = [row for rows in harness.read_recorded_rows(tmp_path, step=1).values() for row in rows]
    log_p = np.array([reference.log_probs(row["prompts"], row["responses"], 0.5).sum().item() for row in rows])
    assert np.exp(log_p).max() > 0.01
    assert [row["advantages"][0] for row in rows] == pytest.approx(np.exp(log_p) + 0.1, abs=1e-5)
    assert metrics[1]["actor/pg_loss"] == pytest.approx(-np.mean((np.exp(log_p) + 0.1) * log_p), rel=1e-4)


def test_rlsf_with_critic(tiny_model, tmp_path):
    metrics = train_preset(tmp_path, tiny_model, "rlsf")
    reference = harness.Reference(tiny_model)
    for row in (row for rows in harness.read_recorded_rows(tmp_path, step=1).values() for row in rows):
        gap = 0.0
        if answer := reference.extract_answer(row):
            position = row["responses"].index(reference.tokenizer.convert_tokens_to_ids(answer))
            first, second = (
                reference.compute_log_distributions(row["prompts"], row["responses"], 0.7)[position]
                .exp()
                .topk(2)
                .values
            )
            gap = (first - second).item()
        assert harness.get_reward(row) == pytest.approx(gap, abs=1e-5)
    assert metrics[1]["urlvr/reward"] > 0 and metrics[2]["critic/grad_norm"] > 0
