"""Check that this Python environment can train. Imports none of the training libraries."""

import importlib.util
import sys

from verl_urlvr.errors import ConfigError

TRAINING_PYTHON = (3, 12)


def require_training_environment() -> None:
    """Raise ConfigError, with installation steps, unless verl is installed and the system is Linux."""
    if importlib.util.find_spec("verl") is not None:
        if sys.platform != "linux":
            raise ConfigError(f"This command runs verl, which requires Linux; this system is {sys.platform}.")
        return
    required, current = (".".join(map(str, version[:2])) for version in (TRAINING_PYTHON, sys.version_info))
    if required == current:
        raise ConfigError("This command requires verl, which is not installed. In a clone, run: pip install .")
    raise ConfigError(
        f"This command runs verl, which requires Python {required}; this is Python {current}. In a clone, "
        f"run `make install`, or:\n  uv venv --python {required} && uv pip install .\n"
        "uv downloads that Python if it is missing. score, prepare, generate, report and methods work on this version."
    )
