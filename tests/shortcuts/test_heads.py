"""Self-certainty from the model's head, against the plain formula in float64."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import harness
import pytest
import tiny

from verl_urlvr.plugin.cpu import settings

pytestmark = pytest.mark.training


def test_each_head_type_on_two_ranks_before_and_after_updates(tiny_model, tmp_path):
    command = [sys.executable, Path(__file__).with_name("heads.py"), tmp_path, tiny_model]
    environment = os.environ | settings.environment(2) | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [process.wait(300) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    for rank in range(2):
        results = json.loads((tmp_path / f"results-{rank}.json").read_text())
        assert len(results) == 13
        for case, result in results.items():
            assert result["error"] < (0.15 if "bfloat16" in case else 1e-4), case
            assert result["moved"] > 0.03, case
            assert (result["logits_read"] > 0) == case.startswith(("capped", "unknown")), case


@pytest.mark.extended
def test_intuitor_with_fused_kernels_after_two_updates(tmp_path):
    # Under FSDP2, verl's fused kernels fail on a head that is not tied to the embeddings.
    tiny_model = tiny.make_model(tmp_path / "model", tied=True)
    harness.run_training(
        tmp_path,
        *("--method", "intuitor", "--model", tiny_model, "--steps", 3, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", 2)),
        "actor_rollout_ref.model.use_fused_kernels=true",
        "actor_rollout_ref.rollout.temperature=0.8",
        "actor_rollout_ref.actor.checkpoint.save_contents=[hf_model]",
    )
    reference = harness.Reference(tmp_path / "run/checkpoints/global_step_2/actor/huggingface")
    assert reference.has_other_weights(harness.Reference(tiny_model))
    rows = [row for group in harness.read_recorded_rows(tmp_path, step=3).values() for row in group]
    log_p = [reference.compute_log_distributions(row["prompts"], row["responses"], 0.8) for row in rows]
    expected = [(-math.log(values.shape[-1]) - values).mean().item() for values in log_p]
    assert len(rows) > 4
    assert [harness.get_reward(row) for row in rows] == pytest.approx(expected, abs=1e-4)
