"""The input and output of generation. This module does not import torch, so that any process can forward them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from verl_urlvr.errors import ConfigError

FinishReason = Literal["stop", "length", "abort"]


@dataclass(frozen=True)
class Request:
    """Request one continuation of one prompt. The parameters have the same meaning as in vLLM.

    Raises:
        ConfigError: A parameter is out of range.
    """

    prompt_ids: Sequence[int]
    max_tokens: int
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int = -1
    """0 and -1 keep every token."""
    repetition_penalty: float = 1.0
    seed: int | None = None
    """None samples a seed from torch's global generator."""
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    stop: Sequence[str] = ()
    min_p: float = 0.0
    min_tokens: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    allowed_token_ids: Sequence[int] | None = None
    prompt_logprobs: int | None = None
    """0 scores the prompt's own tokens; k lists the k most probable tokens at each prompt position."""
    raw_logprobs: bool = False
    """Report the model's own log-probs, from before penalties, temperature and truncation."""

    def __post_init__(self) -> None:
        rules = {
            "prompt_ids": (len(self.prompt_ids) > 0, "at least one token"),
            "max_tokens": (self.max_tokens >= 1, "at least 1"),
            "temperature": (0 <= self.temperature < float("inf"), "finite and at least 0"),
            "top_p": (0 < self.top_p <= 1, "above 0 and at most 1"),
            "top_k": (isinstance(self.top_k, int) and self.top_k >= -1, "a positive integer, or -1 for no limit"),
            "repetition_penalty": (0 < self.repetition_penalty < float("inf"), "finite and above 0"),
            "stop": (not isinstance(self.stop, str) and all(self.stop), "a list of non-empty strings"),
            "min_p": (0 <= self.min_p <= 1, "from 0 to 1"),
            "min_tokens": (0 <= self.min_tokens <= self.max_tokens, "from 0 to max_tokens"),
            "presence_penalty": (-2 <= self.presence_penalty <= 2, "from -2 to 2"),
            "frequency_penalty": (-2 <= self.frequency_penalty <= 2, "from -2 to 2"),
            "allowed_token_ids": (self.allowed_token_ids is None or len(self.allowed_token_ids) > 0, "not empty"),
            "prompt_logprobs": (self.prompt_logprobs is None or self.prompt_logprobs >= 0, "at least 0"),
        }
        for name, (is_valid, requirement) in rules.items():
            if not is_valid:
                raise ConfigError(f"{name}={getattr(self, name)!r} is invalid: it must be {requirement}.")

    def check_vocabulary(self, vocabulary_size: int) -> None:
        """Raise ConfigError if a token id is negative, or is not below `vocabulary_size`."""
        for name in ("prompt_ids", "stop_token_ids", "logit_bias", "allowed_token_ids"):
            for token in getattr(self, name) or ():
                if not 0 <= token < vocabulary_size:
                    raise ConfigError(
                        f"{name} has {token}, outside the vocabulary of {vocabulary_size}. Use the model's tokenizer."
                    )


@dataclass(frozen=True)
class Completion:
    """Store the sampled tokens, including the stop token, and the log-prob of each."""

    token_ids: list[int]
    log_probs: list[float]
    finish_reason: FinishReason = "length"
    prompt_log_probs: list[dict[int, float]] | None = None
    """If requested: token id -> log-prob, most probable first, for each prompt position after the first."""
