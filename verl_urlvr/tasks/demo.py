"""The problems and settings of `urlvr demo`."""

from verl_urlvr.data import DataOptions, Problem
from verl_urlvr.tasks import arithmetic

STEPS, HELD_OUT = 3, 100
DATA_OPTIONS = DataOptions(style="base", template="none")
SETTINGS = {
    "urlvr.answer_pattern": arithmetic.ANSWER_PATTERN,
    "urlvr.guard.anchors": 0,
    "urlvr.guard.select": "last",
    "data.train_batch_size": 12,
    "data.max_prompt_length": 64,
    "data.max_response_length": arithmetic.RESPONSE_TOKENS,
    "actor_rollout_ref.actor.optim.lr": 3e-6,
    "actor_rollout_ref.rollout.val_kwargs.n": 3,
    "actor_rollout_ref.rollout.val_kwargs.temperature": 1.0,
    "actor_rollout_ref.rollout.val_kwargs.top_p": 1.0,
}


def generate_demo_sums(seed: int) -> list[Problem]:
    """Return the demo's problems, in a seeded order.

    Majority voting reinforces the most likely answer. On these sums that answer is usually correct, but its
    probability is far below 1.
    """
    problems = arithmetic.generate_sums(largest_addend=5, seed=seed)
    return [problem for problem in problems if int(problem.label or 0) > 32]
