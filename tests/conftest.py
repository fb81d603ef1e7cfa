"""Shared fixtures, and the rule by which the core environment skips tests.

On Python 3.13 and later, where verl cannot be installed, a test or test module is skipped if it has the `training`
mark or fails for lack of a training dependency. On Python 3.12 this rule skips nothing. test_core_installation.py
fails, and is not skipped, if a core command starts to need such a dependency.
"""

import importlib
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType

import pytest

from verl_urlvr.errors import ConfigError
from verl_urlvr.utils.optional_packages import MODEL_PACKAGES

IS_CORE_ENVIRONMENT = sys.version_info >= (3, 13)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    import tiny

    return tiny.make_model(tmp_path_factory.mktemp("tiny"))


def find_missing_dependency(error):
    """Return the name of the missing training dependency that caused `error`, or None."""
    while error is not None:
        if isinstance(error, ConfigError) and re.search(
            "verl is not installed|verl, which requires Python", str(error)
        ):
            return "verl"
        if isinstance(error, ModuleNotFoundError) and not (error.name or "verl_urlvr").startswith("verl_urlvr"):
            importer = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            tests = Path(__file__).parent
            may_import_anything = importer.is_relative_to(tests) or importer.is_relative_to(
                tests.parent / "verl_urlvr/plugin"
            )
            if may_import_anything or error.name in (*MODEL_PACKAGES, "verl"):
                return error.name
        error = error.__cause__ or error.__context__
    return None


class CoreEnvironmentPlugin:
    def pytest_sessionstart(self):
        """Let modules import `harness`, so that those of their tests that do not use it still run."""
        try:
            importlib.import_module("harness")
        except ModuleNotFoundError as error:
            missing_name = error.name

            def get_attribute(name):
                if name.startswith("_"):
                    raise AttributeError(name)
                raise ModuleNotFoundError(f"harness.{name} requires {missing_name}", name=missing_name)

            sys.modules["harness"] = ModuleType("harness")
            sys.modules["harness"].__getattr__ = get_attribute

    def pytest_runtest_setup(self, item):
        if item.get_closest_marker("training"):
            pytest.skip("requires verl")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        report = yield
        if report.failed:
            self.skip_if_dependency_is_missing(report, report.call, collector)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if report.failed:
            self.skip_if_dependency_is_missing(report, call, item)
        return report

    @staticmethod
    def skip_if_dependency_is_missing(report, call, node):
        if call.excinfo and (name := find_missing_dependency(call.excinfo.value)):
            report.outcome, report.longrepr = "skipped", (str(node.path), 1, f"requires {name}")


def pytest_configure(config):
    if IS_CORE_ENVIRONMENT:
        config.pluginmanager.register(CoreEnvironmentPlugin())
