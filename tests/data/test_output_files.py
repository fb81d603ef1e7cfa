"""Commands replace only their own earlier output, unless --overwrite is given, and never an input."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from verl_urlvr.cli import app
from verl_urlvr.errors import ConfigError
from verl_urlvr.tasks import tiny

# Each command ends with its output path.
COMMANDS = {
    "score": "score rollouts.jsonl --method majority_vote --out out.jsonl",
    "score_skipped": "score rollouts.jsonl --method majority_vote ++urlvr.min_agreement=0.9 --out out.jsonl",
    "pairs": "score rollouts.jsonl --method majority_vote --out scores.jsonl --pairs out.jsonl",
    "countdown": "generate countdown --count 3 --out out.jsonl",
    "integration": "generate integration --count 2 --difficulty 1 --out out.jsonl",
    "prepare": "prepare problems.jsonl --out out.parquet",
    "corpus": "prepare text.txt --task next_segment --out out.parquet",
}


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("rollouts.jsonl", {"problem": "Größe?", "responses": [r"\boxed{1}", r"\boxed{1}", r"\boxed{2}"]})
    write_rows("problems.jsonl", {"question": "One?"}, {"question": "Two?"})
    Path("text.txt").write_text(" ".join(f"Here is sentence number {index}." for index in range(16)))


def write_rows(path, *rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def run_command(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_rejected(command, path, message="add --overwrite"):
    content = Path(path).read_bytes()
    with pytest.raises(ConfigError, match=message):
        run_command(command)
    assert Path(path).read_bytes() == content


@pytest.mark.parametrize("name", COMMANDS)
def test_foreign_file_needs_overwrite_and_own_output_does_not(name):
    command = COMMANDS[name]
    out = Path(command.split()[-1])
    for content in (b"a,b\n1,2\n", b'{"id": "mine"}\n', b"\xff\0PAR1", b"[" * 100_000):
        out.write_bytes(content)
        assert_rejected(command, out)
    run_command(f"{command} --overwrite")
    output, inode = out.read_bytes(), out.stat().st_ino
    assert output and output != content
    run_command(command)
    assert out.read_bytes() == output and out.stat().st_ino != inode


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("score", '{"id": "a", "rewards": [1.0, 0.0], "answers": ["1", null]}'),
        ("pairs", '{"prompt": "p", "chosen": "a", "rejected": "b", "score_chosen": 1.0, "score_rejected": 0.0}'),
        ("integration", '{"nums": [1, 2], "target": 3, "data_source": "countdown", "split": "val", "difficulty": 1}'),
    ],
)
def test_released_format_is_recognized_unless_modified(name, line):
    out = Path("out.jsonl")
    for modified_line in (line[:-1] + ', "note": "mine"}', line.replace(", ", ","), "# A comment"):
        out.write_text(f"{line}\n{modified_line}\n")
        assert_rejected(COMMANDS[name], out)
    for content in (f"{line}\n", ""):
        out.write_text(content)
        run_command(COMMANDS[name])
        assert out.read_text() != content


def test_output_of_another_command_needs_overwrite():
    run_command(COMMANDS["countdown"])
    assert_rejected(COMMANDS["score"], "out.jsonl")
    assert_rejected(COMMANDS["pairs"], "out.jsonl")
    assert not Path("scores.jsonl").exists()


def test_prepare_rejects_modified_parquet_and_run_data():
    run_command(COMMANDS["prepare"])
    Path("run/data").mkdir(parents=True)
    Path("run/run.json").write_text("{}")
    for name in ("run/questions.parquet", "run/data/train-0123456789abcdef.parquet"):
        assert_rejected(f"prepare problems.jsonl --out {shutil.copy('out.parquet', name)}", name)
    run_command(f"prepare problems.jsonl --out {shutil.copy('out.parquet', 'run/mine.parquet')}")
    table = pq.read_table("out.parquet")
    for modified in (table.slice(1), table.append_column("note", pa.array("ab")), table.replace_schema_metadata()):
        pq.write_table(modified, "out.parquet")
        assert_rejected(COMMANDS["prepare"], "out.parquet")


@pytest.mark.parametrize(
    "command",
    [
        "score absent.jsonl --method self_certainty --model absent --out out.parquet",
        "prepare absent.jsonl --rephrase-with ./absent --out out.parquet",
        "prepare absent.txt --task next_token --model ./absent --out out.parquet",
    ],
)
def test_output_is_checked_before_inputs_are_loaded(command):
    Path("out.parquet").write_text("mine")
    assert_rejected(command, "out.parquet")


@pytest.mark.parametrize(
    "command",
    [
        "score rollouts.jsonl --method format --out rollouts.jsonl",
        "score rollouts.jsonl --method format --out link.jsonl",
        "score . --method format --out rollouts.jsonl",
        "score rollouts.jsonl --method mine ++urlvr.file=text.txt --out text.txt",
        "score rollouts.jsonl --method self_verify ++urlvr.judge_prompt_file=text.txt --out new.jsonl --pairs text.txt",
        "score rollouts.jsonl --method probability --model directory --out directory/config.json",
        "prepare problems.jsonl --val directory/train.parquet --out directory/train.parquet",
        "prepare directory --out directory/train.parquet",
        "prepare directory@train --out directory/train.parquet",
        "prepare directory --task next_segment --out directory/train.parquet",
    ],
)
def test_input_is_not_replaced_even_with_overwrite(command):
    run_command("prepare problems.jsonl --out directory/train.parquet")
    Path("link.jsonl").symlink_to("rollouts.jsonl")
    # As in the Hugging Face cache, where a model's files are links.
    Path("directory/config.json").symlink_to("../text.txt")
    assert_rejected(f"{command} --overwrite", command.split()[-1], "would overwrite the input")


def test_own_output_in_model_directory_is_replaced():
    for method in ("format", "majority_vote"):
        run_command(f"score rollouts.jsonl --method {method} --model model --out model/scores.jsonl")
    assert json.loads(Path("model/scores.jsonl").read_text())["rewards"] == [1, 1, 0]


@pytest.mark.parametrize(("create", "message"), [(os.mkfifo, "not a regular file"), (os.mkdir, "a directory")])
def test_only_regular_files_are_replaced(create, message):
    create("out.jsonl")
    with pytest.raises(ConfigError, match=message):
        run_command(COMMANDS["countdown"] + " --overwrite")


def test_score_skips_only_verl_padding_rows():
    groups = ["paddle", "pad", "pad7", "pad" + "0123456789abcdef" * 2, "pad" + "x" * 32]
    write_rows("rollouts.jsonl", *({"input": "?", "output": "", "uid": f"{group}_0_0"} for group in groups))
    run_command(COMMANDS["score"])
    assert [json.loads(line)["id"] for line in Path("out.jsonl").read_text().splitlines()] == groups[:3] + groups[4:]


def test_tiny_replaces_only_its_own_files():
    weights = Path("tiny/model/model.safetensors")

    def assert_tiny_rejected(path):
        content = path.read_bytes()
        with pytest.raises(ConfigError, match="add --overwrite"):
            tiny.main(Path("tiny"), steps=0, seed=2)
        assert path.read_bytes() == content

    tiny.main(Path("tiny"), steps=0)
    first_weights = weights.read_bytes()
    tiny.main(Path("tiny"), steps=0, seed=1)
    assert weights.read_bytes() != first_weights

    run_command("prepare problems.jsonl --out tiny/val.parquet")
    assert_tiny_rejected(Path("tiny/val.parquet"))
    tiny.main(Path("tiny"), steps=0, overwrite=True)
    assert weights.read_bytes() == first_weights

    Path("tiny/run.json").write_text("{}")
    assert_tiny_rejected(weights)
    Path("tiny/run.json").unlink()
    Path("tiny/model/tokenizer.json").write_text('{"model": {"vocab": {"a": 0}}}')
    assert_tiny_rejected(weights)
