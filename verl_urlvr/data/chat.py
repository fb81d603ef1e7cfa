"""Select a model's chat template, and count the tokens of prompts."""

import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verl_urlvr.data.problem import Messages
from verl_urlvr.errors import ConfigError
from verl_urlvr.utils.optional_packages import require_model_packages

STYLES = ("auto", "chat", "base")

# No single quote or backslash, so that it survives a shell and Hydra's override grammar.
PLAIN_CHAT_TEMPLATE = (
    '{{ bos_token or "" }}{% for message in messages %}{{ message.content }}'
    '{% if not loop.last %}{{ "%c%c" | format(10, 10) }}{% endif %}{% endfor %}'
)

_BATCH_SIZE = 256


def check_style(style: str) -> None:
    """Raise ConfigError unless `style` is one of `STYLES`."""
    if style not in STYLES:
        raise ConfigError(f"style={style!r} is unknown. Use one of {', '.join(STYLES)}.")


@functools.lru_cache(maxsize=4)
def load_tokenizer(model: str) -> Any:
    """Load the tokenizer of a model directory or a Hugging Face name, or raise ConfigError."""
    with require_model_packages("Loading a tokenizer", "transformers"):
        from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(os.path.expanduser(model), trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"Cannot load the tokenizer of model={model!r} ({cause}). Use a model directory or a Hugging Face name."
        ) from error


def get_chat_template(tokenizer_or_model: Any, style: str = "auto") -> str | None:
    """Return the value for verl's `data.apply_chat_template_kwargs.chat_template`, or None for the model's own.

    Raises:
        ConfigError: `style` is unknown, or is `chat` for a tokenizer without a chat template.
    """
    check_style(style)
    if style == "base":
        return PLAIN_CHAT_TEMPLATE
    is_name = isinstance(tokenizer_or_model, str | os.PathLike)
    tokenizer = load_tokenizer(os.fspath(tokenizer_or_model)) if is_name else tokenizer_or_model
    if style == "auto":
        return PLAIN_CHAT_TEMPLATE if _is_base_model(tokenizer) else None
    if not tokenizer.chat_template:
        raise ConfigError(f"style='chat', but {tokenizer.name_or_path} has no chat template. Use --style base.")
    return None


def _is_base_model(tokenizer: Any) -> bool:
    if not tokenizer.chat_template:
        return True
    words = set(re.split(r"[^a-z]+", Path(tokenizer.name_or_path).name.lower()))
    if words & {"instruct", "chat"}:
        return False
    # Qwen's base checkpoints include the ChatML template, but their EOS token ends a document and not a turn.
    return "base" in words or ("<|im_end|>" in str(tokenizer.chat_template) and tokenizer.eos_token == "<|endoftext|>")


def count_tokens(
    tokenizer: Any, prompts: Iterator[Messages], chat_template: str | None, **template_kwargs: Any
) -> Iterator[int]:
    """Yield the length of each prompt, tokenized by the call that verl's dataset and agent loop both make.

    Raises:
        ConfigError: The chat template rejects a prompt.
    """
    from jinja2 import TemplateError

    for batch in itertools.batched(prompts, _BATCH_SIZE):
        try:
            token_ids = tokenizer.apply_chat_template(
                list(batch),
                chat_template=chat_template,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=False,
                tokenizer_kwargs={"verbose": False},
                **template_kwargs,
            )
        except TemplateError as error:
            raise ConfigError(
                f"The chat template of {tokenizer.name_or_path} rejects these prompts ({error}). "
                "Change their roles, or use --style base."
            ) from error
        yield from map(len, token_ids)
