"""Send single requests to an OpenAI-compatible server, and classify their failures.

Importing `openai` is slow, so import this module only where an endpoint is used.
"""

import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, override

import openai

from verl_urlvr.rewards import Generation

_CONNECT_TIMEOUT = 10
_MAX_MESSAGE_LENGTH = 300
# A shorter key is a placeholder such as EMPTY, which may also be a word in a completion.
_MIN_SECRET_LENGTH = 16


@dataclass(eq=False)
class RequestError(Exception):
    """A failed request. The message never contains the API key.

    Attributes:
        status: The HTTP status, or None if no response arrived.
        code: `error.code` of the response body.
        parameter: `error.param` of the response body.
        retry_after: The delay in seconds that the server requested.
    """

    message: str
    status: int | None = None
    code: str | None = None
    parameter: str | None = None
    retry_after: float | None = None

    def __str__(self) -> str:
        return self.message

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 and not self.is_billing_error

    @property
    def is_billing_error(self) -> bool:
        """OpenAI reports these with status 429, but waiting does not resolve them."""
        return self.code in ("insufficient_quota", "billing_not_active")

    @property
    def is_rejection(self) -> bool:
        """Whether the request itself is invalid, so that a retry would fail too."""
        return self.status is not None and 400 <= self.status < 500 and self.status not in (408, 409, 429)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds from `retry-after-ms` or `retry-after`, or None if neither is valid."""
    for name, units_per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            delay = float(headers.get(name, "")) / units_per_second
        except ValueError:
            continue
        if 0 <= delay < math.inf:
            return delay
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None


class _IsolatedOpenAI(openai.OpenAI):
    @property
    @override
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Exclude OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS, which configure another server."""
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


class ApiClient:
    """A thread-safe connection pool. Its methods send one request each, and raise `RequestError` on failure."""

    def __init__(self, base_url: str, api_key: str, timeout: float) -> None:
        self._api_key = api_key
        self._headers: dict[str, str | openai.Omit] = {"Authorization": f"Bearer {api_key}" if api_key else openai.omit}
        self._client = _IsolatedOpenAI(
            base_url=base_url,
            # Never sent, since `_headers` takes precedence. Without it the SDK requires OPENAI_API_KEY.
            api_key="unused",
            max_retries=0,
            timeout=openai.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT), pool=None),
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def close(self) -> None:
        """Close the connection pool."""
        self._client.close()

    def list_models(self) -> dict[str, dict[str, Any]]:
        """Return the server's model cards by model id."""
        body = self._send_request(self._client.models.with_raw_response.list)
        try:
            return {card["id"]: card for card in body["data"]}
        except (LookupError, TypeError):
            raise RequestError(f"the response is not a list of models: {self._format_body(body)}", 200) from None

    def create_completion(self, model: str, prompt: str, parameters: Mapping[str, Any]) -> Generation:
        """Return the completion of one user message. `parameters` are further fields of the request body."""
        method, messages = self._client.chat.completions.with_raw_response.create, [{"role": "user", "content": prompt}]
        body = self._send_request(method, model=model, messages=messages, extra_body=parameters)
        match body:
            case {"choices": [{"message": {"content": str() | None as content}} as choice, *_]}:
                # The content is null after a refusal, or if reasoning used all the tokens.
                text = content or ""
                if len(self._api_key) >= _MIN_SECRET_LENGTH:
                    text = self._redact_key(text)
                return Generation(text, truncated=choice.get("finish_reason") == "length")
        raise RequestError(f"the response is not a chat completion: {self._format_body(body)}", 200)

    def _send_request(self, method: Callable[..., Any], **arguments: Any) -> Any:
        # `from None` keeps the SDK's exceptions, whose messages are not redacted, out of tracebacks.
        try:
            return method(**arguments, extra_headers=self._headers).http_response.json()
        except openai.APIStatusError as error:
            match error.body:
                case {"message": str(detail)}:
                    message = self._format_body(detail)
                case body:
                    message = self._format_body(body or "")
            retry_after = parse_retry_after(error.response.headers)
            status = error.status_code
            raise RequestError(f"HTTP {status}: {message}", status, error.code, error.param, retry_after) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            raise RequestError(f"{type(cause).__name__}: {self._format_body(str(cause))}") from None
        except (ValueError, RecursionError) as error:
            raise RequestError(f"the response is not JSON ({type(error).__name__})", 200) from None

    def _format_body(self, body: object) -> str:
        text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
        return " ".join(self._redact_key(text).split())[:_MAX_MESSAGE_LENGTH]

    def _redact_key(self, text: str) -> str:
        """Servers echo a key that they reject, either verbatim or inside a JSON string."""
        if not self._api_key:
            return text
        return text.replace(json.dumps(self._api_key)[1:-1], self._api_key).replace(self._api_key, "[key]")
