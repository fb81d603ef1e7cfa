"""Retry rate-limited requests until a deadline."""

import random
import threading
import time
from collections.abc import Callable

from verl_urlvr.judges.api_client import RequestError
from verl_urlvr.utils.logs import logger

_INITIAL_BACKOFF, _MAX_BACKOFF = 0.5, 30.0
# Prevents a busy loop after `Retry-After: 0`.
_MIN_DELAY = 0.05


class RateLimiter:
    """The rate-limit state that the concurrent requests to one server share.

    The deadline is `timeout` seconds after the first HTTP 429 since the last successful request. A batch that the
    server admits slowly therefore finishes, and one that it never admits costs `timeout` once, not once per request.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()
        self._deadline: float | None = None
        self._resume_time = 0.0
        self._last_message = ""

    def send_request[T](self, request: Callable[[], T], cancelled: threading.Event) -> T:
        """Call `request` until it is not rate-limited, and return its result.

        Raises:
            RequestError: `request` failed for another reason, or the next retry would be after the deadline.
        """
        retry_time, backoff = 0.0, _INITIAL_BACKOFF
        while True:
            self._wait_until(retry_time, cancelled)
            try:
                result = request()
            except RequestError as error:
                if not error.is_rate_limit:
                    raise
                self._record_rate_limit(error)
                delay = _MIN_DELAY if error.retry_after is not None else backoff * random.uniform(0.75, 1)
                retry_time, backoff = time.monotonic() + delay, min(2 * backoff, _MAX_BACKOFF)
            else:
                with self._lock:
                    self._deadline = None
                return result

    def _record_rate_limit(self, error: RequestError) -> None:
        with self._lock:
            now = time.monotonic()
            if not self._last_message:
                logger.warning("Waiting for the endpoint's rate limit (%s)", error)
            self._last_message = str(error)
            self._deadline = self._deadline or now + self._timeout
            # Retry-After applies to the client, so it also delays requests that have not been sent yet.
            self._resume_time = max(self._resume_time, now + (error.retry_after or 0))

    def _wait_until(self, retry_time: float, cancelled: threading.Event) -> None:
        while True:
            with self._lock:
                now, send_time = time.monotonic(), max(retry_time, self._resume_time)
                deadline = self._deadline or now + self._timeout
            if send_time <= now:
                return
            if send_time > deadline or cancelled.wait(send_time - now):
                setting = f"urlvr.judge_rate_limit_timeout={self._timeout:g} s"
                raise RequestError(f"the rate limit lasts longer than {setting}: {self._last_message}", 429)
