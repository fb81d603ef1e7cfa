"""Errors that a user can fix. Each has one message, so it can be pickled between Ray workers."""

import difflib
import os
import signal
import time
from collections.abc import Iterable
from typing import NoReturn

# Marks each line of the message of `abort_process` in a run's output.
FATAL_PREFIX = "[urlvr fatal] "
# The exit status of a run that SIGTERM has ended.
TERMINATED_STATUS = 128 + signal.SIGTERM
# Ray forwards a worker's output to the driver by polling its log file.
_LOG_FORWARDING_SECONDS = 1.0


class UrlvrError(Exception):
    """Base class. The command line prints these without a traceback."""


class ConfigError(UrlvrError, ValueError):
    """A setting is unknown, out of range, or conflicts with another."""


class DataError(UrlvrError, ValueError):
    """A file or data set cannot be read in the expected format."""


class MissingInputError(UrlvrError):
    """A required input of a reward is missing."""


class RunError(UrlvrError):
    """Training cannot continue, or failed."""


class EmptyStepError(RunError):
    """A `collect_fn` has no group to return. The trainer exports the model before the run ends."""


def abort_process(message: str) -> NoReturn:
    """Print `message` and exit with status 1, from any thread. For failures that block the main thread."""
    try:
        os.write(2, ("\n" + "".join(f"{FATAL_PREFIX}{line}\n" for line in message.splitlines())).encode())
        time.sleep(_LOG_FORWARDING_SECONDS)
    finally:
        os._exit(1)


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest match, or else all valid names."""
    names = sorted(valid_names)
    matches = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.75)
    return f"Did you mean {matches[0]}?" if matches else f"Use one of {', '.join(names)}."
