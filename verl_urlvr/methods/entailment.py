"""Whether two answers entail each other, according to a classifier trained on natural language inference."""

import functools
import os
from collections.abc import Sequence
from itertools import compress
from typing import Any

from verl_urlvr.errors import ConfigError
from verl_urlvr.local.model import load_config
from verl_urlvr.utils.optional_packages import require_model_packages

_BATCH_SIZE = 32
_MAX_TOKENS = 512


@functools.cache
def get_entailment_label(model: str) -> int:
    """Return the class that means entailment, from the model's config.

    Raises:
        ConfigError: The model has no such class.
    """
    labels = load_config(model).id2label
    for index, name in labels.items():
        if name.lower().startswith("entail"):
            return int(index)
    raise ConfigError(
        f"urlvr.entailment_model={model} has the labels {list(labels.values())!r:.200}, and none is entailment. "
        "Use a model trained on MNLI, such as facebook/bart-large-mnli."
    )


def check_mutual_entailment(model: str, device: str, cases: Sequence[tuple[str, str, str]]) -> list[bool]:
    """Return, for each (question, first, second), whether each answer entails the other, given the question."""
    forward = _check_entailment(model, device, cases)
    reversed_cases = [(question, second, first) for question, first, second in compress(cases, forward)]
    backward = iter(_check_entailment(model, device, reversed_cases))
    return [is_entailed and next(backward) for is_entailed in forward]


def _check_entailment(model: str, device: str, cases: Sequence[tuple[str, str, str]]) -> list[bool]:
    with require_model_packages("urlvr.equivalence=entailment"):
        import torch

    entailment_label = get_entailment_label(model)
    tokenizer, classifier = _load_classifier(model, device)
    settings = {"padding": True, "truncation": True, "max_length": min(tokenizer.model_max_length, _MAX_TOKENS)}
    # Batches of similar lengths need little padding.
    order = sorted(range(len(cases)), key=lambda index: sum(map(len, cases[index])))
    verdicts: dict[int, bool] = {}
    for start in range(0, len(order), _BATCH_SIZE):
        indexes = order[start : start + _BATCH_SIZE]
        premises, hypotheses = ([f"{cases[n][0].strip()} {cases[n][side]}".strip() for n in indexes] for side in (1, 2))
        inputs = tokenizer(premises, hypotheses, return_tensors="pt", **settings)
        with torch.inference_mode():
            predictions = classifier(**inputs.to(device)).logits.argmax(-1)
        verdicts.update(zip(indexes, (predictions == entailment_label).tolist(), strict=True))
    return [verdicts[index] for index in range(len(cases))]


@functools.lru_cache(maxsize=1)
def _load_classifier(model: str, device: str) -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    path = os.path.expanduser(model)
    # Truncate from the left, so that a long question never removes the answer. An answer's "</s>" stays text.
    tokenizer = AutoTokenizer.from_pretrained(path, truncation_side="left", split_special_tokens=True)
    return tokenizer, AutoModelForSequenceClassification.from_pretrained(path).to(device).eval()
