"""`urlvr answer`: its table, its checks, and real runs through verl."""

import csv
import json
import re
import subprocess
import sys
from collections import Counter

import harness
import openpyxl
import pytest

from verl_urlvr.errors import ConfigError
from verl_urlvr.runs import answering, evaluation
from verl_urlvr.runs.answering import AnswerRequest
from verl_urlvr.runs.command import Command
from verl_urlvr.runs.eval_plan import EvalPlan
from verl_urlvr.runs.hardware import Hardware
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.runs.training import validate_run
from verl_urlvr.tasks import arithmetic, tiny

QUESTIONS = "id,question,Votes\n007,First?,x\n008,,y\n009,Second?,z\n010,First?,w\n"


@pytest.fixture
def make_request(tiny_model, tmp_path):
    (tmp_path / "questions.csv").write_text(QUESTIONS)
    defaults = {"model": str(tiny_model), "data": str(tmp_path / "questions.csv"), "cpu": True, "samples": 4}
    return lambda **changes: AnswerRequest(**defaults | {"out": tmp_path / "answers.csv"} | changes)


def write_finished_votes(request, answers_by_position):
    """Write the rollouts that verl would. Answers that are equal as numbers share a key."""
    plan = EvalPlan(request.build_vote_request(request.model, "initial"))
    plan.out.mkdir(parents=True)
    evaluation.EvalDirectory(plan.out).write_record(plan.build_identity())
    with (plan.out / "rollouts.jsonl").open("w") as file:
        for position, (problem, answers) in enumerate(zip(plan.problems, answers_by_position, strict=True)):
            line = {"id": problem.id, "position": position, "source": "s", "problem": "?", "answer": None, "input": ""}
            constants = {"correct": False, "log_probs": None, "tokens": 1, "truncated": False}
            line |= {name: [value] * len(answers) for name, value in constants.items()}
            line |= {"answers": answers, "keys": [answer and str(float(answer)) for answer in answers]}
            line |= {"responses": [f"=SUM({index})" for index in range(len(answers))], "labelled": False}
            print(json.dumps(line), file=file)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_table_keeps_every_row_and_column(make_request, capsys):
    write_finished_votes(request := make_request(), [["3", "5.0", "5", "5", None], [None] * 4])
    assert read_csv(answering.write_answers(request)) == [
        ["id", "question", "Votes", "answer", "vote_share", "runner_up", "runner_up_share", "model_votes", "response"],
        ["007", "First?", "x", "5", "0.6", "3", "0.2", "5", "'=SUM(1)"],
        ["008", "", "y", "", "", "", "", "", ""],
        ["009", "Second?", "z", "", "0.0", "", "", "4", "'=SUM(0)"],
        ["010", "First?", "w", "5", "0.6", "3", "0.2", "5", "'=SUM(1)"],
    ]
    output = capsys.readouterr().out
    assert "2 of 4 rows have an answer" in output and "ours is model_votes" in output


def test_only_unedited_table_is_replaced(make_request, tmp_path):
    write_finished_votes(request := make_request(), [["1"] * 4] * 2)
    path = answering.write_answers(request)
    original = answering.write_answers(request).read_bytes()
    path.write_bytes(original + b"011,my note\r\n")
    with pytest.raises(ConfigError, match="add --overwrite"):
        answering.write_answers(request)
    assert answering.write_answers(make_request(overwrite=True)).read_bytes() == original
    with pytest.raises(ConfigError, match="would overwrite the input"):
        answering.write_answers(make_request(out=tmp_path / "questions.csv", overwrite=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epochs": 3}, "Add --train"),
        ({"train": True, "epochs": 0}, "--epochs 0"),
        ({"train": True, "epochs": 2, "steps": 2}, "both set the length"),
        ({"train": True, "method": "sqlm"}, "questions that the model writes"),
        ({"train": True, "overrides": ["++urlvr.votse=3"]}, "votse"),
        ({"temperature": 0}, "Add --samples 1"),
    ],
)
def test_invalid_request_is_rejected_before_sampling(make_request, tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        answering.write_answers(make_request(**changes))
    assert [path.name for path in tmp_path.iterdir()] == ["questions.csv"]


def test_method_that_trains_on_labels_is_rejected(make_request, tmp_path):
    questions = harness.write_questions(tmp_path / "labelled.jsonl", 4, answer=str)
    with pytest.raises(ConfigError, match="does not train on unlabelled questions"):
        answering.write_answers(make_request(train=True, method="ground_truth", data=str(questions)))


def test_training_overrides_do_not_reach_votes(make_request):
    shared = ["data.max_response_length=9", "++urlvr.answer_form=boxed"]
    training = ["actor_rollout_ref.rollout.n=4", "++urlvr.votes=8", "actor_rollout_ref.actor.optim.lr=1e-5"]
    request = make_request(train=True, overrides=[*shared, *training])
    assert request.build_vote_request(request.model, "initial").overrides == shared
    assert answering.format_dry_run(request).count("verl.trainer.main_ppo") == 2


@pytest.mark.parametrize(
    ("method", "problem_count", "epochs", "expected_steps"),
    [
        ("ttrl", 36, None, 268),
        ("ttrl", 16, None, 160),
        ("ttrl", 4000, None, 500),
        ("ttrl", 36, 3, 12),
        ("srt", 32, None, 4),
    ],
)
def test_default_length_on_gpus(method, problem_count, epochs, expected_steps, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Hardware, "detect_hardware", lambda **kwargs: Hardware(cpu=False, ranks=1))
    request = TrainRequest(method=method, model=str(tiny_model), data="", out=tmp_path, epochs=epochs)
    command = Command(request.add_overrides({"data.train_batch_size": 8}))
    command.select_hardware()
    command.set_data(tmp_path / "train.parquet", problem_count, [], None)
    assert command.config.trainer.total_training_steps == expected_steps


def test_answer_trains_for_several_epochs_with_guard(make_request, tmp_path):
    questions = harness.write_questions(tmp_path / "forty.jsonl", 40)
    command = validate_run(make_request(train=True, data=str(questions)).build_train_request()).command
    assert (command.steps, command.method.options.guard.action, command.config.trainer.test_freq) == (
        160 // 8,
        "stop",
        -1,
    )


@pytest.mark.training
@pytest.mark.extended
def test_spreadsheet_is_answered_before_and_after_training(tmp_path):
    problems, workbook = arithmetic.generate_short_sums()[:24], openpyxl.Workbook()
    model = tiny.pretrain_model(tmp_path / "model", steps=150, problems=problems, guess_rate=0.6)
    for row in [("id", "question"), *((f"q{index}", problem.question) for index, problem in enumerate(problems))]:
        workbook.active.append(row)
    workbook.save(tmp_path / "questions.xlsx")
    arguments = [
        *("answer", "--cpu", "--train", "--model", model, "--data", "questions.xlsx", "--out", "answers.xlsx"),
        *("--template", "none", "--samples", 16, "--temperature", 1, "--epochs", 4, "data.train_batch_size=12"),
        *("data.max_prompt_length=8", "data.max_response_length=4", "actor_rollout_ref.actor.optim.lr=1e-3"),
    ]

    def run_command():
        command = [sys.executable, "-m", "verl_urlvr.cli", *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        header, *rows = openpyxl.load_workbook(tmp_path / "answers.xlsx").active.values
        return process.stdout, [dict(zip(header, row, strict=True)) for row in rows]

    _, rows = run_command()
    assert [row["id"] for row in rows] == [f"q{index}" for index in range(24)]
    (trained_directory,) = (tmp_path / "answers.urlvr").glob("step-*")
    for directory, suffix in ((trained_directory.with_name("initial"), "_before"), (trained_directory, "")):
        lines = [json.loads(line) for line in (directory / "rollouts.jsonl").read_text().splitlines()]
        for row, line in zip(rows, lines, strict=True):
            votes = Counter(match[1] for text in line["responses"] if (match := re.search(r"{(\d+)}", text)))
            (answer, count), (_, second_count), *_ = [*votes.most_common(2), (None, 0)]
            sample_count = len(line["responses"])
            assert (row[f"answer{suffix}"], row[f"vote_share{suffix}"]) == (answer, round(count / sample_count, 4))
            assert count - second_count >= 16 - sample_count >= 0, "the remaining votes cannot change the winner"
    assert min(row["votes"] for row in rows) < 16
    assert [row["changed"] for row in rows] == [row["answer"] != row["answer_before"] for row in rows]
    assert sum(row["vote_share"] - row["vote_share_before"] for row in rows) > 0

    # A kill leaves some complete lines, and part of another.
    rollouts = trained_directory / "rollouts.jsonl"
    lines = rollouts.read_text().splitlines(keepends=True)
    rollouts.write_text("".join(lines[:20]) + lines[20][:30])
    output, resumed_rows = run_command()
    assert resumed_rows[:20] == rows[:20] and all(row["answer"] for row in resumed_rows)
    assert output.count("Sampling") == 1 and "each of 4 problems" in output and "Starting" not in output
