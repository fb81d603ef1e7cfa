"""The method contract and the registry. The methods themselves are in `verl_urlvr.methods`."""

from verl_urlvr.rewards.client import RolloutClient
from verl_urlvr.rewards.contract import Context, Group, LabelledGroup, Options, Prompt, Result, Rollout, RunLimits
from verl_urlvr.rewards.policy import Generation, Policy, Sampling
from verl_urlvr.rewards.registry import batch_reward, reward

__all__ = [
    "Context",
    "Generation",
    "Group",
    "LabelledGroup",
    "Options",
    "Policy",
    "Prompt",
    "Result",
    "Rollout",
    "RolloutClient",
    "RunLimits",
    "Sampling",
    "batch_reward",
    "reward",
]
