"""Report a long wait for the judge."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from verl_urlvr.utils.logs import logger

REPORT_SECONDS = 30.0


@contextmanager
def report_waiting(description: str) -> Iterator[None]:
    """Log `description` and the elapsed time while the block runs, at intervals that grow from `REPORT_SECONDS`."""
    start, finished = time.monotonic(), threading.Event()

    def log_messages() -> None:
        while not finished.wait(max(REPORT_SECONDS, (time.monotonic() - start) / 4)):
            logger.info(f"{description}; {time.monotonic() - start:.0f} s so far.")

    thread = threading.Thread(target=log_messages, name="judge-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
