"""Generate tasks that split a passage between two tokens, for `next_token` (RPT) and `information_gain` (RLP)."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

from verl_urlvr.data.chat import load_tokenizer
from verl_urlvr.errors import ConfigError

NEXT_TOKEN_PROMPT = """The text between the tags breaks off. Predict the token that comes next.

<text>{question}</text>

Weigh the likely continuations, then end with your prediction inside <answer></answer>. Write it exactly as the text \
would have it, with the space before it if there is one."""

THOUGHT_PROMPT = """The text between the tags breaks off.

<text>{question}</text>

Think about where it is going and what must come next. Do not repeat it."""

CONTINUATION_TOKENS = 32
_MIN_CONTEXT_TOKENS = 8
_TOP_TOKENS = 16


def find_token_ends(tokenizer: Any, text: str) -> list[int]:
    """Return the offsets in `text` at which a token ends, except for tokens that end inside a character."""
    spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    # Exclude the last token, which the text after the passage could have extended.
    return sorted({end for (_, end), (start, _) in itertools.pairwise(spans) if 0 < end <= start})


class EntropyModel:
    """Computes next-token entropies with a model whose tokenizer may differ from the policy's."""

    def __init__(self, model: str) -> None:
        from verl_urlvr.local.policy import LocalPolicy

        self._policy = LocalPolicy(model)

    def __call__(self, text: str) -> dict[int, float]:
        """Map each token's end offset to the entropy in nats of the 16 most likely next tokens, renormalized."""
        import torch

        tokenizer, model = self._policy.tokenizer, self._policy.model
        encoded = tokenizer(text, return_offsets_mapping=True, truncation=True, max_length=self._policy.context_length)
        with torch.inference_mode():
            logits = model(torch.tensor([encoded["input_ids"]], device=model.device), use_cache=False).logits[0]
            top_probabilities = logits.topk(min(_TOP_TOKENS, logits.shape[-1])).values.float().softmax(-1)
            entropies = torch.special.entr(top_probabilities).sum(-1).tolist()
        # If several tokens encode one character, the last one applies.
        return {end: entropy for (_, end), entropy in zip(encoded["offset_mapping"], entropies, strict=True)}


class TokenTaskGenerator:
    """Generates tasks at the token boundaries whose entropy is at least `min_entropy`.

    Raises:
        ConfigError: The tokenizer of `model` does not provide offsets.
    """

    def __init__(self, model: str, prompt: str, min_entropy: float, entropy_model: str | None) -> None:
        self.tokenizer, self.prompt, self.min_entropy = load_tokenizer(model), prompt, min_entropy
        if not self.tokenizer.is_fast:
            raise ConfigError(f"--model {model} does not provide token offsets. Use a model with a tokenizer.json.")
        self.entropy_model = EntropyModel(entropy_model or model) if min_entropy else None
        self.counts: Counter[str] = Counter()

    def generate_tasks(self, passage: str, count: int, rng: random.Random) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Yield up to `count` tasks, each as its prompt template, its visible text and the reward's columns."""
        ends = find_token_ends(self.tokenizer, passage)
        indices = list(range(_MIN_CONTEXT_TOKENS - 1, len(ends) - 1))
        self.counts["positions"] += len(indices)
        if self.entropy_model and indices:
            entropies = self.entropy_model(passage)
            retained = [index for index in indices if entropies.get(ends[index], 0) >= self.min_entropy]
            self.counts["positions below --min-entropy"] += len(indices) - len(retained)
            indices = retained
        for index in sorted(rng.sample(indices, min(count, len(indices)))):
            offset, target_ends = ends[index], ends[index + 1 : index + 1 + CONTINUATION_TOKENS]
            columns: dict[str, Any] = {"continuation": passage[offset : target_ends[-1]]}
            if self.prompt is NEXT_TOKEN_PROMPT:
                columns["boundaries"] = [end - offset for end in target_ends]
            yield self.prompt, passage[:offset], columns
