"""Test the external rewards in verl against a reference implementation in plain `transformers`."""

import re
from pathlib import Path
from statistics import fmean

import harness
import numpy as np
import pytest
import tiny
from external.support import NO, YES, make_completion, serve_judge
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from verl_urlvr.checkers.countdown import JUDGE_PROMPT
from verl_urlvr.data import Problem, load_problems, write_problems
from verl_urlvr.methods.corpus import SEGMENT_PROMPT
from verl_urlvr.methods.self_verify import MATHEMATICS_PROMPT
from verl_urlvr.tasks.corpus import CorpusOptions, prepare_corpus
from verl_urlvr.tasks.tiny import write_model

pytestmark = [pytest.mark.training, pytest.mark.extended]

VERDICTS = {f" Verdict: {word}": float(i % 2 == 0) for i, word in enumerate(["yes", "no", "true", "false"])}
WEIGHTS = {"verifier": 1.0, "next_token": 2.0, "self_verify": 4.0, "next_segment": 8.0, "information_gain": 0.5}
PROBLEMS = {
    f"{number}": {"continuation": continuation, "boundaries": [1, 2], **columns}
    for number, continuation, columns in [
        (11, "12", {"parity": 0}),
        (23, "21", {"parity": 1}),
        (321, "33", {"parity": 1}),
        (2, "31", {"parity": 0}),
        (1332, "13", {"nums": [1], "target": 1}),
        (31, "22", {"nums": [2], "target": 2}),
    ]
}
GREEDY = ["++urlvr.answer_pattern='[123]'", "++urlvr.judge_tokens=1", "++urlvr.judge_temperature=0"]
GREEDY += ["++urlvr.judge_retries=0", "data.max_response_length=5", f"data.train_batch_size={len(PROBLEMS)}"]


def make_judge(directory):
    """Save a random model whose tokens are three digits and whole verdicts, so its responses contain verdicts too."""
    words = Tokenizer(models.WordLevel({token: i for i, token in enumerate(["<pad>", "<eos>", *"123"])}, "<pad>"))
    words.normalizer = normalizers.Replace(Regex("[^123]"), "")
    words.pre_tokenizer, words.decoder = pre_tokenizers.Split(Regex("."), "isolated"), decoders.Fuse()
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", chat_template=template
    )
    tokenizer.add_tokens([AddedToken(verdict, normalized=False) for verdict in VERDICTS])
    # With this seed the model gives positive, negative and occasionally no verdicts.
    return write_model(directory, tokenizer, seed=1, **tiny.MODEL_SETTINGS)


@pytest.fixture
def flags_and_reference(tmp_path):
    problems = [Problem(q, q, [{"role": "user", "content": q}], None, "digits", extra) for q, extra in PROBLEMS.items()]
    write_problems(problems, tmp_path / "digits.parquet")
    model = make_judge(tmp_path / "judge")
    return ["--model", model, "--data", tmp_path / "digits.parquet", "--steps", 1, *GREEDY], ReferenceJudge(model)


class ReferenceJudge(harness.Reference):
    def parse_row(self, row):
        """Return the question, the response's digits and its answer. A truncated response's last digit is ignored."""
        text = self.decode_text(row["responses"])
        digits = re.sub("[^123]", "", text)
        complete_digits = (
            digits[:-1] if row["responses"][-1] != self.tokenizer.eos_token_id and text[-1:].isdigit() else digits
        )
        return self.decode_text(row["prompts"]), digits, complete_digits[-1:] or None

    def is_correct(self, row):
        question, _, answer = self.parse_row(row)
        problem = PROBLEMS[question]
        if answer is None:
            return False
        return int(answer) % 2 == problem["parity"] if "parity" in problem else int(answer) == problem["target"]

    def generate_verdict(self, prompt, **placeholders):
        """Return the judge's input ids and the text of its single greedy token."""
        for name, value in placeholders.items():
            prompt = prompt.replace(f"{{{name}}}", value)
        ids = self.tokenizer.encode(prompt)
        return ids, self.decode_text([self.compute_log_distributions(ids, [0])[0].argmax().item()])

    def generate_self_verdict(self, row):
        question, digits, answer = self.parse_row(row)
        prompt = JUDGE_PROMPT if "nums" in PROBLEMS[question] else MATHEMATICS_PROMPT
        return self.generate_verdict(prompt, question=question, response=digits, answer=answer)

    def compute_part_scores(self, row):
        question, _, answer = self.parse_row(row)
        continuation = PROBLEMS[question]["continuation"]
        thought = row["responses"][:-1] if row["responses"][-1] == self.tokenizer.eos_token_id else row["responses"]
        after, before = (
            self.log_probs(row["prompts"] + t, self.tokenizer.encode(continuation[0])) for t in (thought, [])
        )
        return {
            "verifier": float(self.is_correct(row)),
            "next_token": float(answer == continuation[0]),
            "self_verify": VERDICTS.get(self.generate_self_verdict(row)[1]) if answer else 0.0,
            "next_segment": VERDICTS.get(
                self.generate_verdict(SEGMENT_PROMPT, reference=continuation, answer=answer)[1]
            )
            if answer
            else 0.0,
            "information_gain": (after - before).item(),
        }


def fill_missing_verdicts(values):
    valid_values = [value for value in values if value is not None]
    return np.array([fmean(valid_values or [0]) if value is None else value for value in values])


def is_skipped_group(values):
    return None in values and len(set(values) - {None}) < 2


def compute_grpo_advantages(rewards):
    return (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6) * (np.ptp(rewards) > 0)


def test_mixture_of_external_rewards_matches_reference(flags_and_reference, tmp_path):
    flags, expected = flags_and_reference
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "mixture", *flags, "--val", tmp_path / "digits.parquet", "trainer.val_before_train=false"),
        *(f"++urlvr.weights.{name}={weight}" for name, weight in WEIGHTS.items()),
        f"++urlvr.file={Path(__file__).with_name('parity.py')}",
    )
    groups = list(harness.read_recorded_rows(tmp_path, step=1).values())
    assert [len(rows) for rows in groups] == [8] * len(PROBLEMS), "the batch contains no judge completions"
    by_part, varying_parts = {name: [] for name in WEIGHTS}, set()
    for rows in groups:
        parts = [expected.compute_part_scores(row) for row in rows]
        part_scores = {name: [part[name] for part in parts] for name in WEIGHTS}
        totals = sum(weight * fill_missing_verdicts(part_scores[name]) for name, weight in WEIGHTS.items())
        is_skipped = any(map(is_skipped_group, part_scores.values()))
        assert [harness.get_reward(row) for row in rows] == pytest.approx(totals, abs=1e-4)
        assert [row["advantages"][0] for row in rows] == pytest.approx(
            compute_grpo_advantages(totals) * (not is_skipped), abs=1e-3
        )
        assert all(any(row["response_mask"]) != is_skipped for row in rows)
        for name, values in part_scores.items():
            by_part[name] += fill_missing_verdicts(values).tolist()
            if not is_skipped and np.ptp(fill_missing_verdicts(values)) > 0:
                varying_parts.add(name)
    assert varying_parts == set(WEIGHTS)
    for name, values in by_part.items():
        assert metrics[1][f"urlvr/part/{name}"] == pytest.approx(fmean(values), abs=1e-4)
    assert metrics[1]["urlvr/ground_truth_reward"] == pytest.approx(fmean(by_part["verifier"]))
    validated = [row for (row,) in harness.read_recorded_rows(tmp_path, "sampled_val").values()]
    assert metrics[1]["val-core/digits/acc/mean@1"] == pytest.approx(fmean(map(expected.is_correct, validated)))
    assert harness.Reference(tmp_path / "run" / "model").has_other_weights(expected)


def test_soft_self_verify_matches_reference(flags_and_reference, tmp_path):
    flags, expected = flags_and_reference
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "self_verify", *flags, "++urlvr.judge_soft=true"),
        f"++urlvr.file={Path(__file__).with_name('parity.py')}",
    )

    def compute_soft_score(row):
        if expected.parse_row(row)[2] is None:
            return 0.0
        ids, reply = expected.generate_self_verdict(row)
        if reply not in VERDICTS:
            return None
        words = ("yes", "no") if reply.split()[1] in ("yes", "no") else ("true", "false")
        yes, no = (expected.log_probs(ids, expected.tokenizer.encode(f" Verdict: {w}")).exp().item() for w in words)
        return yes / (yes + no)

    agreement, advantages = [], []
    for rows in harness.read_recorded_rows(tmp_path, step=1).values():
        values = list(map(compute_soft_score, rows))
        assert [harness.get_reward(row) for row in rows] == pytest.approx(fill_missing_verdicts(values), abs=1e-5)
        judged = [
            (value > 0.5) == expected.is_correct(row)
            for value, row in zip(values, rows, strict=True)
            if value is not None
        ]
        agreement += [fmean(judged)] if judged else []
        advantages += [row["advantages"][0] for row in rows]
    assert metrics[1]["urlvr/reward_accuracy"] == pytest.approx(fmean(agreement))
    assert any(advantages)


def test_rlpt_trains_from_text_file_despite_endpoint_failures(tiny_model, tmp_path, monkeypatch):
    (tmp_path / "text.txt").write_text(" ".join(f"Here is sentence number {number}." for number in range(16)))
    tasks = tmp_path / "tasks.parquet"
    prepare_corpus(tmp_path / "text.txt", tasks, CorpusOptions(task="next_segment", passage_chars=100, max_tasks=4))
    references = [task.extra["continuation"] for task in load_problems(tasks)]
    monkeypatch.setenv("URLVR_JUDGE_API_KEY", key := "a-key-for-this-test")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    values = {"a": 1.0, "b": 1.0, "c": 0.0, "d": None, None: 0.0}

    def build_reply(prompt):
        if "<prediction>\nd" in prompt:
            return 500, f"Server error for {key}"
        return make_completion(NO if "<prediction>\nc" in prompt else YES)

    with serve_judge(build_reply, key=key) as (url, requests):
        output, metrics = harness.run_training(
            tmp_path,
            *("--method", "rlpt", "--model", tiny_model, "--data", tasks, "--steps", 1),
            *("data.max_prompt_length=400", f"++urlvr.judge_url='{url}'"),
        )
    reference, missing_count, trained_group_count = harness.Reference(tiny_model), 0, 0
    for rows in harness.read_recorded_rows(tmp_path, step=1).values():
        scores = [values[reference.extract_answer(row)] for row in rows]
        advantages = [row["advantages"][0] for row in rows]
        assert [harness.get_reward(row) for row in rows] == pytest.approx(fill_missing_verdicts(scores))
        assert advantages == pytest.approx(compute_grpo_advantages(fill_missing_verdicts(scores)), abs=1e-4)
        assert all(abs(advantage) < 1e-4 for advantage, value in zip(advantages, scores, strict=True) if value is None)
        missing_count, trained_group_count = missing_count + scores.count(None), trained_group_count + any(advantages)
    assert missing_count and trained_group_count and metrics[1]["urlvr/judge/unjudged_rate"] > 0
    assert all(any(text in request["messages"][0]["content"] for text in references) for request in requests[1:])
    assert "Server error for [key]" in (tmp_path / "run" / "verl.log").read_text()
    assert key not in output
    assert not [file for file in (tmp_path / "run").rglob("*") if file.is_file() and key.encode() in file.read_bytes()]
