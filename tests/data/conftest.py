import json
import string

import pytest


@pytest.fixture
def save_file(tmp_path):
    """Return a function that writes text or bytes unchanged, and a list of rows as JSONL."""

    def write_file(content, name="problems.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def make_tokenizer():
    """Return a factory of tokenizers with one token per character, so that token counts equal text lengths."""
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    def build_tokenizer(chat_template="{% for m in messages %}[{{ m.content }}]{% endfor %}>", eos_token="<|im_end|>"):
        vocabulary = {character: index for index, character in enumerate(string.printable)}
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE(vocabulary, [])), eos_token=eos_token)
        tokenizer.chat_template = chat_template
        return tokenizer

    return build_tokenizer


@pytest.fixture
def model_directory(make_tokenizer, tmp_path):
    """Return a tokenizer directory whose chat template adds three tokens to a prompt."""
    make_tokenizer().save_pretrained(tmp_path / "tiny")
    return str(tmp_path / "tiny")


@pytest.fixture
def offline_datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return datasets
