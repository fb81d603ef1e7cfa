"""R-Zero's challenger, which loads the frozen solver's weights into the engine between its own."""

import harness
import pytest
from selfplay import proposer_models, run_helpers
from selfplay import test_r_zero_in_verl as r_zero
from vllm_engine import runs
from vllm_engine.models import widen_attention_heads

pytestmark = pytest.mark.training


def test_engine_alternates_between_challenger_and_frozen_solver(tmp_path):
    model = widen_attention_heads(proposer_models.pretrain_model(tmp_path / "pretrained"), tmp_path / "model")
    output_directory = tmp_path / "run"
    with runs.start_run(
        tmp_path, run_helpers.build_command(output_directory, *r_zero.build_arguments(model, 1))
    ) as run:
        # The solver's phase uses the engine only for plain rollouts.
        run.wait_until((output_directory / "round-1-solver" / "run.json").exists)
    assert r_zero.check_challenger(output_directory / "round-1-challenger", harness.Reference(model))
