"""The moving average in bfloat16, with an offloaded actor and reference model."""

import sys

import harness
import pytest
from gpu import installation
from gpu.test_training_on_cuda import ACTOR, SIZES, sums  # noqa: F401
from running_command import run_command
from teacher.test_teacher_in_verl import read_records

pytestmark = pytest.mark.training


@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2"])
def test_moving_average_generates_and_scores(strategy, sums, tmp_path):  # noqa: F811
    model, problems = sums
    status, output = run_command(
        [
            *(sys.executable, "-m", "verl_urlvr.cli", "train", "--method", "teacher_vote", "--steps", 3),
            *("--template", "none", "--model", model, "--data", problems, "--out", tmp_path / "run"),
            *(*installation.OVERRIDES, *SIZES, "++urlvr.guard.action=off", f"{ACTOR}.optim.lr=1e-2"),
            *(f"{ACTOR}.strategy={strategy}", f"{ACTOR}.fsdp_config.param_offload=true"),
            *("++urlvr.teacher.kind=moving_average", "++urlvr.teacher.update_rate=0.5"),
            *("trainer.checkpoint_callback_class=teacher.recorders.ProbingSpy", f"+trainer.spy_folder={tmp_path}"),
        ]
    )
    assert status == 0, output
    teacher = harness.Reference(model)
    for step in (1, 2, 3):
        policy, (probe,) = harness.Reference(tmp_path / f"policy-{step}"), read_records(tmp_path, "probes", step)
        for average, weight in zip(teacher.model.parameters(), policy.model.parameters(), strict=True):
            average.data = (average.data + weight.data) / 2
        for index, context in enumerate(probe["contexts"]):
            expected = teacher.log_probs(context, probe["policy"][index]).tolist()
            assert probe["log_probs"][index] == pytest.approx(expected, abs=0.15)
            for reference, tokens in ((teacher, probe["teacher"][index]), (policy, probe["policy"][index])):
                greedy_values = reference.compute_log_distributions(context, tokens).amax(-1).tolist()
                assert reference.log_probs(context, tokens).tolist() == pytest.approx(greedy_values, abs=0.15)
