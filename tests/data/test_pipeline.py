import pickle
import random

import pyarrow.parquet as pq
import pytest
import typer
from typer.testing import CliRunner

from verl_urlvr.cli.prepare import prepare_data
from verl_urlvr.data import (
    PLAIN_CHAT_TEMPLATE,
    DataOptions,
    MissingColumnError,
    Problem,
    get_chat_template,
    load_problems,
    parquet,
    pipeline,
    prepare,
    write_problems,
)
from verl_urlvr.errors import ConfigError, DataError

PROBLEM = Problem("one", "One?", [{"role": "user", "content": "One?"}], "1", "made")


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "new" / "out.parquet"


def test_duplicates_are_counted_and_supply_missing_label(save_file, output_path):
    path = save_file("question,answer\nOne or two?,\nOne  or two?,1\nOne or two?,2\nThree?,\n,4\n", "a.csv")
    report = prepare(path, output_path)
    assert (report.rows_read, report.duplicates, report.label_conflicts, report.empty) == (5, 2, 1, 1)
    assert [problem.label for problem in load_problems(output_path)] == ["1", None]
    assert len(load_problems(path, DataOptions(keep_duplicates=True))) == 4


@pytest.mark.parametrize("seed", range(10))
def test_subset_depends_on_seed_and_not_on_row_order(save_file, seed):
    rng = random.Random(seed)
    rows = [f"Question {i}?" for i in range(200)]

    def load_subset(size, seed):
        rng.shuffle(rows)
        return {problem.question for problem in load_problems(save_file(rows), DataOptions(subset=size, seed=seed))}

    size = rng.randrange(10, 100)
    selected = load_subset(size, seed)
    assert len(selected) == size
    assert selected == load_subset(size, seed) < load_subset(size + 1, seed)
    assert selected != load_subset(size, seed + 1)


@pytest.mark.parametrize(("style", "expected_count"), [("chat", 7), ("base", 10)])
def test_overlong_prompts_are_dropped_and_never_truncated(
    save_file, output_path, model_directory, style, expected_count
):
    path = save_file(["x" * length for length in range(1, 21)])
    report = prepare(
        path, output_path, DataOptions(model=model_directory, max_prompt_tokens=10, template="none", style=style)
    )
    assert (report.overlong, report.longest_prompt) == (20 - expected_count, 10)
    assert [problem.messages[0]["content"] for problem in load_problems(output_path)] == [
        "x" * n for n in range(1, expected_count + 1)
    ]


def test_subset_is_filled_from_prompts_within_limit(save_file, output_path, model_directory):
    path = save_file(["x" * length for length in range(1, 41)])
    report = prepare(
        path, output_path, DataOptions(model=model_directory, max_prompt_tokens=10, template="none", subset=5)
    )
    assert (report.written, report.overlong + report.outside_subset) == (5, 35)
    assert max(len(problem.question) for problem in load_problems(output_path)) <= 7
    with pytest.raises(DataError, match=r"shortest prompt .* has 4"):
        load_problems(path, DataOptions(model=model_directory, max_prompt_tokens=3, template="none"))


def test_base_models_get_plain_template(make_tokenizer):
    chatml = "{{ messages[0].content }}<|im_end|>"
    assert get_chat_template(make_tokenizer(chatml)) is None
    assert get_chat_template(make_tokenizer(chatml, eos_token="<|endoftext|>")) == PLAIN_CHAT_TEMPLATE
    assert get_chat_template(make_tokenizer(None)) == PLAIN_CHAT_TEMPLATE
    with pytest.raises(ConfigError, match="no chat template"):
        get_chat_template(make_tokenizer(None), "chat")


def test_missing_column_fails_before_tokenizer_and_later_rows(save_file, monkeypatch):
    monkeypatch.setattr(pipeline, "HEAD_ROWS", 2)
    path = save_file('{"question": "One?"}\n' * 2 + "broken")
    with pytest.raises(DataError, match="answer_column='y'"):
        load_problems(path, DataOptions(answer_column="y", model=str(path.parent)))


def test_missing_keep_column_error_names_column_after_pickling(save_file):
    with pytest.raises(MissingColumnError, match="keep_columns='unit' is not in") as error_info:
        load_problems(save_file(["One?"]), DataOptions(keep_columns=("unit",)))
    restored = pickle.loads(pickle.dumps(error_info.value))
    assert (restored.column, str(restored)) == ("unit", str(error_info.value))


def test_validation_options_keep_labels_and_default_columns(save_file):
    options = DataOptions(question_column="frage", answer_column="none", subset=1).get_validation_options()
    problems = load_problems(save_file("problem,answer\nOne?,1\nTwo?,2\n", "a.csv"), options)
    assert [(problem.label, problem.extra["split"]) for problem in problems] == [("1", "test"), ("2", "test")]


def test_written_problems_round_trip(output_path, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_GROUP_ROWS", 2)
    default_extra = {"split": "train", "ability": "text"}
    problems = [
        Problem(f"p{i}", f"Go on {i} ", [{"role": "user", "content": f"{i} "}], label, "corpus", default_extra | extra)
        for i, (label, extra) in enumerate([(" the", {}), ("\\boxed{1}", {}), (None, {"depth": 3, "nums": [1]})])
    ]
    digest = write_problems(problems, str(output_path))
    assert load_problems(output_path) == problems
    assert (
        prepare(output_path, tmp_path / "again.parquet").content_hash
        == digest
        != write_problems(problems[:2], output_path)
    )


def test_failed_write_preserves_existing_file(output_path):
    write_problems([PROBLEM], output_path)
    before = output_path.read_bytes()
    for problems, message in [
        ([], "no problems"),
        ([Problem("a", "a", PROBLEM.messages, extra={"index": 1})], "'index'"),
        ([Problem("a", "a", PROBLEM.messages, "\ud83d")], "unpaired surrogate"),
    ]:
        with pytest.raises(DataError, match=message):
            write_problems(problems, output_path)
    with pytest.raises(ConfigError, match="overwrite the input"):
        prepare(output_path, output_path)
    with pytest.raises(ConfigError, match=r"\.parquet"):
        write_problems([PROBLEM], output_path.with_suffix(".json"))
    assert [path.read_bytes() for path in output_path.parent.iterdir()] == [before]


def test_modified_prepared_file_is_read_unless_version_differs(output_path):
    write_problems([PROBLEM], output_path)
    table = pq.read_table(output_path)
    pq.write_table(table.drop_columns(["extra_info"]), output_path)
    assert [(problem.question, problem.label) for problem in load_problems(output_path)] == [("One?", "1")]
    pq.write_table(table.replace_schema_metadata({"urlvr.format_version": "2"}), output_path)
    with pytest.raises(DataError, match="format version 2"):
        load_problems(output_path)


def test_prepare_command_prints_report_and_applies_flags(save_file, output_path):
    app = typer.Typer()
    app.command()(prepare_data)
    train = save_file("q,y,unit,note\nWhat is $x$?,025,m,a\nTwo?,,s,b\nTwo?,,s,b\n", "train.csv")
    val = save_file("what is x?\nThree?\n", "val.txt")
    flags = ["--question-column", "q", "--answer-column", "y", "--keep-column", "unit", "--template", "Q: {question}"]
    lines = (
        CliRunner().invoke(app, [str(train), "--out", str(output_path), "--val", str(val), *flags]).output.splitlines()
    )
    assert lines[1:-1] == [
        "  questions from q; labels from y",
        "  other columns kept: unit",
        "  columns left out (see --keep-column): note",
        "  duplicates: 1, left out (--keep-duplicates keeps them)",
        "  validation problems also in this data: 1 of 2",
        f"Wrote 2 problems, 1 labelled, to {output_path}",
    ]
    assert load_problems(output_path)[1].messages == [{"role": "user", "content": "Q: Two?"}]
