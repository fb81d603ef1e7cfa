"""Read a model's config."""

import os
from typing import Any

from verl_urlvr.errors import ConfigError
from verl_urlvr.utils.optional_packages import require_model_packages


def load_config(model: str, trust_remote_code: bool = False) -> Any:
    """Load the `transformers` config of a model directory or a Hugging Face name, or raise ConfigError."""
    with require_model_packages("Loading a model"):
        from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(os.path.expanduser(model), trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        hint = "Use a model directory or a Hugging Face name."
        raise ConfigError(f"model={model!r} cannot be loaded ({cause}). {hint}") from error


def get_context_length(config: Any) -> int:
    """Return the maximum number of tokens in a prompt and its response."""
    return int(config.get_text_config().max_position_embeddings)


def get_eos_token_ids(*sources: Any) -> list[int]:
    """Return the sorted EOS token ids of all `sources`: tokenizers, generation configs or model configs."""
    configured_ids = [getattr(source, "eos_token_id", None) for source in sources]
    id_lists = (ids if isinstance(ids, list | tuple) else [ids] for ids in configured_ids)
    return sorted({token for ids in id_lists for token in ids if token is not None})
