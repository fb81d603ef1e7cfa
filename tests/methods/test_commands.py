"""`urlvr score` with pairs and with two views, and `urlvr prepare` with rephrasing."""

import json

import pytest
from typer.testing import CliRunner

from verl_urlvr import data
from verl_urlvr.cli import app
from verl_urlvr.errors import ConfigError, DataError, RunError
from verl_urlvr.rewards import Generation
from verl_urlvr.scoring import rephrasing


def run_urlvr(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_rlsf_exports_ranked_pairs_as_chat_messages(tiny_model, tmp_path):
    responses = [r"so \boxed{12}", "no idea", r"\boxed{7}", r"\boxed{7}"]
    source = write_rows(tmp_path / "in.jsonl", {"problem": "What?", "responses": responses})
    command = ["score", source, "--method", "rlsf", "--model", tiny_model, "--out", tmp_path / "out.jsonl"]
    assert "Wrote 3 preference pairs" in run_urlvr(*command, "--pairs", tmp_path / "pairs.jsonl")
    rewards = dict(zip(responses, read_rows(tmp_path / "out.jsonl")[0]["rewards"], strict=True))
    pairs = read_rows(tmp_path / "pairs.jsonl")
    assert pairs[0] == {
        "prompt": [{"role": "user", "content": "What?"}],
        "chosen": [{"role": "assistant", "content": max(rewards, key=rewards.get)}],
        "rejected": [{"role": "assistant", "content": "no idea"}],
        "score_chosen": max(rewards.values()),
        "score_rejected": 0,
    }
    assert all(rewards[pair["chosen"][0]["content"]] > rewards[pair["rejected"][0]["content"]] for pair in pairs)
    run_urlvr(*command, "--pairs", tmp_path / "pairs.jsonl", "--max-pairs", 1)
    assert read_rows(tmp_path / "pairs.jsonl") == pairs[:1]


def test_two_view_dumps_are_paired_and_give_text_pairs(tmp_path):
    views = {f"u{n}{suffix}": answers for suffix, answers in (("-rephrased", "664"), ("", "446")) for n in range(20)}
    rows = [
        {"uid": f"{uid}_{index}_0", "input": f"{uid}: ", "output": rf"\boxed{{{answer}}}"}
        for uid, answers in views.items()
        for index, answer in enumerate(answers)
    ]
    out, pairs = tmp_path / "out.jsonl", tmp_path / "pairs.jsonl"
    run_urlvr("score", write_rows(tmp_path / "1.jsonl", *rows), "--method", "co_reward", "--out", out, "--pairs", pairs)
    assert {line["id"]: line["rewards"] for line in read_rows(out)} == {uid: [0, 0, 1] for uid in views}
    assert [read_rows(pairs)[0][name] for name in ("prompt", "chosen", "rejected")] == [
        "u0: ",
        r"\boxed{6}",
        r"\boxed{4}",
    ]


def test_score_marks_skipped_problems_and_needs_no_model_for_transform(tmp_path):
    rows = [{"id": name, "responses": [rf"\boxed{{{a}}}" for a in name]} for name in ("112", "123")]
    source, out = write_rows(tmp_path / "in.jsonl", *rows), tmp_path / "out.jsonl"
    run_urlvr("score", source, "--method", "ettrl", "--out", out, "++urlvr.min_agreement=0.5")
    assert [(line["rewards"], line.get("skipped")) for line in read_rows(out)] == [([1, 1, 0], None), ([0, 0, 0], True)]


def test_invalid_pair_request_changes_no_file(tmp_path):
    source, out = (
        write_rows(tmp_path / "in.jsonl", {"responses": [r"\boxed{1}", ""]}),
        write_rows(tmp_path / "out.jsonl", "old"),
    )
    for flags, error, cause in [
        (["--pairs", source], ConfigError, "overwrite the input"),
        (["--pairs", out], ConfigError, "two files"),
        (["--max-pairs", 2], ConfigError, "without --pairs"),
        (["--pairs", tmp_path / "pairs.jsonl"], DataError, "needs its prompt"),
    ]:
        with pytest.raises(error, match=cause):
            run_urlvr("score", source, "--method", "format", "--out", out, "--overwrite", *flags)
    assert (read_rows(out), sorted(tmp_path.iterdir())) == (["old"], [source, out])


def read_rephrasings(path):
    return [problem.extra.get("rephrased") for problem in data.load_problems(path)]


def test_prepare_adds_missing_rephrasings_without_showing_labels(endpoint, tmp_path):
    replies = {
        "One?": "<think>Hm.</think>\nHere is the rewritten problem:\n\nFirst?",
        "Two {question}?": "Sure!\n<problem>\nSecond?\n</problem>",
        "Same?": " same? ",
        "Solved?": r"It is \boxed{3}.",
    }
    rows = [{"question": question, "answer": "SECRET"} for question in replies]
    source = write_rows(tmp_path / "in.jsonl", *rows, {"question": "Has one?", "rephrased": "Mine?"})
    url, prompts = endpoint(lambda prompt: next(text for question, text in replies.items() if question in prompt))
    printed = run_urlvr("prepare", source, "--out", tmp_path / "a.parquet", "--rephrase-url", url)
    assert read_rephrasings(tmp_path / "a.parquet") == ["First?", "Second?", None, None, "Mine?"]
    assert len(prompts) == 2 + 2 * 3 and not any("SECRET" in prompt for prompt in prompts)
    assert "2 questions of" in printed and "4 labelled" in printed
    assert data.prepare(tmp_path / "a.parquet", tmp_path / "copy.parquet").content_hash[:16] in printed

    url, prompts = endpoint(lambda prompt: "Other?")
    run_urlvr("prepare", tmp_path / "a.parquet", "--out", tmp_path / "b.parquet", "--rephrase-url", url)
    assert read_rephrasings(tmp_path / "b.parquet") == ["First?", "Second?", "Other?", "Other?", "Mine?"]


def test_server_failure_keeps_finished_rephrasings(endpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(rephrasing, "_BATCH_SIZE", 1)
    url, _ = endpoint(lambda prompt: "First?" if "One?" in prompt else 404)
    source = write_rows(tmp_path / "in.jsonl", {"question": "One?"}, {"question": "Two?"})
    with pytest.raises(RunError, match="Check --rephrase-with"):
        run_urlvr("prepare", source, "--out", tmp_path / "a.parquet", "--rephrase-url", url)
    assert read_rephrasings(tmp_path / "a.parquet") == ["First?", None]


def test_local_model_rephrases_and_truncated_reply_is_dropped(tiny_model, monkeypatch):
    monkeypatch.setattr(rephrasing, "MAX_TOKENS", 40)
    questions = [f"Question {index}?" for index in range(16)]
    rephrasings = rephrasing.Rephraser(str(tiny_model)).rephrase_questions(questions)
    assert rephrasings.keys() <= set(questions) and 0 < max(map(len, rephrasings.values())) < 40
    assert rephrasing._extract_rephrasing(Generation("Half of", truncated=True), "Why?") is None
