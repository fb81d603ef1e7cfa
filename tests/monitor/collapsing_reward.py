"""A reward for the guard's tests, which first sharpens the tiny model and then reverses its preference."""

from verl_urlvr.rewards import Result, batch_reward

REVERSAL_STEP = 3


@batch_reward("collapsing")
def compute_collapsing_rewards(groups, options, context):
    """Reward responses that start with "Surely" up to `REVERSAL_STEP`, and with "Maybe" after it."""
    prefix = "Surely" if context.step <= REVERSAL_STEP else "Maybe"
    return Result([[float(rollout.text.startswith(prefix)) for rollout in group.rollouts] for group in groups])
