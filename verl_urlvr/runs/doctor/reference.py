"""The reference formulas, in float64. They deliberately share no code with the rewards and statistics under test."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from verl_urlvr.plugin.trainer.step_record import GroupRecord

# The tiny model writes each final answer as one token.
_ANSWER_TOKEN = re.compile(r"\\boxed\{\d+\}")
_GRPO_EPSILON = 1e-6


class ReferenceModel:
    def __init__(self, directory: Path, temperature: float) -> None:
        self._model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float64).eval()
        self._tokenizer = AutoTokenizer.from_pretrained(directory)
        self._temperature = temperature

    @torch.no_grad()
    def compute_statistics(self, prompt_ids: Sequence[int], response_ids: Sequence[int]) -> dict[str, np.ndarray]:
        """Return each token statistic, with one value per response token."""
        logits = self._model(torch.tensor([[*prompt_ids, *response_ids]])).logits[0, len(prompt_ids) - 1 : -1]
        log_probs = (logits / self._temperature).log_softmax(-1).numpy()
        probabilities = np.sort(np.exp(log_probs))
        return {
            "log_prob": log_probs[np.arange(len(response_ids)), response_ids],
            "entropy": -(np.exp(log_probs) * log_probs).sum(-1),
            "self_certainty": -log_probs.mean(-1) - math.log(log_probs.shape[-1]),
            "disparity": probabilities[:, -1] - probabilities[:, -2],
        }

    def compute_rewards(self, group: GroupRecord) -> dict[str, Sequence[float]]:
        """Return each reward of each rollout, from the recorded token statistics, so that precision plays no part."""
        positions = [self._find_answer_position(rollout.token_ids) for rollout in group.rollouts]
        answers = [
            None if position is None else rollout.token_ids[position]
            for rollout, position in zip(group.rollouts, positions, strict=True)
        ]
        votes = Counter(answer for answer in answers if answer is not None)
        majority = max(votes, key=votes.__getitem__, default=None)  # A tie goes to the earliest answer.
        statistics: list[Mapping[str, list[float]]] = [rollout.statistics for rollout in group.rollouts]
        sequence_log_probs = np.array([sum(values["log_prob"]) for values in statistics])
        rewards: dict[str, Sequence[float]] = {
            "majority_vote": [float(answer is not None and answer == majority) for answer in answers],
            "self_certainty": [float(np.mean(values["self_certainty"])) for values in statistics],
            "token_entropy": [-float(np.mean(values["entropy"])) for values in statistics],
            "trajectory_entropy": [float(np.mean(values["log_prob"])) for values in statistics],
            "probability": np.exp(sequence_log_probs - sequence_log_probs.max()).tolist(),
        }
        if "disparity" in statistics[0]:
            rewards["probability_disparity"] = [
                0.0 if position is None else values["disparity"][position]
                for values, position in zip(statistics, positions, strict=True)
            ]
        return rewards

    def _find_answer_position(self, token_ids: Sequence[int]) -> int | None:
        tokens = self._tokenizer.convert_ids_to_tokens(token_ids)
        return max((index for index, token in enumerate(tokens) if _ANSWER_TOKEN.fullmatch(token)), default=None)


def compute_grpo_advantages(rewards: Sequence[float]) -> np.ndarray:
    """Return each rollout's advantage within its group."""
    return (np.array(rewards) - np.mean(rewards)) / (np.std(rewards, ddof=1) + _GRPO_EPSILON)
