"""Advantage transforms, samplers and losses, which combine with any reward. Each is a subclass of its own options."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from verl_urlvr.errors import MissingInputError
from verl_urlvr.rewards.contract import Group, Options, RunLimits

if TYPE_CHECKING:
    from torch import Tensor

ADVANTAGE_TRANSFORMS: dict[str, type["AdvantageTransform"]] = {}
SAMPLERS: list[type["Sampler"]] = []
LOSSES: dict[str, type["Loss"]] = {}

# A sampler may store a dictionary of counts under this key of an output's `extra_fields`.
SAMPLER_COUNTS = "urlvr_counts"


class AdvantageTransform(Options, ABC):
    """Changes advantages after verl's estimator. `urlvr.advantage=NAME` selects one."""

    def reads_answer_tokens(self) -> bool:
        """Return whether the transform reads `Rollout.answer_tokens`, which is otherwise not computed."""
        return False

    @abstractmethod
    def transform_advantages(self, advantages: list[np.ndarray], group: Group) -> list[np.ndarray]:
        """Return new advantages for a group's rollouts, one value per token."""


class EngineOutput(Protocol):
    """The fields of verl's `TokenOutput` that a sampler may read and change."""

    token_ids: list[int]
    log_probs: Any
    extra_fields: dict[str, Any]


class Engine(Protocol):
    """The rollout engine, as a sampler uses it."""

    limits: RunLimits
    temperature: float

    async def generate_tokens(
        self, prompt_ids: Sequence[int], *, route: int, seed_key: tuple[object, ...], **sampling_params: Any
    ) -> EngineOutput:
        """Send one request, with `sampling_params` over training's own.

        Requests with one `route` reach one server, and so its prefix cache. `seed_key` must be unique per request.
        """


class Sampler(Options, ABC):
    """Generates the rollouts of one training prompt together."""

    @abstractmethod
    def is_enabled(self) -> bool:
        """Return whether these option values select the sampler."""

    @abstractmethod
    def create_rollouts(self, prompt_ids: list[int], engine: Engine) -> Sequence[Awaitable[EngineOutput]]:
        """Return `engine.limits.rollouts` awaitables, in the order of the rollouts' indexes."""

    def compute_metrics(self, counts: Counter[str]) -> dict[str, float]:
        """Return a step's metrics from the sum of its rollouts' `SAMPLER_COUNTS`."""
        return dict(counts)


@dataclass(frozen=True, kw_only=True)
class TokenBatch:
    """The tokens of one response during the update. Every tensor has one row per token, at the sampling temperature.

    Attributes:
        token_ids: The response's tokens.
        log_probs: Their log-probs under the policy being updated, with a gradient.
        old_log_probs: Their log-probs before the step's first update.
        advantages: The final advantages, through which a reward can pass any value per token.
        old_entropy: The whole batch's `actor/entropy` before the step's first update. None in verl's bypass mode.
    """

    token_ids: "Tensor"
    log_probs: "Tensor"
    old_log_probs: "Tensor"
    advantages: "Tensor"
    optional_logits: "Tensor | None" = None
    optional_teacher_logits: "Tensor | None" = None
    old_entropy: float | None = None

    @property
    def logits(self) -> "Tensor":
        """The policy's float32 logits, divided by the temperature, with a gradient."""
        if self.optional_logits is None:
            raise MissingInputError("This loss uses the logits. Return True from its reads_logits().")
        return self.optional_logits

    @property
    def teacher_logits(self) -> "Tensor":
        """The teacher's float32 logits, divided by the temperature."""
        if self.optional_teacher_logits is None:
            raise MissingInputError('This loss uses the teacher. Return {"teacher"} from its get_needs().')
        return self.optional_teacher_logits


class Loss(Options, ABC):
    """Replaces the policy-gradient term of verl's loss. `urlvr.loss=NAME` or a reward's options select one."""

    def reads_logits(self) -> bool:
        """Return whether the loss reads `TokenBatch.logits`. A loss that needs "teacher" gets both models' logits."""
        return "teacher" in self.get_needs()

    def get_max_tokens(self) -> int | None:
        """Return the number of leading tokens of a response that are trained on, or None for all."""
        return None

    @abstractmethod
    def compute_token_losses(self, tokens: TokenBatch) -> "Tensor":
        """Return one loss per token, which verl's `loss_agg_mode` aggregates. It may be called twice per response."""


def register_loss[T: Loss](name: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that makes a loss available as `urlvr.loss=name`."""

    def register_class(loss_class: type[T]) -> type[T]:
        LOSSES[name] = loss_class
        return loss_class

    return register_class


def register_advantage[T: AdvantageTransform](name: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that makes a transform available as `urlvr.advantage=name`."""

    def register_class(transform_class: type[T]) -> type[T]:
        ADVANTAGE_TRANSFORMS[name] = transform_class
        return transform_class

    return register_class


def register_sampler[T: Sampler](sampler_class: type[T]) -> type[T]:
    """Make a sampler's options available under `urlvr.*`."""
    SAMPLERS.append(sampler_class)
    return sampler_class
