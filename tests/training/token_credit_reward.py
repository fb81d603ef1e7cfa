"""A user's reward that chooses each step's prompts and rollouts, and gives advantages per token."""

import dataclasses

import numpy as np

from verl_urlvr import Prompt, Result, batch_reward


def collect_even_problems(client, options, context):
    prompts = [prompt for prompt in client.fetch_prompts(2 * client.batch_size) if int(prompt.question[-2]) % 2 == 0]
    for text in ("Too long. " * 20, "A special token: <eos>"):
        assert not client.is_valid_prompt(Prompt(messages=[{"role": "user", "content": text}], question=text))
    groups = client.generate_groups(filter(client.is_valid_prompt, prompts), n=5)
    return [dataclasses.replace(g, rollouts=g.rollouts[3:], extra_rollouts=g.rollouts[:3]) for g in groups]


@batch_reward("token_credit", collect_fn=collect_even_problems)
def compute_token_credit(groups, options, context):
    advantages = {group.id: [np.arange(len(group.rollouts[0].token_ids)) / 10, -0.5] for group in groups}
    return Result([[1, 1]] * len(groups), advantages=advantages, group_weights=dict.fromkeys(advantages, 2))
