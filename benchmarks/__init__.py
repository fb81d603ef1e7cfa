"""Benchmarks, grouped by subject. Run each as a module from the repository root: `python -m benchmarks.speed.steps`."""

import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]

# Some benchmarks use test helpers: the tiny model, the paired runs and the pathological inputs.
sys.path.append(str(REPOSITORY_ROOT / "tests"))
