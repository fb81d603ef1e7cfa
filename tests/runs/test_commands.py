"""The command line, up to the launch of verl."""

import gzip
import json
import shlex
import shutil
import subprocess
import sys

import harness
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from typer.testing import CliRunner

from verl_urlvr import presets
from verl_urlvr.cli import app
from verl_urlvr.errors import UrlvrError
from verl_urlvr.monitor.metrics_file import MetricsFile, read_metrics
from verl_urlvr.plugin import launcher
from verl_urlvr.plugin.config.compose import compose_config
from verl_urlvr.rewards import registry
from verl_urlvr.utils import hydra_overrides


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


class Launched(Exception):
    pass


@pytest.fixture
def train(tiny_model, tmp_path, monkeypatch):
    """Return a function that runs `urlvr train`, raising Launched instead of starting verl. Later flags win."""

    def raise_launched(*args, **kwargs):
        raise Launched

    monkeypatch.setattr(launcher, "run", raise_launched)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    data = harness.write_questions(tmp_path / "problems.jsonl", 3)
    flags = ["--cpu", "--method", "majority_vote", "--data", data, "--out", tmp_path / "run"]
    return lambda *args: invoke_cli("train", *flags, *([] if "--model" in args else ["--model", tiny_model]), *args)


def parse_printed_config(printed):
    words = shlex.split(printed.replace("\\\n", ""))
    return compose_config(words[words.index("verl.trainer.main_ppo") + 1 :])


def test_dry_run_prints_command_and_leaves_output_directory_unchanged(train, tmp_path):
    config = parse_printed_config(
        train("--dry-run", "--steps", 50, "--style", "base", "actor_rollout_ref.actor.optim.lr=0.5")
    )
    assert (config.trainer.total_training_steps, config.trainer.total_epochs) == (50, 50)
    assert config.data.train_batch_size == 3
    assert (config.actor_rollout_ref.actor.optim.lr, list(config.trainer.logger)) == (0.5, ["console"])
    assert "message.content" in config.data.apply_chat_template_kwargs.chat_template
    assert (tmp_path / config.data.train_files[0]).is_file()
    assert not (tmp_path / "run").exists()


def test_small_data_is_repeated_to_fill_batch(train):
    explicit = parse_printed_config(train("--dry-run", "data.train_batch_size=8"))
    assert (explicit.data.train_batch_size, len(explicit.data.train_files)) == (8, 3)
    uneven = parse_printed_config(train("--dry-run", "trainer.n_gpus_per_node=2", "actor_rollout_ref.rollout.n=5"))
    assert (uneven.data.train_batch_size, len(uneven.data.train_files)) == (4, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "tttrl"], "Did you mean ttrl"),
        (["--method", "ground_truth"], "trains on labels"),
        (["--data", "missing.jsonl"], "missing.jsonl"),
        (["--model", "./no/such/model"], "no/such/model"),
        (["--val", "problems.jsonl"], "has no labels"),
        (["--steps", 0], "runs nothing"),
        (["--out", "problems.jsonl"], "is a file"),
        (["--out", "${oc.env:HOME}"], "takes for a reference"),
        (["--out", "."], "not a run's"),
        (["actor_rollout_ref.rollout.n=1"], r"rollout\.n=1"),
        (["actor_rollout_ref.rollout.n=eight"], r"rollout\.n=eight"),
        (["actor_rollout_ref.rollout.m=1"], r"rollout\.m"),
        (["actor_rollout_ref.actor.ppo_mini_batch_size=9"], "exceeds the 3 prompts"),
        (["++urlvr.vots=9"], "Did you mean votes"),
        (["reward_model.reward_manager=naive"], "Use --method"),
        (["trainer.nnodes=2"], "no Ray cluster"),
        (["not an override"], "key=value"),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(train, tmp_path, arguments, message):
    with pytest.raises(UrlvrError, match=message):
        train(*arguments)
    assert not (tmp_path / "run").exists()


def test_resume_rejects_changed_settings_after_first_step(train, tmp_path):
    for arguments in (["--seed", 1], ["--steps", 2]):
        with pytest.raises(Launched):
            train(*arguments)
    MetricsFile(tmp_path / "run" / "metrics.jsonl").log({"loss": 1}, 1)
    before = {file: file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()}
    for arguments, message in [
        (["--seed", 1], "--seed was 0 and is now 1"),
        (["--method", "format"], "--method was majority_vote"),
        (["--subset", 2], "--data was"),
        (["actor_rollout_ref.actor.optim.lr=1"], "optim.lr was not set"),
    ]:
        with pytest.raises(UrlvrError, match=message):
            train(*arguments)
    assert before == {file: file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()}
    with pytest.raises(Launched):
        train("--steps", 9, "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=4096")
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert (record["format_version"], record["seed"], len(record["data_hash"])) == (1, 0, 64)
    assert record["config"]["trainer"]["total_training_steps"] == 9
    assert record["packages"]["verl"].startswith("0.10.")


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"a1 ,='\"\\{}[]$:é\n", "true", "1e3", "null"]), max_size=6).map("".join))
def test_override_round_trips_any_text(text):
    assume("${" not in text)
    assert OmegaConf.create(hydra_overrides.parse_overrides([hydra_overrides.format_override("key", text)])).key == text


def test_resume_drops_only_metrics_after_checkpoint(tmp_path):
    path, saved = tmp_path / "metrics.jsonl", tmp_path / "saved.jsonl"
    first = MetricsFile(path)
    for step in (1, 3):
        first.log({"loss": step}, step)
    path.write_bytes(path.read_bytes() + b'{"step": 4, "da')
    MetricsFile(saved).log({"loss": 2}, 2)
    resumed = MetricsFile(path, 2, saved)
    resumed.log({"val": 0.5}, 2)
    resumed.log({"loss": 30}, 3)
    assert read_metrics(path) == {1: {"loss": 1}, 2: {"loss": 2, "val": 0.5}, 3: {"loss": 30}}
    assert len(path.read_text().splitlines()) == 3


def score_rows(tmp_path, rows, *arguments):
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))
    invoke_cli("score", tmp_path / "in.jsonl.gz", "--out", tmp_path / "out.jsonl", *arguments)
    return [
        (line["id"], line["rewards"]) for line in map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    ]


def test_score_reads_one_problem_per_row(tmp_path):
    rows = [
        {"id": "a", "problem": "?", "answer": "2", "responses": [r"\boxed{1}", r"\boxed{2}", r"\boxed{1}"]},
        {"id": "b", "problem": "?", "answer": "2", "responses": []},
        {"id": "a", "problem": "?", "answer": "1", "responses": [r"\boxed{1}", None]},
    ]
    assert score_rows(tmp_path, rows, "--method", "majority_vote") == [("a", [1, 0, 1]), ("b", []), ("a", [1, 0])]
    halves = score_rows(tmp_path, rows, "--method", "mixture", "++urlvr.weights.ground_truth=0.5")
    assert halves == [("a", [0, 0.5, 0]), ("b", []), ("a", [0.5, 0])]


def test_score_groups_verl_dumps_by_id_without_padding(tmp_path):
    answers = {"x_1_0": 2, "y_0_0": 5, f"pad{7:032x}_0_0": 9, "x_0_0": 1, "y_1_0": 5}
    rows = [{"input": "same", "output": rf"\boxed{{{answer}}}", "uid": uid} for uid, answer in answers.items()]
    assert score_rows(tmp_path, rows, "--method", "majority_vote") == [("x", [1, 0]), ("y", [1, 1])]


def test_failed_score_keeps_existing_output(tmp_path):
    rows = [{"id": "a", "responses": [r"\boxed{1}"]}]
    score_rows(tmp_path, rows, "--method", "format")
    before = (tmp_path / "out.jsonl").read_text()
    for arguments, message in [
        (["--method", "ground_truth"], "needs a label"),
        (["--method", "format", "--out", tmp_path / "in.jsonl.gz"], "overwrite the input"),
        (["--method", "format", "data.seed=1"], "not one of our options"),
    ]:
        with pytest.raises(UrlvrError, match=message):
            score_rows(tmp_path, rows, *arguments)
    assert (tmp_path / "out.jsonl").read_text() == before


def test_methods_lists_every_name_and_option():
    assert set(invoke_cli("methods").split()) >= {*registry.list_names(), *presets.list_names()}
    assert set(invoke_cli("methods", "--options").split()) >= {"urlvr.votes", "urlvr.literal"}


def test_error_is_one_line_and_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "verl_urlvr.cli"]
    imported = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stderr
    assert not {"torch", "numpy", "pandas", "hydra", "pydantic"} & set(imported.split())
    flags = ["generate", "countdwn", "--out", "o.jsonl"]
    failed = subprocess.run([sys.executable, *command[3:], *flags], capture_output=True, text=True)
    assert failed.returncode == 1
    assert failed.stderr == "error: There is no generator named 'countdwn'. Did you mean countdown?\n"


def write_finished_run(train, directory, steps):
    """Write the files of a finished run of `steps` steps, except its checkpoints."""
    with pytest.raises(Launched):
        train("--steps", steps)
    MetricsFile(directory / "metrics.jsonl").log({"loss": 1}, steps)
    (directory / "model").mkdir()
    (directory / "model" / "weights").write_text("trained")


@pytest.mark.parametrize("tracker_text", [None, "6", ""])
def test_finished_run_without_checkpoint_is_not_replaced(train, tmp_path, tracker_text):
    write_finished_run(train, directory := tmp_path / "run", 6)
    if tracker_text is not None:
        (directory / "checkpoints").mkdir()
        (directory / "checkpoints" / "latest_checkpointed_iteration.txt").write_text(tracker_text)
    assert "has already run 6 steps" in train("--steps", 6)
    for steps in (2, 9):
        with pytest.raises(UrlvrError, match=r"finished at step 6.*--overwrite"):
            train("--steps", steps)
    assert (directory / "model" / "weights").exists() and list(read_metrics(directory / "metrics.jsonl")) == [6]


def test_extended_run_protects_earlier_result(train, tmp_path):
    write_finished_run(train, directory := tmp_path / "run", 6)
    (checkpoint := directory / "checkpoints" / "global_step_6").mkdir(parents=True)
    (directory / "checkpoints" / "latest_checkpointed_iteration.txt").write_text("6")
    with pytest.raises(Launched):
        train("--steps", 12, "--overwrite")
    assert (directory / "model" / "weights").exists(), "--overwrite must not delete a run that can be resumed"
    checkpoint.rmdir()
    with pytest.raises(UrlvrError, match="finished at step 6"):
        train("--steps", 12)


def test_overwrite_deletes_only_run_files_and_no_input(train, tiny_model, tmp_path):
    write_finished_run(train, directory := tmp_path / "run", 6)
    (directory / "notes.txt").write_text("mine")
    shutil.copytree(tiny_model, directory / "model", dirs_exist_ok=True)
    with pytest.raises(UrlvrError, match="would delete"):
        train("--overwrite", "--model", directory / "model")
    with pytest.raises(Launched):
        train("--overwrite", "--seed", 1)
    assert {path.name for path in directory.glob("[!.]*")} == {"notes.txt", "run.json", "data"}
    with pytest.raises(UrlvrError, match="not a run's"):
        train("--overwrite", "--out", tmp_path)


@pytest.mark.parametrize("content", ['{"format_version": 1, "meth', "[" * 100_000, "", "[]"], ids=len)
def test_damaged_record_is_restored_or_overwritten(train, tmp_path, content):
    write_finished_run(train, directory := tmp_path / "run", 6)
    (directory / "run.json").write_text(content)
    with pytest.raises(UrlvrError, match="--seed was 0"):
        train("--steps", 6, "--seed", 1)
    (directory / ".run.json.backup").unlink()
    with pytest.raises(UrlvrError, match=r"run\.json is damaged.*--overwrite"):
        train("--steps", 6)
    with pytest.raises(Launched):
        train("--steps", 6, "--overwrite")
    assert json.loads((directory / "run.json").read_text())["seed"] == 0


def test_prompt_length_includes_chat_template_arguments(train, tiny_model, tmp_path):
    shutil.copytree(tiny_model, model := tmp_path / "thinking")
    template = model / "chat_template.jinja"
    template.write_text(template.read_text() + "{% if enable_thinking is false %}" + "x" * 60 + "{% endif %}")
    arguments = ["--dry-run", "--model", model, "--template", "none", "data.max_prompt_length=64"]
    assert parse_printed_config(train(*arguments)).data.train_batch_size == 3
    with pytest.raises(UrlvrError, match="64"):
        train(*arguments, "+data.apply_chat_template_kwargs.enable_thinking=false")
