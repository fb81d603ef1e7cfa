"""Convert verl's calls to a vLLM server into requests and back, with that server's defaults and validation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from verl_urlvr.errors import ConfigError
from verl_urlvr.local.request import Completion, Request

# vLLM's limits. It clamps a smaller positive temperature to the minimum, and rejects one above the maximum.
MAX_LOGPROBS = 20
MAX_TEMPERATURE = 2.0
MIN_TEMPERATURE = 0.01

# The sampling parameters that are passed to `Request` by name.
PARAMETERS = frozenset(field.name for field in fields(Request)) - {"prompt_ids", "max_tokens", "raw_logprobs"}
# These affect only vLLM's text output, which verl discards.
IGNORED_PARAMETERS = ("include_stop_str_in_output", "spaces_between_special_tokens")


@dataclass(frozen=True)
class ServerOptions:
    """The part of verl's rollout and model configs that the server reads."""

    prompt_length: int
    response_length: int
    max_model_len: int
    vocabulary_size: int
    seed: int = 0
    full_determinism: bool = False
    repetition_penalty: float = 1.0
    ignore_eos: bool = False
    raw_logprobs: bool = False


def build_request(prompt_ids: Sequence[int], sampling_params: dict[str, Any], options: ServerOptions) -> Request:
    """Validate verl's `sampling_params`, and apply the server's defaults and length limits.

    Raises:
        ConfigError: The prompt fills the context, or a parameter is out of range.
        TypeError: A parameter is unknown or has the wrong type.
    """
    remaining_tokens = options.max_model_len - len(prompt_ids)
    if remaining_tokens < 1:
        raise ConfigError(
            f"A prompt of {len(prompt_ids)} tokens fills the context of {options.max_model_len}. "
            "Shorten it or increase actor_rollout_ref.rollout.max_model_len."
        )
    params = {name: value for name, value in sampling_params.items() if name not in ("logprobs", *IGNORED_PARAMETERS)}
    default_length = min(options.response_length, options.prompt_length + options.response_length - len(prompt_ids))
    max_tokens = params.pop("max_tokens" if "max_tokens" in params else "max_new_tokens", default_length)
    if unknown := sorted(params.keys() - PARAMETERS):
        raise TypeError(
            f"The transformers rollout has no sampling parameter {', '.join(unknown)}. "
            f"It takes max_tokens or max_new_tokens, logprobs, {', '.join(sorted(PARAMETERS))}."
        )
    _check_vllm_limits(params)
    params.setdefault("repetition_penalty", options.repetition_penalty)
    params.setdefault("ignore_eos", options.ignore_eos)
    if options.full_determinism:
        params.setdefault("seed", options.seed)
    _normalize_parameters(params)
    max_tokens = max(1, min(max_tokens, remaining_tokens))
    request = Request(tuple(map(int, prompt_ids)), max_tokens, raw_logprobs=options.raw_logprobs, **params)
    request.check_vocabulary(options.vocabulary_size)
    return request


def _check_vllm_limits(params: dict[str, Any]) -> None:
    """Reject values that `generate` supports but vLLM does not, so that a CPU run fails as a GPU run would."""
    for name, limit in (("temperature", MAX_TEMPERATURE), ("prompt_logprobs", MAX_LOGPROBS)):
        if (params.get(name) or 0) > limit:
            raise ConfigError(f"{name}={params[name]} exceeds vLLM's limit. Use at most {limit}.")
    for name in ("stop", "stop_token_ids"):
        if not isinstance(params.get(name), list | str | None):
            raise TypeError(f"{name} is a {type(params[name]).__name__}, which vLLM rejects. Pass a list.")


def _normalize_parameters(params: dict[str, Any]) -> None:
    """Convert each alternative form that vLLM accepts to the canonical one, in place."""
    if 0 < params.get("temperature", 1) < MIN_TEMPERATURE:
        params["temperature"] = MIN_TEMPERATURE
    if params.get("seed") == -1:
        params["seed"] = None
    stop = params.get("stop")
    params["stop"] = (stop,) if isinstance(stop, str) else tuple(stop or ())
    params["stop_token_ids"] = tuple(params.get("stop_token_ids") or ())
    params["logit_bias"] = params.get("logit_bias") or {}
    if params.get("prompt_logprobs") is True:
        params["prompt_logprobs"] = 1


def build_output(request: Request, completion: Completion, logprobs: bool, global_steps: int | None) -> dict[str, Any]:
    """Return the fields of verl's TokenOutput. As with vLLM, both a stop and a truncation are "completed"."""
    extra: dict[str, Any] = {"global_steps": global_steps, "num_cached_tokens": None}
    if request.prompt_logprobs is not None and completion.prompt_log_probs is not None:
        # Entry i describes token i + 1, and the last entry is a placeholder.
        width = max(request.prompt_logprobs, 1)
        extra["prompt_ids"] = [*(list(entry) for entry in completion.prompt_log_probs), [0] * width]
        extra["prompt_logprobs"] = [*(list(entry.values()) for entry in completion.prompt_log_probs), [0.0] * width]
    return {
        "token_ids": completion.token_ids,
        "log_probs": completion.log_probs if logprobs else None,
        "stop_reason": "aborted" if completion.finish_reason == "abort" else "completed",
        "extra_fields": extra,
    }
