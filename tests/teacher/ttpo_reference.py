"""TTPO's formulas, one token and one vocabulary entry at a time, without the package."""

import math
from collections import Counter

import numpy as np
import torch


def normalize_values(values):
    low, high = min(values), np.percentile(values, 98)
    return [0.0 if high - low < 1e-8 else min((value - low) / (high - low), 1.0) for value in values]


def compute_response_loss(log_policy, log_teacher, token_ids, advantage):
    """Return one response's loss. `advantage` is None for a response that is distilled."""
    length = len(token_ids)
    entropies = normalize_values([-(row.exp() * row).sum().item() for row in log_policy])
    if advantage is None:
        terms = [teacher.exp() * (teacher - policy) for policy, teacher in zip(log_policy, log_teacher, strict=True)]
        divergences = normalize_values([row.sum().item() for row in terms])
        weights = [1 - (1 - h) * (1 - d) for h, d in zip(entropies, divergences, strict=True)]
        sums = [torch.where(row < 0.05, row, 0.05).sum() for row in terms]
        return sum(weight * value for weight, value in zip(weights, sums, strict=True)) / length
    log_probs = [row[token] for row, token in zip(log_policy, token_ids, strict=True)]
    scores = [-value.item() * (1 - h) for value, h in zip(log_probs, entropies, strict=True)]
    selected = [value for value, score in zip(log_probs, scores, strict=True) if score >= np.median(scores)]
    return -0.1 * advantage * sum(selected) / length


def select_rollouts(answers, lengths, group_size):
    """Return the voted answer and, by the index of each trained rollout, its advantage, or None if it is distilled."""
    counts = Counter(answer for answer in answers if answer)
    order = sorted(range(len(answers)), key=lambda index: (answers[index] is None, lengths[index]))
    count = max(counts.values(), default=0)
    if count < 2:
        selected = dict.fromkeys(order[:group_size], 0.0) | ({order[0]: None} if count else {})
        return answers[order[0]], dict(sorted(selected.items()))
    voted = min((answer for answer in counts if counts[answer] == count), key=len)
    sides = [[index for index in order if (answers[index] == voted) == agrees] for agrees in (True, False)]
    selected = []
    while len(selected) < min(group_size, len(answers)):  # The sides take turns while both have a response left.
        selected.append((sides[len(selected) % 2] or sides[0] or sides[1]).pop(0))
    rewards = np.array([answer == voted for answer in answers], float)
    advantage = -rewards.mean() / rewards.std() if count < len(answers) else math.nan
    return voted, {index: None if answers[index] == voted else advantage for index in sorted(selected)}
