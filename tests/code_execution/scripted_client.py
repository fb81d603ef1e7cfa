"""A `RolloutClient` whose responses come from a function of the prompt, for testing a `collect_fn` without verl."""

import itertools

from verl_urlvr import Group, Prompt, Rollout


class ScriptedClient:
    def __init__(self, respond, *, batch_size=2, group_size=1, max_prompt_length=2000):
        self.respond, self.batch_size, self.group_size = respond, batch_size, group_size
        self.max_prompt_length, self.metrics, self.prompts = max_prompt_length, {}, []
        self.dataset, self._ids = [Prompt(messages=[], question="strings")], itertools.count()

    def is_valid_prompt(self, prompt):
        return len(prompt.messages[0]["content"]) <= self.max_prompt_length

    def log_metrics(self, metrics):
        self.metrics.update(metrics)

    def generate_groups(self, prompts, role="solver", n=None, trainable=True):
        groups = []
        for prompt in prompts:
            self.prompts.append(content := prompt.messages[0]["content"])
            rollouts = [Rollout(index=i, text=self.respond(content, i)) for i in range(n or self.group_size)]
            group_id = prompt.group_id or str(next(self._ids))
            groups.append(Group.from_prompt(prompt, id=group_id, rollouts=rollouts, role=role, trainable=trainable))
        return groups


def run_step(method, client, step=1, policy=None):
    """Return the step's groups and their result."""
    context = method.build_context(step, policy)
    groups = method.collector.call_with_client(method.collector.reward.collect_fn, client, context)
    return groups, method.score_groups(groups, {}, context)
