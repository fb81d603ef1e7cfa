import gzip
import json
import random
import re
import tracemalloc

import harness
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from external.support import score_group
from typer.testing import CliRunner

import verl_urlvr
from verl_urlvr.checkers import correctness
from verl_urlvr.cli import app
from verl_urlvr.data import load_problems, parquet, text
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.rewards import Generation, Rollout
from verl_urlvr.tasks import segments, tokens
from verl_urlvr.tasks.corpus import CorpusOptions, prepare_corpus

SENTENCES = [f"Sentence number {number} says a little more." for number in range(40)]
TEXT = " ".join(SENTENCES)


def prepare_tasks(source, tmp_path, task="next_segment", **options):
    prepare_corpus(source, tmp_path / "tasks.parquet", CorpusOptions(task=task, **options))
    return load_problems(tmp_path / "tasks.parquet")


@pytest.fixture
def text_file(tmp_path):
    (tmp_path / "prose.txt").write_text(TEXT)
    return tmp_path / "prose.txt"


@pytest.mark.parametrize(
    ("response", "is_correct"),
    [
        ("<answer> the</answer>", True),
        (r"\boxed{ the cat}", True),
        ("<answer> the cat}\n</answer>", True),
        (r"<answer> a</answer> no, <answer> the</answer> \boxed{x}", True),
        ("<answer> the c</answer>", False),
        ("<answer>the</answer>", False),
        ("<answer> the </answer>", False),
        ("<answer> The</answer>", False),
        ("<answer></answer>", False),
        ("<think><answer> the</answer>", False),
    ],
)
def test_next_token_requires_prefix_ending_at_token_boundary(response, is_correct):
    columns = {"continuation": " the cat}\n", "boundaries": [4, 8, 9, 10]}
    assert verl_urlvr.score("rpt", [response], columns=columns) == [is_correct]
    assert correctness.is_correct(Rollout(index=0, text=response), None, columns) == is_correct


def test_whitespace_prediction_counts_unless_truncated():
    responses = ["<answer>\n\n</answer>", Generation("<answer>\n\n</answer> or", truncated=True)]
    assert score_group("next_token", responses, columns={"continuation": "\n\nA", "boundaries": [2, 3]}).scores == [
        [1, 0]
    ]


def test_token_ending_inside_character_is_not_boundary():
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(["the cat the cat"] * 3, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer)
    passage = "the cat猫 the\n\ncat the"
    ids = tokenizer.encode(passage)
    prefixes = {tokenizer.decode(ids[:count]) for count in range(1, len(ids))}
    assert {passage[:end] for end in tokens.find_token_ends(tokenizer, passage)} == set(
        filter(passage.startswith, prefixes)
    )
    assert any("\ufffd" in prefix for prefix in prefixes)


def test_low_entropy_positions_are_excluded(tiny_model, tmp_path):
    (source := tmp_path / "one.txt").write_text(passage := TEXT[:90])
    reference = harness.Reference(tiny_model)
    ids = reference.tokenizer.encode(passage)
    top = reference.compute_log_distributions(ids[:1], ids[1:]).topk(16).values.log_softmax(-1)
    entropies = dict(enumerate((-(top.exp() * top).sum(-1)).tolist(), 1))
    retained = [offset for offset in range(8, len(ids) - 1) if entropies[offset] >= 2.6]
    tasks = prepare_tasks(source, tmp_path, "next_token", model=str(tiny_model), min_entropy=2.6, per_passage=1000)
    assert 10 < len(retained) < 70
    assert [task.question for task in tasks] == [passage[:offset] for offset in retained]
    for task in tasks:
        continuation = task.extra["continuation"]
        assert passage.startswith(task.question + continuation)
        assert task.extra["boundaries"] == list(range(1, len(continuation) + 1))
        assert f"<text>{task.question}</text>" in task.messages[0]["content"]
        assert task.label is None


def test_information_gain_matches_reference_log_probs(tiny_model):
    reference = harness.Reference(tiny_model)
    encode = reference.tokenizer.encode

    def compute_log_prob(thought):
        return reference.log_probs(encode(f"user: Once\nassistant: {thought}"), encode(" up")).mean().item()

    settings = {"question": "Once", "columns": {"continuation": " upon"}, "model": str(tiny_model), "gain_tokens": 3}
    gains = verl_urlvr.score("rlp", ["a tale", "hm", ""], **settings)
    assert gains == pytest.approx(
        [compute_log_prob("a tale") - compute_log_prob(""), compute_log_prob("hm") - compute_log_prob(""), 0], abs=1e-5
    )


def test_sentence_starts_skip_abbreviations():
    parts = ["Dr. A. Smith paid 3.50, e.g. Once. ", '"Why?" he said.\n', "1. So it goes\n\n", "好。", "End"]
    starts = segments.find_sentence_starts(full_text := "".join(parts))
    assert [full_text[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)] == parts


def test_segment_tasks_hide_next_or_middle_sentence(text_file, tmp_path):
    tasks = prepare_tasks(text_file, tmp_path, per_passage=100)
    middle = [task for task in tasks if segments.MASK in task.question]
    assert len(tasks) >= 38 and 10 < len(middle) < 30
    for task in tasks:
        index = int(re.search(r"\d+", task.extra["continuation"])[0])
        after = [segments.MASK, SENTENCES[index + 1]] if task in middle else []
        assert task.question == " ".join([*SENTENCES[:index], *after])
        assert task.extra["continuation"] == " ".join(SENTENCES[index : index + 3])
        assert SENTENCES[index] not in task.messages[0]["content"]


def test_truncated_or_repeated_sentence_is_not_target():
    generator = segments.SentenceTaskGenerator(middle_share=0)
    passage = " ".join([*SENTENCES[:2], SENTENCES[0], SENTENCES[2][:-5]])
    assert [question for _, question, _ in generator.generate_tasks(passage, 9, random.Random(0))] == [SENTENCES[0]]


def test_passages_preserve_text_for_any_chunk_size():
    rng, separator = random.Random(0), re.compile(r"<\|end\|>")
    for _ in range(200):
        full_text = "".join(rng.choices(["word ", "end. ", "\n\n", "x" * 40, "<|end|> "], [20, 5, 1, 1, 1], k=200))
        chunk_size = rng.randint(1, 300)
        passages = list(
            text.split_passages(
                (full_text[i : i + chunk_size] for i in range(0, len(full_text), chunk_size)), 100, separator
            )
        )
        assert passages == list(text.split_passages([full_text], 100, separator))
        assert max(map(len, passages)) <= 100
        assert "".join("".join(passages).split()) == "".join(separator.sub("", full_text).split())


def test_all_corpus_formats_give_same_tasks(text_file, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for directory in ("books", "set"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "README.md").write_text("About this text. It is not part of the corpus at all.")
    (tmp_path / "books" / "a.md.gz").write_bytes(gzip.compress(TEXT.encode("utf-8-sig")))
    (tmp_path / "rows.jsonl").write_text(json.dumps({"id": 1, "Content": TEXT}) + '\n{"id": 2, "Content": null}')
    pq.write_table(pa.table({"text": [TEXT]}), tmp_path / "set" / "train.parquet")
    expected = [task.messages for task in prepare_tasks(text_file, tmp_path, per_passage=3)]
    for source in ("books", "rows.jsonl", "set/train.parquet", "set"):
        assert [task.messages for task in prepare_tasks(tmp_path / source, tmp_path, per_passage=3)] == expected, source
    assert [task.messages for task in prepare_tasks(text_file, tmp_path, per_passage=3, seed=1)] != expected


def test_memory_does_not_grow_with_corpus_size(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_GROUP_CHARS", 20_000)
    (source := tmp_path / "long.txt").write_text((TEXT + "\n\n") * 2400)
    output_path, options = tmp_path / "tasks.parquet", CorpusOptions(task="next_segment")
    prepare_corpus(source, output_path, CorpusOptions(task="next_segment", max_tasks=5))
    assert pq.read_metadata(output_path).num_rows == 5
    tracemalloc.start()
    prepare_corpus(source, output_path, options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < source.stat().st_size / 3
    assert [row["index"] for row in pq.read_table(output_path)["extra_info"].to_pylist()] == list(range(2400))


@pytest.mark.parametrize(
    ("content", "flags", "error", "message"),
    [
        (TEXT, "--task next_tokens", ConfigError, "Did you mean next_token"),
        (TEXT, "--task next_token", ConfigError, "--model"),
        (TEXT, "--task next_segment --subset 3", ConfigError, "--subset is for problems"),
        (TEXT, "--task next_segment --min-entropy 1", ConfigError, "does not apply to next_segment"),
        (TEXT, "--max-tasks 3", ConfigError, "Add --task"),
        ("Short.", "--task next_segment", DataError, "gives no next_segment task"),
        (TEXT * 100 + "é", "--task next_segment", DataError, "not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_preserve_existing_output(content, flags, error, message, tmp_path):
    (source := tmp_path / "a.txt").write_text(content, encoding="latin-1")
    (output_path := tmp_path / "out.parquet").write_text("old")
    with pytest.raises(error, match=message):
        arguments = ["prepare", str(source), "--out", str(output_path), "--overwrite", *flags.split()]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert output_path.read_text() == "old" and len(list(tmp_path.iterdir())) == 2
