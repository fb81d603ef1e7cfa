"""A policy and a rollout client whose responses are a function of the prompt's text."""

import itertools
from types import SimpleNamespace

from verl_urlvr import Group
from verl_urlvr.rewards import Generation
from verl_urlvr.rewards.response_parser import ResponseParser


class CharacterTokenizer:
    all_special_tokens = ("<eos>",)
    added_tokens_decoder = SimpleNamespace(values=tuple)

    def decode(self, ids):
        return "".join(map(chr, ids))


class ScriptedPolicy:
    """`respond(prompt)` returns one response. `prompts` records every request."""

    def __init__(self, respond):
        self.tokenizer, self.respond, self.prompts = CharacterTokenizer(), respond, []

    def encode_messages(self, messages):
        return list(map(ord, "\n".join(message["content"] for message in messages)))

    def generate(self, prompts, sampling):
        self.prompts += (texts := list(map(self.tokenizer.decode, prompts)))
        return [Generation(self.respond(text)) for text in texts]


class ScriptedClient:
    def __init__(self, policy, dataset, validation_dataset=(), batch_size=2, group_size=8):
        self.policy, self.dataset, self.validation_dataset = policy, dataset, validation_dataset
        self.batch_size, self.group_size, self.metrics = batch_size, group_size, {}
        self._prompts, self._ids = itertools.cycle(dataset), map(str, itertools.count())

    def fetch_prompts(self, count):
        return list(itertools.islice(self._prompts, count))

    def is_valid_prompt(self, prompt):
        return "<eos>" not in prompt.question

    def generate_groups(self, prompts, role="solver", trainable=True):
        return [self._generate_group(prompt, role=role, trainable=trainable) for prompt in prompts]

    def log_metrics(self, metrics):
        self.metrics |= metrics

    def _generate_group(self, prompt, **fields):
        ids = self.policy.encode_messages(prompt.messages)
        responses = self.policy.generate([ids] * self.group_size, None)
        rollouts = ResponseParser().parse_responses(responses, question=prompt.question)
        return Group.from_prompt(prompt, id=next(self._ids), rollouts=rollouts, prompt_ids=ids, **fields)


def run_step(method, client, step=1):
    """Return a step's groups and their result."""
    context = method.build_context(step, client.policy)
    groups = method.collector.call_with_client(method.collector.reward.collect_fn, client, context)
    return groups, method.score_groups(groups, {}, context)
