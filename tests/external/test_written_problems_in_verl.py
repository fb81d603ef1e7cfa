"""SPICE, LADDER and DuPO through verl, against rewards computed from the recorded tokens."""

import itertools
import json
import math
import re
from collections import Counter, defaultdict
from pathlib import Path

import harness
import numpy as np
import pytest
from selfplay import run_helpers

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from external import external_models

    return external_models.pretrain_model(tmp_path_factory.mktemp("external"))


def decode_prompt(reference, rows):
    return reference.decode_text(rows[0]["prompts"])


def extract_boxes(reference, rows):
    return [(re.findall(r"\\boxed\{([^}]*)\}", reference.decode_text(row["responses"])) or [None])[-1] for row in rows]


def assert_centered(rows, rewards):
    """Return whether the group has a nonzero advantage."""
    assert [harness.get_reward(row) for row in rows] == pytest.approx(rewards, abs=1e-6)
    assert [row["advantages"][0] for row in rows] == pytest.approx(np.array(rewards) - np.mean(rewards), abs=1e-5)
    return min(rewards) < max(rewards)


def parse_proposal(text):
    """Return the question, the answer and all options of a valid proposal, or None."""
    text = text[text.rfind("<question>") :] if "<question>" in text else ""
    question, answer, wrong = (
        [value.strip() for value in re.findall(rf"<{tag}>((?:(?!<{tag}>).)*?)</{tag}>", text, re.S) if value.strip()]
        for tag in ("question", "answer", "wrong")
    )
    is_valid = question and len(answer) == 1 and len(wrong) in (0, 3) and len({*answer, *wrong}) == 1 + len(wrong)
    return (question[0], answer[0], answer + wrong if wrong else []) if is_valid else None


def test_spice_rewards_both_roles_on_questions_from_documents(model, tmp_path):
    from external.external_models import format_passage

    out, documents = tmp_path / "run", tmp_path / "documents"
    documents.mkdir()
    for item in range(1, 7):
        (documents / f"{item}.md").write_text(format_passage(item))
    arguments = [
        *("--method", "spice", "--model", model, "--data", documents, "data.train_batch_size=4"),
        *("++urlvr.proposer_prompt='{passage}:'", "data.max_response_length=18", "++urlvr.attempts=1"),
    ]
    run_helpers.run_training(out, *arguments, "--steps", 1)
    assert "Resuming from step 1" in run_helpers.run_training(out, *arguments, "--steps", 2)
    reference, metrics = harness.Reference(model), read_metrics(out / "metrics.jsonl")
    sampled, trained = harness.read_recorded_rows(out, "sampled_train"), harness.read_recorded_rows(out)
    challenger_ids = [uid for uid, rows in sampled.items() if decode_prompt(reference, rows).endswith(":")]
    assert len(challenger_ids) == 8 and set(challenger_ids) <= trained.keys()
    nonzero_counts, correct_letters = Counter(), set()

    for step in (1, 2):
        # Each step samples its challengers, and then their questions.
        uids = list(sampled)
        step_ids = uids[: uids.index(challenger_ids[4])] if step == 1 else uids[uids.index(challenger_ids[4]) :]
        reasoners = defaultdict(list)
        for uid in step_ids[4:]:
            question, _, listing = decode_prompt(reference, sampled[uid]).removesuffix("=").partition("\n\n")
            options = dict(re.findall(r"([A-D])\. (.*)", listing))
            reasoners[question, frozenset(options.values())].append((uid, options))
        actual, answer_by_question, all_rewards = defaultdict(list), {}, []
        for uid in step_ids[:4]:
            rewards = [harness.get_reward(row) for row in trained[uid]]
            nonzero_counts["challenger"] += assert_centered(trained[uid], rewards)
            all_rewards += rewards
            for row, reward in zip(trained[uid], rewards, strict=True):
                if proposal := parse_proposal(reference.decode_text(row["responses"])):
                    key = proposal[0], frozenset(proposal[2])
                    actual[key].append(reward)
                    answer_by_question.setdefault(key, set()).add(proposal[1])
                else:
                    assert reward == pytest.approx(-0.1)
        assert {key: len(values) for key, values in actual.items()} == {k: len(v) for k, v in reasoners.items()}
        # The recorded rows do not say which of two equal questions with different answers a group belongs to.
        for key in (key for key, answers in answer_by_question.items() if len(answers) == 1):
            (answer,), expected = answer_by_question[key], []
            for uid, options in reasoners[key]:
                rewards = [float(options.get(box, box) == answer) for box in extract_boxes(reference, sampled[uid])]
                rate = max(0, (np.mean(rewards) - 0.25) / 0.75) if options else np.mean(rewards)
                expected.append(math.exp(-((rate * (1 - rate) - 0.25) ** 2) / 0.02))
                correct_letters |= {letter for letter, text in options.items() if text == answer}
                if uid in trained:
                    nonzero_counts["reasoner"] += assert_centered(trained[uid], rewards)
            assert sorted(actual[key]) == pytest.approx(sorted(expected), abs=1e-6)
            nonzero_counts["compared"] += len(expected)
        assert len(harness.read_recorded_rows(out, step=step)) == 8
        assert metrics[step]["urlvr/proposer_reward"] == pytest.approx(np.mean(all_rewards))
        assert metrics[step]["urlvr/questions/answer_in_passage"] > 0.5
    assert nonzero_counts["challenger"] and nonzero_counts["reasoner"] and nonzero_counts["compared"] > 20
    assert len(correct_letters) > 1
    assert len(run_helpers.read_lines(out / "checkpoints/global_step_2/questions.jsonl")) == 8
    assert harness.Reference(out / "model").has_other_weights(reference)


def test_ladder_writes_its_tree_once_and_resumes_on_it(model, tmp_path):
    from external.external_models import format_integral

    out, data, val = tmp_path / "run", tmp_path / "roots.jsonl", tmp_path / "val.jsonl"
    for path, factors in ((data, (7, 8)), (val, (1, 2))):
        rows = ({"question": format_integral(factor), "integrand": f"{2 * factor}x"} for factor in factors)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    arguments = [
        *("--method", "ladder", "--model", model, "--data", data, "--val", val, "trainer.test_freq=4"),
        *("++urlvr.proposer_prompt='{integrand}:'", "++urlvr.variant_tokens=12", "++urlvr.guard.action='off'"),
    ]
    run_helpers.run_training(out, *arguments, "--steps", 1)
    assert "Resuming from step 1" in run_helpers.run_training(out, *arguments, "--steps", 4)

    reference, requests = harness.Reference(model), run_helpers.read_lines(out / "asked.jsonl")
    assert {request["step"] for request in requests} == {1}
    texts = [reference.decode_text(row["responses"]) for request in requests for row in request["rows"]]
    written = {int(value) for text in texts for value in re.findall(r"<integrand>(\d+)x</integrand>", text)}
    variants = written - {2, 4, 14, 16}
    state = json.loads((out / "urlvr_state_easier_variants.json").read_text())
    assert written & {2, 4} and variants
    assert sorted(variant["integrand"] for variant in state["variants"]) == sorted(f"{value}x" for value in variants)

    coefficients, nonzero_count = [], 0
    for rows in harness.read_recorded_rows(out).values():
        coefficients.append(int(re.search(r"\((\d+)x", decode_prompt(reference, rows))[1]))
        rewards = [box == f"{coefficients[-1] // 2}x^2" for box in extract_boxes(reference, rows)]
        nonzero_count += run_helpers.assert_grpo(rows, rewards) and coefficients[-1] in variants
    counts = Counter(coefficients)
    assert nonzero_count and counts.keys() == variants | {14, 16}
    assert len(coefficients) == state["position"] == 16 and max(counts.values()) - min(counts.values()) <= 1


def test_dupo_rewards_recovery_of_a_hidden_addend_of_generated_sums(model, tmp_path):
    out = tmp_path / "run"
    run_helpers.run_training(
        out,
        *("--method", "dupo", "--model", model, "--task", "sums", "--steps", 2, "++urlvr.task_val_size=0"),
        *(f"++urlvr.file={Path(__file__).with_name('sum_task.py')}", "++urlvr.dual_tokens=4"),
        *("++urlvr.dual_prompt='{question} gives {answer}'", "actor_rollout_ref.rollout.n=6"),
        *("data.train_batch_size=8", "actor_rollout_ref.actor.ppo_mini_batch_size=8"),
    )
    reference, metrics = harness.Reference(model), read_metrics(out / "metrics.jsonl")
    nonzero_count = 0
    for request in run_helpers.read_lines(out / "asked.jsonl"):
        # Matched by content, since the recorded rows are not in the order of submission.
        duals, tested_count, skipped_count = [], 0, 0
        for attempts in itertools.batched(request["rows"], 4):
            question, answer = re.fullmatch(r"(.\+.) gives (.*)=", decode_prompt(reference, attempts)).groups()
            duals.append((question, answer, extract_boxes(reference, attempts)))
        for rows in harness.read_recorded_rows(out, step=request["step"]).values():
            (a, b), boxes = re.findall(r"\d", decode_prompt(reference, rows)), extract_boxes(reference, rows)
            rates = {box: harness.get_reward(row) for box, row in zip(boxes, rows, strict=True) if box}
            revealed = set(re.findall(r"\d+", " ".join(rates)))
            hidden_by_question = {q: value for q, value in ((f"x+{b}", a), (f"{a}+x", b)) if value not in revealed}
            for answer, rate in rates.items() if hidden_by_question else ():
                tested_count += 1
                assert any(
                    (stated, results.count(hidden_by_question[question]) / 4) == (answer, rate)
                    for question, stated, results in duals
                    if question in hidden_by_question
                )
            rewards = [rates.get(box, 0) for box in boxes]
            assert hidden_by_question or not any(rewards)
            if sum(rate > 0.5 for rate in rates.values()) == 1:
                nonzero_count += run_helpers.assert_grpo(rows, rewards)
            else:
                skipped_count += 1
                assert not any(value for row in rows for value in (*row["advantages"], *row["response_mask"]))
        assert tested_count == len(duals)
        assert metrics[request["step"]]["urlvr/skipped_rate"] == skipped_count / 8
    assert nonzero_count and "urlvr/task/sums/accuracy" in metrics[2]
    assert harness.Reference(out / "model").has_other_weights(reference)
