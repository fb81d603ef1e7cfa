"""Text embeddings, from a sentence-transformers model in this process."""

import functools
import importlib.util
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from verl_urlvr.errors import ConfigError


def require_sentence_transformers() -> None:
    """Raise ConfigError if sentence-transformers is not installed."""
    if importlib.util.find_spec("sentence_transformers") is None:
        raise ConfigError(
            "urlvr.embedding_model_path requires sentence-transformers, which is not installed. "
            "Run: pip install sentence-transformers"
        )


@functools.lru_cache(maxsize=1)
def load_embedding_model(model: str, device: str) -> Any:
    """Load a model directory or a Hugging Face name onto `device`.

    Raises:
        ConfigError: sentence-transformers is not installed, or the model cannot be loaded there.
    """
    require_sentence_transformers()
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(os.path.expanduser(model), device=device)
    except (OSError, ValueError, RuntimeError, AssertionError) as error:  # A torch without CUDA raises AssertionError.
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"urlvr.embedding_model_path={model} cannot be loaded on urlvr.embedding_device={device} ({cause}). Use a "
            "model directory or a Hugging Face name, and a device that the trainer's process can see."
        ) from error


def embed_texts(model: str, device: str, texts: Sequence[str], batch_size: int) -> np.ndarray:
    """Return a unit vector in float64 for each of `texts`. Equal texts get exactly equal vectors."""
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    encoded = load_embedding_model(model, device).encode(list(rows), batch_size=batch_size, show_progress_bar=False)
    vectors = np.asarray(encoded, np.float64)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=np.finfo(np.float64).tiny)
    return vectors[[rows[text] for text in texts]]
