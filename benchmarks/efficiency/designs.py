"""Candidate designs of a voting method, trained in a plain PyTorch loop with one update per step."""

import copy
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from benchmarks.plain_grpo import apply_gradients, compute_advantages
from verl_urlvr.local.generation import Request, generate
from verl_urlvr.methods import gmae
from verl_urlvr.methods.cumulative_vote import CumulativeOptions
from verl_urlvr.methods.vote_imitation import compute_margin
from verl_urlvr.rewards.voting import winner

BATCH_SIZE, _MICRO_BATCH_TOKENS = 8, 2048

type Tokens = Sequence[int]


@dataclass(frozen=True, kw_only=True)
class Task:
    """A model, and problems as pairs of a prompt and the id of the correct answer's token."""

    model: Any
    problems: Sequence[tuple[Tokens, int]]
    first_answer_id: int
    response_length: int
    compute_accuracy: Callable[[Any], float]
    problem_count: int
    steps: int
    learning_rate: float


@dataclass(frozen=True, kw_only=True)
class Design:
    """The defaults are `majority_vote`.

    Attributes:
        memory: The factor on a prompt's stored votes at each visit.
        baseline: The advantages: GRPO's, GMAE's, the reward minus the stored vote share, or the reward itself.
        contested_votes: Further votes for a prompt whose majority leads by less than 2.
        replay_count: Earlier rollouts of a prompt that join its group.
        averages_weights: Evaluate a polynomially decaying average of the weights.
        is_single_epoch: Visit no prompt twice.
    """

    group_size: int = 8
    extra_votes: int = 0
    uses_labels: bool = False
    memory: float = 0
    baseline: Literal["grpo", "gmae", "stored", "none"] = "grpo"
    margin_exponent: float = 0
    skips_prompts: bool = False
    contested_votes: int = 0
    replay_count: int = 0
    masks_answer: bool = False
    averages_weights: bool = False
    is_single_epoch: bool = False


class DesignRun:
    """One training run. `sampled_count` counts its rollouts, and `label_hits` says whether each target was correct."""

    def __init__(self, task: Task, design: Design, seed: int) -> None:
        torch.manual_seed(seed)
        self.sampled_count, self.label_hits = 0, list[bool]()
        self._task, self._design, self._rng, self._model = task, design, random.Random(seed), copy.deepcopy(task.model)
        self._votes, self._earlier_responses = defaultdict[int, Counter](Counter), defaultdict[int, list](list)
        self._zero_variance_counts = Counter[int]()

    def train_model(self) -> Any:
        task, design, model = self._task, self._design, self._model
        optimizer = torch.optim.AdamW(model.parameters(), lr=task.learning_rate, fused=True)
        average, indexes = copy.deepcopy(model), self._iterate_indexes()
        for step in range(1, task.steps + 1):
            batch = list(itertools.islice(indexes, BATCH_SIZE))
            pools = self._sample_responses(batch, design.group_size + design.extra_votes)
            rows = [row for index, pool in zip(batch, pools, strict=True) for row in self._score_group(index, pool)]
            self._accumulate_gradients(rows)
            apply_gradients(model, optimizer)
            for averaged, current in zip(average.parameters(), model.parameters(), strict=True):
                averaged.data.lerp_(current.data, 1 / (1 + 0.3 * step))
        return average if design.averages_weights else model

    def _iterate_indexes(self) -> Iterator[int]:
        task, design, rng = self._task, self._design, self._rng
        count = len(task.problems) if design.is_single_epoch else task.problem_count
        indexes = rng.sample(range(len(task.problems)), count)
        get_visit_probability = CumulativeOptions().compute_visit_probability
        while True:
            for index in rng.sample(indexes, count):
                if not design.skips_prompts or rng.random() < get_visit_probability(self._zero_variance_counts[index]):
                    yield index

    def _sample_responses(self, indexes: Sequence[int], count: int) -> list[tuple[Tokens, ...]]:
        task = self._task
        requests = [Request(task.problems[i][0], task.response_length) for i in indexes for _ in range(count)]
        self.sampled_count += len(requests)
        return list(itertools.batched((each.token_ids for each in generate(self._model, requests)), count))

    def _find_answers(self, responses: Sequence[Tokens]) -> list[int | None]:
        return [next((i for i in reversed(ids) if i >= self._task.first_answer_id), None) for ids in responses]

    def _score_group(self, index: int, pool: Sequence[Tokens]) -> list[tuple[Tokens, Tokens, float]]:
        """Add the votes of `pool`, and return a prompt, a response and an advantage for each trained rollout."""
        design, (prompt, label) = self._design, self._task.problems[index]
        votes = +Counter({answer: count * design.memory for answer, count in self._votes[index].items()})
        votes.update(filter(None, self._find_answers(pool)))
        first, second, *_ = *sorted(votes.values(), reverse=True), 0, 0
        if design.contested_votes and first - second < 2:
            votes.update(filter(None, self._find_answers(self._sample_responses([index], design.contested_votes)[0])))
        self._votes[index], target = votes, label if design.uses_labels else winner(votes)
        self.label_hits.append(target == label)
        responses = [*pool[: design.group_size], *self._earlier_responses[index][: design.replay_count]]
        self._earlier_responses[index][:0] = pool
        answers = self._find_answers(responses)
        rewards = np.array([answer is not None and answer == target for answer in answers], float)
        self._zero_variance_counts[index] = 0 if rewards.std() else self._zero_variance_counts[index] + 1
        match design.baseline:
            case "grpo":
                advantages = compute_advantages(torch.tensor(rewards[None])).flatten().numpy()
            case "gmae":
                probabilities = [_compute_win_probability(each, votes, len(pool), len(answers)) for each in answers]
                advantages = gmae.compute_expected_advantages(probabilities)
            case "stored":
                advantages = rewards - votes[target] / (votes.total() or 1)
            case "none":
                advantages = rewards
        advantages = advantages * compute_margin(votes.values()) ** design.margin_exponent
        return [(prompt, response, float(value)) for response, value in zip(responses, advantages, strict=True)]

    def _accumulate_gradients(self, rows: Sequence[tuple[Tokens, Tokens, float]]) -> None:
        """Use verl's token-mean loss. Every ratio is 1, since a step has one update."""
        task, token_count = self._task, sum(len(response) for _, response, _ in rows)
        for parameter in self._model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        size = _MICRO_BATCH_TOKENS // task.response_length
        for batch in itertools.batched((row for row in rows if row[2]), size):
            ids = _pad_rows([[*prompt, *response] for prompt, response, _ in batch])
            weights = _pad_rows([[0.0] * (len(p) - 1) + [advantage] * len(r) for p, r, advantage in batch])
            if self._design.masks_answer:
                weights *= ids[:, 1:] < task.first_answer_id
            logits = self._model(ids[:, :-1], use_cache=False).logits
            losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
            (losses @ weights.flatten() / token_count).backward()


def _compute_win_probability(answer: int | None, votes: Counter, pool_size: int, group_size: int) -> float:
    other_counts = tuple(sorted(int(count) for key, count in votes.items() if key != answer))
    return gmae.compute_win_probability(votes[answer], other_counts, pool_size, group_size) if answer else 0.0


def _pad_rows(rows: Sequence[list]) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
