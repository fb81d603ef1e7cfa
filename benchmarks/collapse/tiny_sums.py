"""The tiny sums model without verl: its exact accuracy, and a GRPO loop that takes milliseconds per step."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.plain_grpo import apply_gradients, compute_advantages, compute_clipped_losses
from verl_urlvr.data import Problem
from verl_urlvr.tasks import arithmetic, tiny

GROUP_SIZE, RESPONSE_LENGTH = 8, 3
_PROBLEMS = arithmetic.generate_short_sums()
HELD_OUT, TRAINING = _PROBLEMS[: tiny.HELD_OUT], _PROBLEMS[tiny.HELD_OUT :]


class TinySumsModel:
    """A model of `verl_urlvr.tasks.tiny`. An answer is the value of a response's boxed token, or negative."""

    def __init__(self, directory: Path, model: Any = None) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(directory)
        self._model = model or AutoModelForCausalLM.from_pretrained(directory)
        self._prefix_ids = self._tokenizer.convert_tokens_to_ids(["Surely ", "Maybe "])
        self._first_answer_id = self._tokenizer.convert_tokens_to_ids("\\boxed{0}")

    @torch.no_grad()
    def compute_answer_probabilities(self, problems: Sequence[Problem]) -> np.ndarray:
        """Return each problem's probability of each well-formed answer, at temperature 1."""
        prompts, total = self._encode_prompts(problems), 0
        for prefix_id in self._prefix_ids:
            ids = torch.nn.functional.pad(prompts, (0, 1), value=prefix_id)
            prefixes, answers = self._model(ids, logits_to_keep=2, use_cache=False).logits.softmax(-1).unbind(1)
            total += prefixes[:, prefix_id, None] * answers[:, self._first_answer_id :]
        return total.numpy()

    def compute_accuracy(self, problems: Sequence[Problem]) -> float:
        labels = get_labels(problems)
        return float(self.compute_answer_probabilities(problems)[range(len(labels)), labels].mean())

    def iterate_steps(
        self,
        problems: Sequence[Problem],
        *,
        batch_size: int,
        learning_rate: float,
        seed: int,
        mini_batch_size: int | None = None,
        uses_labels: bool = False,
    ) -> Iterator[tuple[list[Problem], np.ndarray, np.ndarray]]:
        """Train by majority vote without end. After each step, yield its problems, answers and rewards."""
        torch.manual_seed(seed)
        rng, optimizer = random.Random(seed), torch.optim.AdamW(self._model.parameters(), lr=learning_rate, fused=True)
        while True:
            epoch = rng.sample(problems, len(problems))
            for start in range(0, len(epoch) - batch_size + 1, batch_size):
                batch = epoch[start : start + batch_size]
                ids = self._sample_sequences(batch)
                answers = (ids[:, -2] - self._first_answer_id).view(batch_size, GROUP_SIZE).numpy()
                targets = get_labels(batch) if uses_labels else np.array(list(map(find_majority, answers)))
                rewards = ((answers == targets[:, None]) & (answers >= 0)).astype(np.float32)
                self._update_weights(optimizer, ids, torch.from_numpy(rewards), mini_batch_size or batch_size)
                yield batch, answers, rewards

    def _encode_prompts(self, problems: Sequence[Problem]) -> torch.Tensor:
        return torch.tensor(self._tokenizer([problem.question for problem in problems])["input_ids"])

    @torch.no_grad()
    def _sample_sequences(self, problems: Sequence[Problem]) -> torch.Tensor:
        ids = self._encode_prompts(problems).repeat_interleave(GROUP_SIZE, 0)
        for _ in range(RESPONSE_LENGTH):
            probabilities = self._model(ids, logits_to_keep=1, use_cache=False).logits[:, 0].softmax(-1)
            ids = torch.cat([ids, torch.multinomial(probabilities, 1)], 1)
        return ids

    def _compute_log_probs(self, ids: torch.Tensor) -> torch.Tensor:
        logits = self._model(ids[:, :-1], logits_to_keep=RESPONSE_LENGTH, use_cache=False).logits
        return logits.log_softmax(-1).gather(2, ids[:, -RESPONSE_LENGTH:, None])[..., 0]

    def _update_weights(
        self, optimizer: torch.optim.Optimizer, ids: torch.Tensor, rewards: torch.Tensor, mini_batch_size: int
    ) -> None:
        with torch.no_grad():
            old_log_probs = self._compute_log_probs(ids)
        advantages = compute_advantages(rewards)
        for rows in torch.arange(len(ids)).split(mini_batch_size * GROUP_SIZE):
            log_ratios = self._compute_log_probs(ids[rows]) - old_log_probs[rows]
            compute_clipped_losses(log_ratios, advantages[rows]).mean().backward()
            apply_gradients(self._model, optimizer)


def get_labels(problems: Sequence[Problem]) -> np.ndarray:
    return np.array([int(problem.label) for problem in problems])


def find_majority(answers: np.ndarray) -> int:
    """Return the most frequent answer, or -1 if there is none."""
    return next((answer for answer, _ in Counter(answers.tolist()).most_common() if answer >= 0), -1)
