"""A frozen judge behind an OpenAI-compatible chat endpoint. Import this module lazily: it imports `openai`."""

import os
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from verl_urlvr.errors import ConfigError, RunError
from verl_urlvr.judges.api_client import ApiClient, RequestError
from verl_urlvr.judges.options import API_KEY_VARIABLE, JudgeOptions, read_option_file
from verl_urlvr.judges.rate_limiter import RateLimiter
from verl_urlvr.rewards import Generation, RunLimits
from verl_urlvr.utils.logs import warn_once

_MAX_BACKOFF = 60
_MIN_CIRCUIT_BREAKER_FAILURES = 16
# vLLM takes any of these that a request omits from the model's generation config. OpenAI rejects the last three.
_VLLM_SAMPLING_PARAMETERS = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
_CONTEXT_LENGTH_PATTERN = re.compile(r"maximum context length is (\d{1,9}) tokens")
_NOT_FOUND_HINT = "urlvr.judge_model, and that the URL ends in /v1"
_UNSUPPORTED_PATTERN = re.compile(r"unsupported|not support", re.IGNORECASE)

# (URL, model) pairs that reject `temperature`. Kept per process, because each training step creates an Endpoint.
_fixed_temperature_models: set[tuple[str, str]] = set()
_warning_lock = threading.Lock()


class Endpoint:
    """Sends batches of prompts. It reads the API key itself, so that the key is never in the options or the config.

    Attributes:
        last_error: The latest failure in the last call of `complete_prompts`.
        non_retryable_prompts: The prompts of that call that the server rejected, or rate-limited past the deadline.
    """

    tokenizer = None

    def __init__(self, options: JudgeOptions) -> None:
        self.options = options
        self.url = str(options.judge_url).rstrip("/").removesuffix("/chat/completions")
        self.last_error = ""
        self.non_retryable_prompts: set[str] = set()
        file_key = read_option_file("judge_key_file", options.judge_key_file)
        self._api_key = file_key or os.getenv(API_KEY_VARIABLE, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise ConfigError("The judge's API key has a line break or a non-ASCII character. Provide only the key.")
        self._model = options.judge_model
        self._model_card: dict[str, Any] | None = None
        self._context_length: int | None = None
        self._rate_limiter = RateLimiter(options.judge_rate_limit_timeout)
        self._last_status: int | None = None
        self._consecutive_failures = 0
        self._retry_time = 0.0

    def check_endpoint(self, limits: RunLimits) -> None:
        """Check the endpoint with a test request.

        Raises:
            ConfigError: The server is unreachable, rejects the request, or has too short a context for `limits`.
            RunError: The server rejects the key, the account, the model or the URL.
        """
        if context_length := self.get_context_length():
            self.options.check_context_length(limits, context_length, "the server's --max-model-len")
        for attempt in range(self.options.judge_retries + 1):
            if self.complete_prompts(["Say yes."], attempt, max_tokens=16)[0]:
                return
            if self.non_retryable_prompts:
                break
        hint = " Start the server first." if self._last_status is None else ""
        raise ConfigError(f"A test request to urlvr.judge_url={self.url} failed ({self.last_error}).{hint}")

    def get_context_length(self) -> int | None:
        """Return the context length that the server stated in its model list, as vLLM does, or in a rejection."""
        self._load_model_card()
        return self._context_length

    def complete_prompts(self, prompts: Sequence[str], attempt: int, max_tokens: int) -> list[Generation | None]:
        """Return one completion per prompt, or None for a failed request. Retries after a failure are delayed.

        Raises:
            RunError: The server rejects the key, the account, the model or the URL.
        """
        if attempt and self.last_error:
            backoff = min(_MAX_BACKOFF, 0.25 * 4 ** min(attempt - 1, 4))
            time.sleep(max(backoff, self._retry_time - time.monotonic()))
        self.last_error, self.non_retryable_prompts, self._consecutive_failures = "", set(), 0
        self._load_model_card()
        if self._model is None:
            return [None] * len(prompts)
        cancelled = threading.Event()
        with closing(self._create_client()) as client:
            pool = ThreadPoolExecutor(self.options.judge_concurrency)
            try:
                return list(pool.map(lambda text: self._complete_prompt(client, text, max_tokens, cancelled), prompts))
            finally:
                cancelled.set()
                pool.shutdown(wait=False, cancel_futures=True)

    def _create_client(self) -> ApiClient:
        return ApiClient(self.url, self._api_key, self.options.judge_timeout)

    def _load_model_card(self) -> None:
        """Read the model list once. If that fails, requests need `judge_model`."""
        if self._model_card is not None:
            return
        try:
            with closing(self._create_client()) as client:
                cards = self._rate_limiter.send_request(client.list_models, threading.Event())
        except RequestError as error:
            if self._model is None:
                self._raise_if_unauthorized(error, (401,))
                self._record_error(error)
                self.last_error += "; if the server has no model list, set urlvr.judge_model"
            elif error.is_rejection:
                self._model_card = {}
            return
        if self._model is None:
            if len(cards) != 1:
                raise ConfigError(f"{self.url} serves {list(cards)!r:.300}. Choose one with urlvr.judge_model.")
            (self._model,) = cards
        self._model_card = cards.get(self._model, {})
        if isinstance(context_length := self._model_card.get("max_model_len"), int):
            self._context_length = context_length

    def _complete_prompt(
        self, client: ApiClient, prompt: str, max_tokens: int, cancelled: threading.Event
    ) -> Generation | None:
        # The circuit breaker. Without it, a server that hangs would cost one timeout per remaining request.
        if self._consecutive_failures >= max(_MIN_CIRCUIT_BREAKER_FAILURES, self.options.judge_concurrency):
            return None
        try:
            generation = self._rate_limiter.send_request(
                lambda: self._send_prompt(client, prompt, max_tokens), cancelled
            )
        except RequestError as error:
            self._raise_if_unauthorized(error, (401, 403))
            if error.status == 404 or error.is_billing_error:
                subject = "the account's quota and billing" if error.status != 404 else _NOT_FOUND_HINT
                raise RunError(f"{self.url} returned {error}. Check {subject}.") from None
            self._record_error(error)
            if error.is_rejection or error.is_rate_limit:
                self.non_retryable_prompts.add(prompt)
            else:
                self._consecutive_failures += 1
            return None
        self._consecutive_failures = 0
        return generation

    def _send_prompt(self, client: ApiClient, prompt: str, max_tokens: int) -> Generation:
        assert self._model is not None
        parameters: dict[str, Any] = {"max_completion_tokens": max_tokens}
        if (self._model_card or {}).get("owned_by") == "vllm":
            parameters |= _VLLM_SAMPLING_PARAMETERS
        if (self.url, self._model) not in _fixed_temperature_models:
            temperature = self.options.judge_temperature
            try:
                return client.create_completion(self._model, prompt, {**parameters, "temperature": temperature})
            except RequestError as error:
                if not _is_temperature_unsupported(error):
                    raise
            _fixed_temperature_models.add((self.url, self._model))
            with _warning_lock:  # Concurrent requests fail together, and `warn_once` is not atomic.
                warn_once(f"{self._model} at {self.url} rejects temperature={temperature:g}. Using its default.")
        return client.create_completion(self._model, prompt, parameters)

    def _record_error(self, error: RequestError) -> None:
        self.last_error, self._last_status = str(error), error.status
        if error.is_rejection and (match := _CONTEXT_LENGTH_PATTERN.search(str(error))):
            self._context_length = int(match[1])
        if error.retry_after and not error.is_rejection:
            delay = min(error.retry_after, self.options.judge_rate_limit_timeout)
            self._retry_time = max(self._retry_time, time.monotonic() + delay)

    def _raise_if_unauthorized(self, error: RequestError, statuses: tuple[int, ...]) -> None:
        if error.status in statuses:
            raise RunError(
                f"{self.url} returned {error}. Set {API_KEY_VARIABLE} to its API key. On a Ray cluster, which does not "
                "inherit your environment, set urlvr.judge_key_file."
            ) from None


def _is_temperature_unsupported(error: RequestError) -> bool:
    """Distinguish a model with a fixed temperature from a value that is out of range. Gateways may omit `param`."""
    names_temperature = error.parameter == "temperature" or "'temperature'" in str(error)
    return error.is_rejection and names_temperature and bool(_UNSUPPORTED_PATTERN.search(f"{error.code} {error}"))
