"""Time parsing and scoring for every reward, on two groups, on the study's batch and on ten times that batch.

python -m benchmarks.speed.rewards

The policy is a stub, so the times exclude the model. Each character is one token.
"""

import dataclasses
import random
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.common import measure_seconds, print_table
from benchmarks.speed.synthetic_responses import generate_response
from verl_urlvr.methods import rephrased_views
from verl_urlvr.rewards import Generation, Group, registry
from verl_urlvr.rewards.method import Method

GROUP_COUNTS, GROUP_SIZE, LINE_COUNT = (2, 64, 640), 8, 40
OPTIONS = {"challenger_solver": {"role": "solver"}}
COLUMNS = {
    "continuation": "7 is the answer.",
    "boundaries": [1, 4, 8],
    "peer_votes": [[7, 7, 5], [5, 5, 5]],
    "rephrased": "Another wording",
    "voted_key": "7",
}


class ByteTokenizer:
    eos_token_id, all_special_tokens, added_tokens_decoder = 0, (), {}

    def __call__(self, texts, **settings):
        return {"input_ids": self.encode(texts) if isinstance(texts, str) else list(map(self.encode, texts))}

    def encode(self, text, **settings):
        return list(text.encode())

    def decode(self, ids, **settings):
        return bytes(ids).rstrip(b"\0").decode()


class StubPolicy:
    tokenizer, context_length = ByteTokenizer(), 1 << 20

    def encode_messages(self, messages):
        return self.tokenizer.encode(messages[0]["content"])

    def generate(self, prompts, sampling):
        return [Generation(r"\boxed{True}")] * len(prompts)

    def log_probs(self, pairs):
        return [np.full(len(continuation), -1 - len(context) % 7, np.float32) for context, continuation in pairs]

    def compute_shared_log_probs(self, pairs):
        return self.log_probs(pairs), len(pairs)


def generate_batch(group_count: int, first_index: int) -> list[list[Generation]]:
    """Return the responses to `group_count` problems, whose answers depend on `first_index`."""
    rng, indexes = random.Random(first_index), range(first_index, first_index + group_count)
    groups = [[generate_response(rng, index, LINE_COUNT) for _ in range(GROUP_SIZE)] for index in indexes]
    return [[Generation(text, token_ids=[*text.encode(), 0]) for text in texts] for texts in groups]


def score_batch(reward: str, batch: list[list[Generation]]) -> None:
    method, policy, groups = Method(reward, OPTIONS.get(reward)), StubPolicy(), []
    values = -np.random.default_rng(0).random(100 * LINE_COUNT, np.float32)
    columns = {"nums": [2, 3], "target": 6} if reward == "verifier" else COLUMNS
    for index, responses in enumerate(batch):
        rollouts = [
            dataclasses.replace(rollout, statistics=dict.fromkeys(method.statistics, values[: len(rollout.token_ids)]))
            for rollout in method.build_parser(policy.tokenizer).parse_responses(responses)
        ]
        group_id = rephrased_views.get_other_view_id(str(index - 1)) if index % 2 else str(index)
        question = f"Problem {index}"
        groups.append(Group(id=group_id, rollouts=rollouts, question=question, prompt_ids=[1], columns=columns))
    method.score_groups(groups, {group.id: "7" for group in groups}, method.build_context(1, policy))


def measure_rewards() -> Iterator[list[str]]:
    score_batch("majority_vote", generate_batch(2, 0))  # Starts the worker process of `answers`.
    rewards = [name for name in registry.get_rewards() if name != "novelty_vote"]  # Its time is its embedding model's.
    for reward_index, reward in enumerate(rewards, 1):
        # Every batch has new answers, so that none is cached.
        batches = [generate_batch(count, 10_000 * reward_index + 1000 * i) for i, count in enumerate(GROUP_COUNTS)]
        durations = [measure_seconds(partial(score_batch, reward, batch)) for batch in batches]
        growth = durations[2] / durations[1]
        yield [f"`{reward}`", *(f"{1000 * seconds:,.0f}" for seconds in durations), f"{growth:.1f}×"]


def main() -> None:
    header = ["Reward", *(f"{count * GROUP_SIZE:,} responses, ms" for count in GROUP_COUNTS), "Growth"]
    print_table(header, measure_rewards())


if __name__ == "__main__":
    main()
