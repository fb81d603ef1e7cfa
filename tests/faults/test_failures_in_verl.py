"""A run that cannot continue ends soon, with the root cause on the terminal."""

import shlex
import subprocess
from pathlib import Path

import harness
import psutil
import pytest
from running_command import run_command, start_command

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = pytest.mark.training
extended = pytest.mark.extended

REWARD_FILE = f"++urlvr.file={Path(__file__).with_name('faulty_rewards.py')}"


@pytest.fixture
def build_command(tiny_model, tmp_path):
    def build_train_command(method, *overrides, agent_loop=None):
        data = harness.write_questions(tmp_path / "problems.jsonl", 4)
        if agent_loop:
            (path := tmp_path / "loops.yaml").write_text(f"- {{name: single_turn_agent, _target_: {agent_loop}}}")
            overrides += (f"actor_rollout_ref.rollout.agent.agent_loop_config_path={path}",)
        flags = ["--method", method, "--model", tiny_model, "--data", data, "--template", "none", "--steps", 1000]
        return harness.build_train_command(tmp_path, *flags, REWARD_FILE, "++urlvr.guard.action=off", *overrides)

    return build_train_command


def kill_descendant(running, title):
    """Kill one of the run's processes. Return the output once the run has failed and left no process behind."""
    descendants = running.list_descendants()
    running.find_descendant(title).kill()
    assert running.process.wait(120) == 1
    assert not [child for child in descendants if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    return running.read_output()


def test_slow_run_continues_until_rollout_worker_is_killed(build_command, tmp_path):
    # In step 1, generation takes 10 s and the reward 8 s, in four calls.
    command = build_command(
        "is_slow_but_progresses", "++urlvr.reward_timeout=6", agent_loop="faulty_agent_loops.SlowAgentLoop"
    )
    with start_command(command) as running:
        running.wait_for_step(tmp_path / "run" / "metrics.jsonl", 1)
        assert "rollout worker 0 died" in kill_descendant(running, "ray::AgentLoopWorker")
    assert read_metrics(tmp_path / "run" / "metrics.jsonl")[1]["timing_s/gen"] > 9


@extended
@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("ray::RewardLoopWorker", "reward worker"),
        ("ray::TransferQueueController", "TransferQueue controller 0 died"),
        ("ray::SimpleStorageUnit", "TransferQueue storage unit 0 died"),
        ("ray::WorkerDict", "died"),
    ],
)
def test_worker_death_ends_run(build_command, tmp_path, title, expected):
    # With one of two reward workers dead, verl would continue on the rollouts that reach the other.
    with start_command(build_command("majority_vote", "reward.num_workers=2")) as running:
        running.wait_for_step(tmp_path / "run" / "metrics.jsonl", 1)
        assert expected in kill_descendant(running, title)


@extended
@pytest.mark.parametrize(
    ("method", "function_name"),
    [
        ("hangs_per_rollout", "hang_on_one_rollout"),
        ("hangs_per_group", "hang_on_group"),
        ("holds_the_gil", "backtrack_forever"),
    ],
)
def test_hanging_reward_ends_run_and_is_named(build_command, method, function_name):
    status, output = run_command(build_command(method, "++urlvr.reward_timeout=8"))
    assert status == 1
    assert "did not return within" in output and "urlvr.reward_timeout" in output and function_name in output


@extended
@pytest.mark.parametrize(
    ("method", "message"),
    [("overflows", "finite in float32"), ("has_huge_variance", "overflows float32")],
)
def test_float32_overflow_fails_before_update(build_command, tmp_path, method, message):
    status, output = run_command(build_command(method))
    assert status == 1 and f"The reward {method}" in output and message in output
    assert read_metrics(tmp_path / "run" / "metrics.jsonl") == {}


@extended
def test_rollout_exception_is_shown(build_command):
    command = build_command("majority_vote", "--steps", 2, agent_loop="faulty_agent_loops.BrokenAgentLoop")
    status, output = run_command(command)
    assert status == 1 and "KeyError: 'the root cause'" in output and "faulty_agent_loops.py" in output


@extended
def test_full_disk_is_named(build_command, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("requires a mount namespace")
    (tmp_path / "run").mkdir()
    command = shlex.join(build_command("majority_vote", "trainer.save_freq=1"))
    script = f"mount -t tmpfs -o size=400k none {tmp_path / 'run'} && exec {command}"
    status, output = run_command(["unshare", "-rm", "sh", "-c", script])
    assert status == 1 and f"The disk of {tmp_path / 'run'} is full" in output
