"""A reward that only measures how far CoVo's tree attention is from separate forward passes."""

import numpy as np

from verl_urlvr import Result, batch_reward


@batch_reward("shared_prefix_error", needs=["score"])
def measure_shared_prefix_error(groups, options, context):
    pairs = [
        ([*group.prompt_ids, *map(int, rollout.token_ids[:length])], list(map(int, rollout.token_ids[length:])))
        for group in groups
        for rollout in group.rollouts[:2]
        for length in range(len(rollout.token_ids))
    ]
    shared, token_count = context.policy.compute_shared_log_probs(pairs)
    errors = np.abs(np.concatenate(shared) - np.concatenate(context.policy.log_probs(pairs)))
    separate_token_count = sum(len(prefix) + len(continuation) for prefix, continuation in pairs)
    metrics = {"mean_error": errors.mean(), "token_share": token_count / separate_token_count}
    return Result([[0.0] * len(group.rollouts) for group in groups], metrics)
