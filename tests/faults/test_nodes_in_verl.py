"""A Ray cluster of two nodes on this machine. The second has its own mount of one directory."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import harness
import pytest

from verl_urlvr.plugin import launcher

pytestmark = [pytest.mark.training, pytest.mark.extended]


def test_unshared_files_are_reported_before_training(tiny_model, tmp_path):
    if subprocess.run(["unshare", "-rmn", "ip", "link", "set", "lo", "up"]).returncode:
        pytest.skip("requires mount and network namespaces, and iproute2")
    local = tmp_path / "local"
    shutil.copytree(tiny_model, local / "model")
    (local / "judge.txt").write_text("Is {answer} the answer to {question}?")
    data = harness.write_questions(tmp_path / "problems.jsonl", 4)
    ray, urlvr = (Path(sys.executable).with_name(name) for name in ("ray", "urlvr"))
    resources = "--num-cpus=4 --num-gpus=1 --object-store-memory=100000000"
    train = [
        *(
            urlvr,
            "train",
            "--method",
            "self_verify",
            "--model",
            local / "model",
            "--data",
            data,
            "--out",
            local / "run",
        ),
        *("++urlvr.judge_prompt_file=judge.txt", "++urlvr.judge_tokens=8", *harness.SMALL_RUN_OVERRIDES[1:]),
        *("trainer.nnodes=2", "trainer.n_gpus_per_node=1"),
    ]
    second_node = f"mount -t tmpfs none {local} && mkdir {local}/run && {ray} start --address=$RAY_ADDRESS {resources}"
    # Ray allows a second node only if it may use any interface, so the cluster gets a network with loopback alone.
    script = f"""
        ip link set lo up
        export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1
        {ray} start --head --node-ip-address=127.0.0.1 --port=6379 --include-dashboard=false {resources} || exit 9
        export RAY_ADDRESS=127.0.0.1:6379
        unshare -rm sh -c {shlex.quote(second_node)} || exit 9
        cd {local}
        {shlex.join(map(str, train))} 2>{tmp_path}/train.txt
        {urlvr} doctor >{tmp_path}/doctor.txt
    """
    status = launcher.run(["unshare", "-rn", "sh", "-c", script], env={}, log=tmp_path / "log", local=True)
    assert status == 1, (tmp_path / "log").read_text()

    errors = (tmp_path / "train.txt").read_text()
    assert errors.count(f"urlvr.out={local / 'run'} (--out) is not shared") == 1
    assert errors.count(f"actor_rollout_ref.model.path={local / 'model'} does not exist on this node") == 1
    assert errors.count(f"urlvr.judge_prompt_file={local / 'judge.txt'} does not exist on this node") == 1
    table = (tmp_path / "doctor.txt").read_text()
    assert len([line for line in table.splitlines() if line.startswith("| Node ") and "verl 0.10" in line]) == 2
    assert "is not shared" in table
