"""A user's reward that asks the policy for a greedy continuation and then for its log-probability."""

from verl_urlvr import Result, batch_reward
from verl_urlvr.rewards import Sampling


@batch_reward("greedy_confidence", needs=["generate", "score"], scope="rollout")
def compute_greedy_confidence(groups, options, context):
    contexts = [[*group.prompt_ids, *rollout.token_ids[:3]] for group in groups for rollout in group.rollouts]
    continuations = context.policy.generate(contexts, Sampling(max_tokens=1, temperature=0))
    pairs = [(ids, continuation.token_ids) for ids, continuation in zip(contexts, continuations, strict=True)]
    # An odd number, which two ranks cannot share evenly.
    scores = iter(context.policy.log_probs([*pairs, pairs[0]]))
    return Result([[float(next(scores)[0]) for _ in group.rollouts] for group in groups])
