"""A tiny random chat model that needs no network."""

import string
from pathlib import Path

from verl_urlvr.tasks.tiny import build_tokenizer, write_model

CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
CONTEXT_LENGTH = 2048
MODEL_SETTINGS = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT_LENGTH,
    # At the default of 0.02 every distribution is nearly uniform, which hides an incorrect mask or position.
    "initializer_range": 0.2,
}


def make_model(directory: str | Path, seed: int = 0, tied: bool = False) -> Path:
    """Save a two-layer Llama with one token per character to `directory`, and return `directory`."""
    tokenizer = build_tokenizer(
        [*string.digits, *string.ascii_letters, *string.punctuation, " ", "\n"],
        r"[\s\S]",
        eos_token="<eos>",
        chat_template=CHAT_TEMPLATE,
        model_max_length=CONTEXT_LENGTH,
        clean_up_tokenization_spaces=False,
    )
    return write_model(directory, tokenizer, seed=seed, tie_word_embeddings=tied, **MODEL_SETTINGS)
