"""The sharpening mechanism: the effect on a policy of ideal KL-regularized updates with the majority reward.

A policy here is one problem's probabilities over its answers.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from verl_urlvr.errors import ConfigError

Floats = Sequence[float] | np.ndarray


def rate(beta: float) -> float:
    """Return the factor exp(-1/beta) by which each ideal update multiplies the odds against the majority.

    Raises:
        ConfigError: `beta`, the KL coefficient, is not positive and finite.
    """
    if not 0 < beta < math.inf:
        raise ConfigError(f"beta={beta} is not a valid KL coefficient. Use a finite number above 0.")
    return math.exp(-1 / beta)


def optimal_policy(reference: Floats, rewards: Floats, beta: float) -> np.ndarray:
    """Return the policy that maximizes E[reward] - beta * KL(policy ‖ reference).

    It is reference * exp(reward / beta), normalized.

    Args:
        reference: A probability or a count for each answer.
        rewards: A finite reward for each answer.

    Examples:
        >>> optimal_policy([0.3, 0.7], [1, 0], beta=1).round(4).tolist()
        [0.5381, 0.4619]
    """
    rate(beta)
    policy, reward_values = _normalize_policy(reference), np.asarray(rewards, float)
    if reward_values.shape != policy.shape or not np.isfinite(reward_values).all():
        raise ConfigError(f"rewards={rewards!r:.80} must be a finite number for each of the {len(policy)} answers.")
    with np.errstate(divide="ignore"):
        return special.softmax(np.log(policy) + reward_values / beta)


def majority_mass(p0: float, beta: float, steps: int) -> list[float]:
    """Return the majority answer's probability at the start (`p0`) and after each of `steps` ideal updates.

    Each update uses the previous policy as its reference, and so multiplies the odds by exp(1/beta).

    Examples:
        >>> [round(p, 4) for p in majority_mass(0.3, beta=1, steps=4)]
        [0.3, 0.5381, 0.76, 0.8959, 0.959]
    """
    rate(beta)
    if not 0 <= p0 <= 1:
        raise ConfigError(f"p0={p0} is not a probability. Use a number from 0 to 1.")
    return [float(p0), *special.expit(special.logit(p0) + np.arange(1, _validate_steps(steps) + 1) / beta).tolist()]


def simulate(policy: Floats, beta: float, steps: int, *, rollouts: int | None = None, seed: int = 0) -> np.ndarray:
    """Return the policy at the start and after each update, as `steps + 1` rows.

    Args:
        policy: A probability or a count for each answer.
        rollouts: The number of sampled answers whose majority each update rewards. The first sampled wins a tie, so a
            close second answer can become the majority. None rewards the most probable answer, as the theorem assumes.
    """
    rate(beta)
    if rollouts is not None and rollouts < 1:
        raise ConfigError(f"rollouts={rollouts} must be at least 1, or None for exact votes.")
    rng, history = np.random.default_rng(seed), [_normalize_policy(policy)]
    answers = np.arange(len(history[0]))
    for _ in range(_validate_steps(steps)):
        if rollouts is None:
            majority = history[-1].argmax()
        else:
            votes = rng.choice(answers, rollouts, p=history[-1])
            majority = votes[np.bincount(votes)[votes].argmax()]
        history.append(optimal_policy(history[-1], answers == majority, beta))
    return np.array(history)


def _normalize_policy(values: Floats) -> np.ndarray:
    weights = np.asarray(values, float)
    if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise ConfigError(f"{values!r:.80} is not a policy. Use a probability or a count for each answer.")
    return weights / weights.sum()


def _validate_steps(steps: int) -> int:
    if steps < 0:
        raise ConfigError(f"steps={steps} must be at least 0.")
    return steps
