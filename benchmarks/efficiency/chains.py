r"""A multi-step task with responses of 55 to 65 tokens, and a small model that solves about half of its problems.

A problem applies 10 to 12 operations to a number, modulo 31. With two operations:

    =7 a+3 b*4 c?     ->     so a:+3(7)=10 then b:*4(10)=9 next c:?\boxed{9}

Each step starts with a random connective, so no two responses are equal. The pretraining text has no error: pretraining
stops early, and one wrong step changes the answer.
"""

import random
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch.optim import swa_utils

from benchmarks.plain_grpo import apply_gradients
from verl_urlvr.data import Problem
from verl_urlvr.tasks import arithmetic, tiny

MODULUS, MIN_LENGTH, MAX_LENGTH = 31, 10, 12
TARGET_ACCURACY = 0.5

_CONNECTIVES = (" so", " then", " next", " now")
_OPERATIONS = [f"{sign}{operand}" for sign in "+-*" for operand in range(2, 10)]
_STEP_NAMES = [f" {letter}" for letter in string.ascii_lowercase[: MAX_LENGTH + 1]]
_BATCH_SIZE, _CONTEXT_LENGTH, _MAX_STEPS = 24, 256, 4000


@dataclass(frozen=True)
class Chain:
    """A problem's prompt, one correct response, and the answer."""

    prompt: str
    response: str
    answer: int

    @classmethod
    def generate(cls, rng: random.Random) -> Self:
        value, length = rng.randrange(MODULUS), rng.randint(MIN_LENGTH, MAX_LENGTH)
        prompt, response = f"={value}", ""
        for name in _STEP_NAMES[:length]:
            operation = rng.choice(_OPERATIONS)
            result = (value * int(operation[1]) if operation[0] == "*" else value + int(operation)) % MODULUS
            prompt += name + operation
            response += f"{rng.choice(_CONNECTIVES)}{name}:{operation}({value})={result}"
            value = result
        name = _STEP_NAMES[length]
        return cls(f"{prompt}{name}?", f"{response}{rng.choice(_CONNECTIVES)}{name}:?\\boxed{{{value}}}", value)

    def to_problem(self) -> Problem:
        return replace(arithmetic.build_problem(self.prompt, self.answer), source="chains")


def generate_chains(split: str, count: int) -> list[Chain]:
    """Return the first `count` chains of `split`. There are over 10^15, so splits do not overlap."""
    rng = random.Random(split)
    return [Chain.generate(rng) for _ in range(count)]


TRAINING, HELD_OUT = generate_chains("train", 1024), generate_chains("val", 256)


def compute_log_probs(model: Any, tokenizer: Any, chains: Sequence[Chain]) -> torch.Tensor:
    """Return each chain's log-probability of a response whose steps are all correct, with any connectives."""
    ids = tokenizer([c.prompt + c.response + tiny.EOS for c in chains], padding=True, return_tensors="pt").input_ids
    log_probs, targets = model(ids[:, :-1], use_cache=False).logits.log_softmax(-1), ids[:, 1:]
    connective_ids = torch.tensor(tokenizer.convert_tokens_to_ids(_CONNECTIVES))
    is_connective = torch.isin(targets, connective_ids)
    values = log_probs.gather(2, targets[..., None])[..., 0]
    if not model.training:
        values = torch.where(is_connective, log_probs[..., connective_ids].logsumexp(-1), values)
    return (values * (is_connective.cumsum(1) > 0) * (targets != tokenizer.pad_token_id)).sum(1)


@torch.no_grad()
def compute_accuracy(model: Any, tokenizer: Any, chains: Sequence[Chain]) -> float:
    return float(compute_log_probs(model.eval(), tokenizer, chains).exp().mean())


def _build_tokenizer() -> Any:
    tokens = [*_CONNECTIVES, "?", *_OPERATIONS]
    tokens += [name + suffix for name in _STEP_NAMES for suffix in (":", "?", *_OPERATIONS)]
    tokens += [form % number for form in ("(%d)", "=%d", r"\boxed{%d}") for number in range(MODULUS)]
    pattern = r"\\boxed\{\d+\}|[-+*=]\d+|\(\d+\)|\?| [a-z](?::|\?|[-+*]\d)| [a-z]+"
    return tiny.build_tokenizer(tokens, pattern, model_max_length=_CONTEXT_LENGTH)


def pretrain_model(directory: Path, seed: int) -> None:
    """Save a two-layer Llama as soon as it reaches `TARGET_ACCURACY`.

    The weights are a moving average, since any small update would improve weights that have the optimizer's noise.
    """
    tokenizer, rng = _build_tokenizer(), random.Random(seed)
    test_chains = generate_chains("pretraining", 64)

    def train(model: Any) -> None:
        optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3, betas=(0.9, 0.98), weight_decay=0.1, fused=True)
        average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.95))
        for step in range(1, _MAX_STEPS + 1):
            chains = [Chain.generate(rng) for _ in range(_BATCH_SIZE)]
            (-compute_log_probs(model, tokenizer, chains).mean()).backward()
            apply_gradients(model, optimizer)
            average.update_parameters(model)
            if step % 5 == 0 and (accuracy := compute_accuracy(average, tokenizer, test_chains)) >= TARGET_ACCURACY:
                print(f"Accuracy is {accuracy:.3f} after {step} steps.")
                model.load_state_dict(average.module.state_dict())
                return
        raise RuntimeError(f"Accuracy is below {TARGET_ACCURACY} after {_MAX_STEPS} steps. Use another --seed.")

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    settings = {"max_position_embeddings": _CONTEXT_LENGTH, "initializer_range": 0.1, **sizes}
    tiny.write_model(directory, tokenizer, train, seed=seed, **settings)
