"""Tests of the GPU defaults: bfloat16, packed batches and vLLM. `make test-gpu` runs them."""

import os

collect_ignore_glob = [] if os.getenv("URLVR_TEST_DEVICE") == "cuda" else ["test_*.py"]
