"""The experiment recipes use the study's settings, and one runs end to end at a small scale."""

import os
import subprocess
import sys
from pathlib import Path

import harness
import pytest
from sweep_commands import plan_runs

from verl_urlvr.analysis.report.runs import find_results

EXPERIMENTS = Path(__file__).parents[2] / "recipes" / "experiments"
ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
# Replaces `urlvr`, and logs one line per call. Its `prepare` selects the same problem for two consecutive seeds.
STUB_SCRIPT = r"""#!/bin/bash
(IFS=$'\t'; echo "$*") >> calls
if [[ $1 == prepare ]]; then mkdir -p "$(dirname "$4")"; echo $(($8 / 2)) > "$4"; fi
"""


def run_recipe(name, directory, **environment):
    """Run a recipe, and return the `train` calls of its sweeps and all its calls.

    A call maps "" to the command, and each flag and override to its last value.
    """
    (directory / "urlvr").write_text(STUB_SCRIPT)
    (directory / "urlvr").chmod(0o755)
    environment["PATH"] = f"{directory}:{os.environ['PATH']}"
    subprocess.run([EXPERIMENTS / f"{name}.sh"], env=environment, cwd=directory, check=True)
    runs, calls = [], []
    for line in (directory / "calls").read_text().splitlines():
        command, *arguments = line.split("\t")
        values = dict(zip(arguments, [*arguments[1:], ""], strict=True))
        calls.append({"": command, **{flag: value for flag, value in values.items() if flag.startswith("--")}})
        for run in plan_runs(arguments) if command == "sweep" else ():
            runs.append(dict(word.lstrip("+").split("=", 1) for word in run.words))
    assert calls[-1][""] in ("sweep", "report")
    assert len({run["--out"] for run in runs}) == len(runs)
    return runs, calls


def test_rise_and_fall_uses_study_settings_and_controls(tmp_path):
    runs, _ = run_recipe("rise_and_fall", tmp_path)
    assert {run["--method"] for run in runs if run.get("urlvr.literal") == "true"} == {"probability"}
    assert {"ground_truth", "random"} < {run["--method"] for run in runs}
    study = {"data.train_batch_size": "64", f"{ACTOR}.optim.lr": "1e-6", "data.max_response_length": "7168"}
    assert all(run.items() >= (study | {"urlvr.guard.action": "warn"}).items() for run in runs)


def test_each_sweep_changes_one_setting(tmp_path):
    (default, *others), _ = run_recipe("sweeps", tmp_path)
    keys = [f"{ROLLOUT}.temperature", f"{ACTOR}.ppo_mini_batch_size", f"{ROLLOUT}.n", f"{ACTOR}.kl_loss_coef"]
    assert [default.get(key) for key in keys] == ["1.0", "64", "8", None]
    changes = [" ".join(run[key] for key in keys if run.get(key) != default.get(key)) for run in others]
    assert changes == ["0.6", "0.8", "1.2", "1", "8", "16", "32", "4", "16", "32", "0.005"]


def test_data_size_runs_differ_only_in_subset(tmp_path):
    runs, _ = run_recipe("data_size", tmp_path)
    assert sorted(int(run["--subset"]) for run in runs) == [32] * 3 + [128] * 3 + [512] * 3 + [2048, 8192, 16384]
    assert {(run["--steps"], run["data.train_batch_size"], run["urlvr.kl_drift"]) for run in runs} == {
        ("600", "32", "true")
    }


def test_no_problem_is_trained_twice(tmp_path):
    (*single_problem_runs, transfer), _ = run_recipe("per_problem", tmp_path, PROBLEMS="3")
    assert [(tmp_path / run["--data"]).read_text() for run in single_problem_runs] == ["0\n", "1\n", "2\n"]
    assert all(
        run["--val"] == run["--data"] and run[f"{ROLLOUT}.val_kwargs.temperature"] == "0" for run in single_problem_runs
    )
    assert transfer["--subset"] == "6" and transfer["--data"] != transfer["--val"]


def test_wrong_majority_data_comes_from_evaluation(tmp_path):
    (wrong, control), (search, *_) = run_recipe("wrong_majority", tmp_path)
    assert (search[""], search["--samples"], search["--wrong-share"]) == ("eval", "64", "0.4")
    assert (wrong["--data"], wrong["--subset"]) == (f"{search['--out']}/wrong_majority.parquet", "32")
    assert control["--data"] == search["--data"]


def test_probe_reads_supervised_runs_and_evaluations(tmp_path):
    runs, calls = run_recipe("collapse_vs_gain", tmp_path)
    evaluations, probe = [call for call in calls if call[""] == "eval"], calls[-2]
    assert [run["--model"] for run in runs] == [call["--model"] for call in evaluations] and len(runs) == 7
    assert all("--steps" not in run and f"/{probe['--supervised']}/" in run["--out"] for run in runs)
    assert all(call["--samples"] == "256" and call["--out"].startswith(probe["--evaluation"]) for call in evaluations)


@pytest.mark.training
@pytest.mark.extended
def test_small_experiment_writes_report_with_its_rollouts(tmp_path):
    tiny = Path(os.getenv("TINY") or tmp_path / "tiny")
    (tmp_path / "val.jsonl").write_text('{"messages": [{"role": "user", "content": "1+2="}], "answer": "3"}\n')
    settings = {"SMALL": "1", "METHODS": "majority_vote", "STEPS": "2", "BATCH": "2", "VAL_DATA": "val.jsonl"}
    settings |= {"OUT": "my out", "TINY": str(tiny)}
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [EXPERIMENTS / "rise_and_fall.sh", *harness.get_spy_overrides(tmp_path)]
    subprocess.run(command, env=os.environ | harness.ENVIRONMENT | settings | path, cwd=tmp_path, check=True)
    (run,), _ = find_results([tmp_path / "my out"])
    assert list(run.validation_curve) == [0, 2] and [sample.step for sample in run.samples] == [1, 2]
    reference, page = harness.Reference(tiny / "1200/model"), (tmp_path / "my out/report.html").read_text()
    for sample in run.samples:
        groups = harness.read_recorded_rows(tmp_path, step=sample.step).values()
        (rows,) = [rows for rows in groups if reference.decode_text(rows[0]["prompts"]) == sample.question]
        trained = {(reference.decode_text(row["responses"]), harness.get_reward(row)) for row in rows}
        assert {(rollout.text, rollout.reward) for rollout in sample.rollouts} <= trained
        total = sum(map(int, sample.question.rstrip("=").split("+")))
        assert all(rollout.correct == (rollout.answer == str(total)) for rollout in sample.rollouts)
        assert f"<pre>{sample.question}</pre>" in page
