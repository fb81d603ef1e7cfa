"""Training through verl's vLLM server. These tests need the environment that `make test-vllm` builds."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("cpu_build_patches") else ["test_*.py"]

pytest.register_assert_rewrite("vllm_engine.checks", "vllm_engine.runs")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    from vllm_engine.models import make_voting_model

    return make_voting_model(tmp_path_factory.mktemp("model"), seed=1)
