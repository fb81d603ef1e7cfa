"""`urlvr sweep` up to the launch of verl: its plan, its validation and its jobs."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import harness
import psutil
import pytest
from typer.testing import CliRunner

from verl_urlvr.cli import app
from verl_urlvr.cli.sweep import get_train_flags
from verl_urlvr.errors import ConfigError
from verl_urlvr.runs import job_pool
from verl_urlvr.runs.hardware import Hardware
from verl_urlvr.runs.sweep import Sweep
from verl_urlvr.runs.sweep_plan import SweepRequest, parse_arm, plan_sweep, read_arms
from verl_urlvr.runs.train_arguments import TrainArguments
from verl_urlvr.utils.hydra_overrides import parse_overrides

FLAGS = get_train_flags()
# Takes the place of `urlvr train`. It logs its environment, and fails while the file `fail-METHOD` exists.
TRAIN_SCRIPT = """
import json, os, pathlib, sys, time
flags = dict(word.partition("=")[::2] for word in sys.argv[1:])
with open("calls.jsonl", "a") as file:
    print(json.dumps(flags | {"devices": os.getenv("CUDA_VISIBLE_DEVICES")}), file=file)
while len(open("calls.jsonl").readlines()) < int(flags.get("barrier", 0)):
    time.sleep(0.01)
if os.path.exists("fail-" + flags["--method"]):
    sys.exit("error: out of memory")
pathlib.Path(flags["--out"], "model").mkdir(parents=True, exist_ok=True)
"""


def plan_runs(out, *words, **fields):
    return plan_sweep(
        SweepRequest(out=out, shared=TrainArguments.parse_words(["--model", "m", *words], FLAGS), **fields)
    )


def train_runs(directory, runs, job_count=1):
    """Return the failures, and the calls of TRAIN_SCRIPT."""
    (calls := directory / "calls.jsonl").write_text("")
    failures = Sweep(runs, job_count).train_runs([sys.executable, "-S", "-c", TRAIN_SCRIPT])
    return failures, list(map(json.loads, calls.read_text().splitlines()))


def test_grid_is_crossed_with_methods_and_controls_omit_method_options(tmp_path):
    words = ["a.lr=0.1,0.2", "++urlvr.votes=16,64", "++urlvr.guard.action=warn", "b=[1,2]", "c='x,y'"]
    runs = plan_runs(tmp_path, *words, methods=["ttrl"], controls=["random"], seeds=[3, 1])
    names = [f"ttrl-lr-{rate}-votes-{votes}" for rate in (0.1, 0.2) for votes in (16, 64)]
    names += ["random-lr-0.1", "random-lr-0.2"]
    assert [run.name for run in runs] == [f"{name}/seed-{seed}" for seed in (3, 1) for name in names]
    shared = {"urlvr.guard.action": "warn", "b": [1, 2], "c": "x,y"}
    values = [parse_overrides(run.arm.arguments.overrides.values()) for run in runs]
    assert values[2] == {"a.lr": 0.2, "urlvr.votes": 16, **shared} and values[5] == {"a.lr": 0.2, **shared}
    assert runs[2].arm.title == "ttrl, lr=0.2, votes=16"


def test_arm_replaces_shared_arguments(tmp_path):
    (tmp_path / "arms.yaml").write_text(
        "slow:\n  title: A quarter of the rate\n  method: ttrl\n  val: [x, y]\n  seed: [5]\n  keep_duplicates: true\n"
        "  overrides: {lr: 1e-6, text: 'a, b'}\n"
    )
    arms = [*read_arms(tmp_path / "arms.yaml", FLAGS), parse_arm("other --method=srt --data 'my file' lr=3", FLAGS)]
    slow, other = plan_runs(tmp_path, "--val", "v", "--data", "d", "lr=1,2", arms=arms)
    assert (slow.name, slow.arm.title, other.name) == ("slow/seed-5", "A quarter of the rate", "other/seed-0")
    assert set(slow.words) == {
        *("--model=m", "--val=x", "--val=y", "--data=d", "--method=ttrl", "--keep-duplicates", "--seed=5"),
        *(f"--out={tmp_path}/slow/seed-5", "++lr=1e-06", "++text='a, b'"),
    }
    assert {"--val=v", "--data=my file", "lr=3"} < set(other.words) and "--data=d" not in other.words


def test_nested_overrides_equal_dotted_ones(tmp_path):
    (tmp_path / "arms.yaml").write_text("a: {method: x, overrides: {b: {c: 1, d.e: {f: [{g: 'h i'}], j: {}}}}}")
    (run,) = plan_runs(tmp_path, "b.c=2", "b.k=3", arms=read_arms(tmp_path / "arms.yaml", FLAGS))
    values = parse_overrides(word for word in run.words if not word.startswith("--"))
    assert values == {"b.c": 1, "b.k": 3, "b.d.e.f": [{"g": "h i"}], "b.d.e.j": {}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must map each arm"),
        ("- a", "must map each arm"),
        ("7", "--arms"),
        ("a: {", "not a YAML mapping"),
        ("a: {method: x}\na: {method: y}", "duplicate key"),
        ("a: ttrl", "expected a mapping"),
        ("a: {methods: x}", "Did you mean method"),
        ("a: {method: x, out: y}", "out is not a setting"),
        ("a: {method: {x: 1}}", "must be text"),
        ("a: {method: x, cpu: false}", "takes no value"),
        ("a: {steps: 1}", "has no --method"),
        ("../a: {method: x}", "cannot name"),
        ("a: {method: x}\nA: {method: x}", "2 arms are named a"),
        ("a: {method: x, seed: [1, 1]}", "distinct"),
        ("a: {method: x, overrides: ['no override']}", "is not an override"),
        ("a: {method: x, overrides: ['b=range(1000000000000)']}", "more than 500 runs"),
    ],
)
def test_invalid_arms_are_rejected(text, message, tmp_path):
    (tmp_path / "arms.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        plan_runs(tmp_path, arms=read_arms(tmp_path / "arms.yaml", FLAGS))


def test_every_run_is_validated_before_anything_is_written(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = harness.write_questions(tmp_path / "unlabelled.jsonl", 3)
    command = ["sweep", "--model", tiny_model, "--data", data, "--cpu", "--out", tmp_path / "out", "--method", "srt"]
    result = CliRunner().invoke(app, list(map(str, [*command, "--control", "ground_truth"])))
    assert str(result.exception).startswith("ground_truth/seed-0: ground_truth trains on labels")
    result = CliRunner().invoke(app, list(map(str, [*command, "--steps", "many"])))
    assert str(result.exception).startswith("srt/seed-0: Invalid value for '--steps'")
    result = CliRunner().invoke(app, list(map(str, [*command, "--seed", 7, "--dry-run"])))
    assert result.exit_code == 0 and "# srt/seed-7\n" in result.output and "++data.seed=7" in result.output
    assert not (tmp_path / "out").exists()


def test_failed_run_loses_no_other_and_only_unfinished_runs_are_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = plan_runs(tmp_path / "out", "--cpu", "--steps", "2", methods=["a", "b", "c"])
    (tmp_path / "fail-a").touch()
    failures, calls = train_runs(tmp_path, runs)
    assert failures == {"a/seed-0": "error: out of memory"} and len(calls) == 3
    (tmp_path / "fail-a").unlink()
    (tmp_path / "out/c/seed-0/model").rmdir()
    failures, calls = train_runs(tmp_path, runs)
    assert not failures and [call["--method"] for call in calls] == ["a", "c"]
    assert train_runs(tmp_path, runs) == ({}, [])
    longer_runs = plan_runs(tmp_path / "out", "--cpu", "--steps", "3", methods=["b"])
    assert [call["--steps"] for call in train_runs(tmp_path, longer_runs)[1]] == ["3"]


def test_concurrent_jobs_get_disjoint_gpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,2,0")
    monkeypatch.setattr(Hardware, "detect_hardware", lambda **kwargs: Hardware(cpu=False, ranks=5))
    _, calls = train_runs(tmp_path, plan_runs(tmp_path / "out", "barrier=2", methods=["a", "b", "c"]), job_count=2)
    assert {call["devices"] for call in calls[:2]} == {"7,5", "3,2"}
    assert [call["++trainer.n_gpus_per_node"] for call in calls] == ["2"] * 3
    with pytest.raises(ConfigError, match="exceeds the 2 GPUs of each job"):
        Sweep(plan_runs(tmp_path, "trainer.n_gpus_per_node=4", methods=["a"]), 2)
    with pytest.raises(ConfigError, match="--jobs 6 exceeds the 5 GPUs"):
        Sweep(plan_runs(tmp_path, methods=["a"]), 6)


def test_cpu_jobs_divide_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    hardware = Hardware(cpu=True, ranks=1)
    thread_count = int(hardware.environment["OMP_NUM_THREADS"])
    for name, value in job_pool.divide_devices(hardware, 2).environments[1].items():
        monkeypatch.setenv(name, value)
    assert int(hardware.environment["OMP_NUM_THREADS"]) == max(1, thread_count // 2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_ends_running_job_and_starts_no_other(number, tmp_path):
    script = (
        "from verl_urlvr.runs.job_pool import JobSlots, run_jobs\n"
        "commands = {'a': ['sh', '-c', 'echo $$; exec sleep 1000'], 'b': ['touch', 'started']}\n"
        "run_jobs(commands, JobSlots([{}]), lambda name, line: print(line, flush=True), print)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        job = psutil.Process(int(process.stdout.readline()))
        os.kill(process.pid, number)
        assert process.wait() in (128 + signal.SIGTERM, -signal.SIGKILL)
    with suppress(psutil.NoSuchProcess):
        while job.status() != psutil.STATUS_ZOMBIE:  # A surviving job fails the test by its timeout.
            time.sleep(0.01)
    assert not (tmp_path / "started").exists()
