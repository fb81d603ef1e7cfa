import runpy
from pathlib import Path

import pytest

from verl_urlvr.checkers import registry as checkers
from verl_urlvr.tasks import registry as tasks


@pytest.fixture
def empty_registries(monkeypatch):
    monkeypatch.setattr(checkers, "_user_checkers", {})
    monkeypatch.setattr(tasks, "_user_tasks", {})


@pytest.fixture
def letter_task(empty_registries):
    runpy.run_path(str(Path(__file__).with_name("letter_task.py")))
