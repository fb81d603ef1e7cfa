"""The package's logger. `urlvr train` finds its lines in verl's output by their prefix."""

import functools
import logging
import sys

LOG_PREFIX = "[urlvr] "


class _PrefixedHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which Ray and test runners replace, and prefixes every line."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write("".join(f"{LOG_PREFIX}{line}\n" for line in self.format(record).splitlines()))
        sys.stderr.flush()


logger = logging.getLogger("verl_urlvr")
logger.addHandler(_PrefixedHandler())
logger.setLevel(logging.INFO)
logger.propagate = False  # verl's root handler would print each message again.


@functools.cache
def warn_once(message: str) -> None:
    """Log `message` as a warning, unless this process has already done so."""
    logger.warning(message)
