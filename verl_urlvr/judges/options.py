"""The options that all rewards with a judge share."""

from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from verl_urlvr.errors import ConfigError
from verl_urlvr.judges.verdicts import find_placeholders
from verl_urlvr.rewards.contract import Need, Options, RunLimits

API_KEY_VARIABLE = "URLVR_JUDGE_API_KEY"
# A margin for the chat template, and for text that has more tokens when it is encoded again.
_MARGIN_TOKENS = 64
_MAX_FILE_BYTES = 1 << 20
_MIN_DEFAULT_TOKENS, _MAX_DEFAULT_TOKENS = 256, 4096


class JudgeOptions(Options):
    """The options of a judge. A subclass overrides `count_judge_input_tokens`, and may override `has_judge`.

    The teacher is the judge if `get_teacher_kind` selects one.
    """

    judge_prompt: str | None = None
    """A custom prompt for the judge, with the reward's placeholders in braces."""
    judge_prompt_file: str | None = None
    """A text file that contains the custom prompt."""
    judge_tokens: PositiveInt | None = None
    """The judge's token limit. By default twice the response's, from 256 to 4,096; for an endpoint 4,096."""
    judge_stops_at_verdict: bool = True
    """End a reply at the first line that ends with a boxed True or False, outside reasoning. Not for endpoints."""
    judge_temperature: NonNegativeFloat = 0.5
    """The judge's sampling temperature."""
    judge_verdicts: PositiveInt = 1
    """Verdicts per case. The score is their mean."""
    judge_soft: bool = False
    """Score by the judging model's P(yes) / (P(yes) + P(no)) at the position of its verdict."""
    judge_retries: NonNegativeInt = 2
    """Retries after a server error, a timeout or an unparsable verdict. Rate limits do not consume them."""
    judge_url: str | None = None
    """An OpenAI-compatible endpoint, such as http://HOST:8000/v1. Without one, the policy is the judge."""
    judge_model: str | None = None
    """The endpoint's model; by default the only one that it serves."""
    judge_key_file: str | None = None
    """A file that contains the endpoint's API key; by default the key is read from URLVR_JUDGE_API_KEY, if set."""
    judge_timeout: PositiveFloat = 600.0
    """Seconds to wait for the endpoint's reply."""
    judge_rate_limit_timeout: PositiveFloat = 600.0
    """Seconds to retry rate-limited requests while no request succeeds."""
    judge_concurrency: PositiveInt = 64
    """The maximum number of concurrent requests to the endpoint."""

    @model_validator(mode="after")
    def _validate_options(self) -> "JudgeOptions":
        # Not a field validator, whose error message would repeat a URL that may contain a secret.
        if self.judge_url is not None:
            url = urlsplit(self.judge_url)
            if "@" in url.netloc or url.query or url.fragment:
                raise ValueError(
                    "urlvr.judge_url contains a password or a query, and the config is logged. Remove them, "
                    f"and provide the key through {API_KEY_VARIABLE} or urlvr.judge_key_file"
                )
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("urlvr.judge_url is not an HTTP address. Use the form http://HOST:8000/v1")
            if self.judge_soft:
                raise ValueError(
                    "urlvr.judge_soft needs the actor's probabilities, but with urlvr.judge_url the actor is not the "
                    "judge. Remove one of them; urlvr.judge_verdicts gives graded scores with an endpoint"
                )
        elif self.judge_model or self.judge_key_file:
            raise ValueError("urlvr.judge_model and urlvr.judge_key_file require an endpoint. Set urlvr.judge_url")
        if self.judge_prompt is not None and self.judge_prompt_file is not None:
            raise ValueError("urlvr.judge_prompt and urlvr.judge_prompt_file are both set. Remove one")
        if self.judge_verdicts > 1 and self.judge_temperature == 0:
            raise ValueError("urlvr.judge_temperature=0 makes all urlvr.judge_verdicts identical. Increase it")
        return self

    def has_judge(self) -> bool:
        """Return whether the reward calls the judge with these options."""
        return True

    def get_max_tokens(self, response_length: int) -> int:
        """Return the judge's token limit in a run whose responses have up to `response_length` tokens."""
        if self.judge_tokens or self.judge_url:  # Another model may reason for longer than the policy does.
            return self.judge_tokens or _MAX_DEFAULT_TOKENS
        return min(max(2 * response_length, _MIN_DEFAULT_TOKENS), _MAX_DEFAULT_TOKENS)

    def count_judge_input_tokens(self, limits: RunLimits) -> int:
        """Return an upper bound on the token count of a filled prompt, assuming at least one byte per token."""
        return len(self.get_prompt("").encode()) + limits.prompt_length + limits.response_length

    def get_needs(self) -> set[Need]:
        if self.judge_url or not self.has_judge():
            return set()
        return {"generate", "score"} if self.judge_soft else {"generate"}

    def get_prompt(self, default: str, *required: Collection[str]) -> str:
        """Return the user's prompt, or else `default`.

        Raises:
            ConfigError: The user's prompt has no placeholder from one of the collections in `required`.
        """
        prompt = read_option_file("judge_prompt_file", self.judge_prompt_file) or self.judge_prompt
        if prompt is None:
            return default
        for names in required:
            if find_placeholders(prompt).isdisjoint(names):
                expected = " or ".join(f"{{{name}}}" for name in names)
                raise ConfigError(f"urlvr.judge_prompt has no {expected}. Add the placeholder, which the judge needs.")
        return prompt

    def check_limits(self, limits: RunLimits) -> None:
        if not self.has_judge():
            return
        self.count_judge_input_tokens(limits)  # Reads the prompt, which validates it.
        if self.judge_url is None:
            self.check_context_length(limits, limits.context_length, "actor_rollout_ref.rollout.max_model_len")

    def check_context_length(self, limits: RunLimits, context_length: int, setting: str) -> None:
        """Raise ConfigError if the judge's input and output can exceed `context_length`, which `setting` controls."""
        input_tokens = self.count_judge_input_tokens(limits) + _MARGIN_TOKENS
        if input_tokens + (max_tokens := self.get_max_tokens(limits.response_length)) > context_length:
            hint = f"urlvr.judge_tokens to {context_length - input_tokens} or " if context_length > input_tokens else ""
            raise ConfigError(
                f"urlvr.judge_tokens={max_tokens} plus up to {input_tokens} input tokens exceeds the judge's "
                f"context of {context_length}. Decrease {hint}data.max_response_length, or increase {setting} if the "
                "model allows it."
            )


def read_option_file(name: str, file: str | None) -> str | None:
    """Return the text of `file`, the value of `urlvr.<name>`, or None if it is None.

    Raises:
        ConfigError: The file is unreadable, empty, too large or not UTF-8. The message omits `file`, which may be an
            API key that was passed by mistake.
    """
    if file is None:
        return None
    try:
        with Path(file).expanduser().open("rb") as stream:
            content = stream.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        message = f"urlvr.{name} cannot be read ({error.strerror}). Use an absolute path that every node can read."
        raise ConfigError(message) from None
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
    if not text or len(content) > _MAX_FILE_BYTES or "\ufffd" in text or "\0" in text:
        raise ConfigError(f"urlvr.{name} names a file that is empty, over 1 MiB or not UTF-8 text.")
    return text
