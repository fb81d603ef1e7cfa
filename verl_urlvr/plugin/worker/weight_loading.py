"""Read a saved model's weights, one tensor at a time, under the names that a rollout engine loads."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verl_urlvr.errors import ConfigError

_SINGLE_FILE, _INDEX_FILE = "model.safetensors", "model.safetensors.index.json"


def find_weight_files(model: str) -> list[str]:
    """Return the paths of the safetensors files of `model`, a directory or a Hugging Face name.

    Raises:
        ConfigError: One of the files is missing.
    """
    from transformers.utils import cached_file

    def find_file(name: str) -> str | None:
        try:
            return cached_file(model, name)
        except OSError:
            return None

    index = find_file(_INDEX_FILE)
    names = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values())) if index else [_SINGLE_FILE]
    files = []
    for name in names:
        if (file := find_file(name)) is None:
            raise ConfigError(
                f"model={model!r} has no {name}, from which the rollout engine loads it. Load the model with "
                "transformers and save it again with save_pretrained."
            )
        files.append(file)
    return files


def read_weights(model: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and the tensor of each weight of `model`."""
    from safetensors import safe_open

    for path in find_weight_files(model):
        with safe_open(path, "pt") as file:
            for name in file.offset_keys():
                yield name, file.get_tensor(name)
