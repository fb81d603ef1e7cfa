"""Seeds for requests to the `transformers` rollout, which make a sample independent of the order of arrival.

vLLM gets none: a seeded request needs its own generator there, which slows its sampler.
"""

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any

# A column of the prompts that the trainer sends to the agent loop.
PROMPT_SEED = "urlvr_prompt_seed"


def derive_seed(*components: object) -> int:
    """Return a 30-bit seed that depends only on the `repr` of `components`."""
    return int.from_bytes(hashlib.sha256(repr(components).encode()).digest()[:4]) >> 2


class SeedSequence:
    """Seeds by step and purpose, so that neither a resume nor another purpose's requests change them."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._counts: Counter[tuple[int, str]] = Counter()

    def generate_seeds(self, step: int, purpose: str, count: int) -> list[int]:
        """Return the next `count` seeds for `step` and `purpose`."""
        start = self._counts[step, purpose]
        self._counts[step, purpose] += count
        return [derive_seed(self._seed, step, purpose, index) for index in range(start, start + count)]


def add_rollout_seed(original: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `SingleTurnAgentLoop.run`: seed a rollout by its prompt's seed and its index in the group."""
    if args and PROMPT_SEED in kwargs:
        sampling_params, *other_args = args
        args = ({"seed": derive_seed(kwargs[PROMPT_SEED], kwargs["session_id"]), **sampling_params}, *other_args)
    return original(*args, **kwargs)
