"""Explain a missing torch or transformers, which are installed by default only where verl is."""

from collections.abc import Iterator
from contextlib import contextmanager

from verl_urlvr.errors import ConfigError

MODEL_PACKAGES = ("torch", "transformers", "tokenizers")


@contextmanager
def require_model_packages(operation: str, packages: str = "torch transformers") -> Iterator[None]:
    """Raise ConfigError if an import in the block fails because one of `MODEL_PACKAGES` is not installed.

    Args:
        operation: The subject of the message, such as "Running a model".
        packages: The arguments of the `pip install` command that the message suggests.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in MODEL_PACKAGES:
            raise
        raise ConfigError(
            f"{operation} requires {error.name}, which is not installed. Run: pip install {packages}"
        ) from error
