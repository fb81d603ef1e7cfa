"""The benchmarks are too slow to run as tests, but importing them detects names that have moved."""

import importlib
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]
MODULE_NAMES = sorted(
    ".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts)
    for path in REPOSITORY_ROOT.glob("benchmarks/**/[!_]*.py")
)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_module_imports(module_name, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT)
    importlib.import_module(module_name)
