"""The metrics of one step. Each is taken per prompt and then averaged, unless it says otherwise."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from statistics import fmean

import numpy as np

from verl_urlvr import answers
from verl_urlvr.rewards.contract import Group, Result
from verl_urlvr.rewards.voting import tally, winner

# By group id, for the groups that can be graded: whether each of `group.voters` is correct.
type Correctness = Mapping[str, Sequence[bool]]


def compute_step_metrics(
    groups: Sequence[Group], result: Result, correctness: Correctness, labels: Mapping[str, str | None] | None = None
) -> dict[str, float]:
    """Return all metrics of a step's groups, without the `urlvr/` prefix."""
    return compute_label_free_metrics(groups, result) | compute_labelled_metrics(groups, result, correctness, labels)


def compute_label_free_metrics(groups: Sequence[Group], result: Result) -> dict[str, float]:
    """Return the metrics that need no label."""
    # Of the trained rollouts alone: how many extra votes are sampled depends on how well they agree.
    tallies = [tally(group.rollouts) for group in groups]
    winners = [winner(tally(group.voters)) for group in groups]
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    sizes = [len(group.rollouts) for group in groups]
    # A single rollout has no group baseline, and is compared with the whole batch.
    is_constant = len({float(score) for scores in result.scores for score in scores}) == 1
    metrics = {
        "reward": fmean(fmean(scores) for scores in result.scores),
        "majority_ratio": fmean(max(votes.values(), default=0) / n for votes, n in zip(tallies, sizes, strict=True)),
        "diversity_within": fmean(len(votes) / n for votes, n in zip(tallies, sizes, strict=True)),
        "answer_entropy": fmean(map(_compute_entropy, tallies)),
        "no_signal_rate": fmean(min(row) == max(row) if len(row) > 1 else is_constant for row in result.scores),
        "no_answer_rate": fmean(rollout.answer is None for rollout in rollouts),
        "truncation_rate": fmean(rollout.truncated for rollout in rollouts),
        "length": fmean(len(rollout.token_ids) for rollout in rollouts),
        "total_response_tokens": sum(len(voter.token_ids) for group in groups for voter in group.voters),
        "repetition": fmean(rollout.repetition for rollout in rollouts),
        "groups_with_no_answer": winners.count(None),
        "answers_past_a_limit": sum(voter.fallback for group in groups for voter in group.voters),
    }
    # One majority per distinct question, so that a small data set that repeats within a batch does not look collapsed.
    majorities = {g.question or g.id: key for g, key in zip(groups, winners, strict=True) if key is not None}
    if majorities:
        metrics["diversity_across"] = len(set(majorities.values())) / len(majorities)
    if len(majorities) > 1:  # Unlike diversity_across, this does not depend on the size of the batch.
        equal_pair_count = sum(math.comb(count, 2) for count in Counter(majorities.values()).values())
        metrics["same_answer_rate"] = equal_pair_count / math.comb(len(majorities), 2)
    return metrics


def _compute_entropy(votes: Counter[str]) -> float:
    return sum(count / votes.total() * math.log(votes.total() / count) for count in votes.values())


def compute_labelled_metrics(
    groups: Sequence[Group], result: Result, correctness: Correctness, labels: Mapping[str, str | None] | None = None
) -> dict[str, float]:
    """Return the metrics of the groups that can be graded, or none if there is no such group."""
    graded = [(g, np.asarray(s, float)) for g, s in zip(groups, result.scores, strict=True) if g.id in correctness]
    if not graded:
        return {}
    rewards = [scores for _, scores in graded]
    correct = [np.array(correctness[group.id][: len(scores)], bool) for group, scores in graded]
    pairs = list(zip(rewards, correct, strict=True))
    # By problem, since a target may come from another group of the same problem.
    correct_keys = defaultdict[str, set[str | None]](set)
    for g, _ in graded:
        correct_keys[g.problem_id or g.id] |= {v.key for v in compress(g.voters, correctness[g.id])}
    flat_rewards, flat_correct = np.concatenate(rewards), np.concatenate(correct)
    is_binary = np.isin(flat_rewards, (0, 1)).all()

    def infer_verdicts(scores: np.ndarray) -> np.ndarray:
        return scores == 1 if is_binary else (scores > scores.mean()) | (scores == scores.max())

    def compare_verdicts(
        group: Group, scores: np.ndarray, group_correct: np.ndarray, answered_only: bool
    ) -> list[bool]:
        verdicts = result.verdicts[group.id] if group.id in result.verdicts else infer_verdicts(scores)
        return [
            verdict == is_correct
            for rollout, verdict, is_correct in zip(group.rollouts, verdicts, group_correct, strict=True)
            if verdict is not None and (rollout.answer is not None or not answered_only)
        ]

    def compute_accuracies(*, answered_only: bool) -> list[float]:
        agreements = (compare_verdicts(g, *pair, answered_only) for (g, _), pair in zip(graded, pairs, strict=True))
        return [fmean(agreed) for agreed in agreements if agreed]

    reward_accuracies = compute_accuracies(answered_only=False)
    # Divided by this, since the variance of a response's literal probability underflows.
    reward_range = np.ptp(flat_rewards)
    is_constant = reward_range == 0 or flat_correct.all() or not flat_correct.any()
    return {
        "label_accuracy": fmean(
            _is_target_correct(g, result, correct_keys[g.problem_id or g.id], (labels or {}).get(g.id))
            for g, _ in graded
        ),
        **({"reward_accuracy": fmean(reward_accuracies)} if reward_accuracies else {}),
        "answered_reward_accuracy": fmean(compute_accuracies(answered_only=True) or [0.0]),
        "ground_truth_reward": fmean(group_correct.mean() for group_correct in correct),
        "pass_at_n": fmean(group_correct.any() for group_correct in correct),
        "top_reward_accuracy": fmean(group_correct[scores.argmax()] for scores, group_correct in pairs),
        "reward_correlation": 0.0
        if is_constant
        else float(np.corrcoef(flat_rewards / reward_range, flat_correct)[0, 1]),
    }


def _is_target_correct(group: Group, result: Result, correct_keys: set[str | None], label: str | None) -> bool:
    target = result.targets[group.id] if group.id in result.targets else winner(tally(group.voters))
    if target in correct_keys or target in {voter.key for voter in group.voters}:
        return target in correct_keys
    # The target may come from other models' votes, of which only the key is known.
    return label is not None and answers.key(label).text == target
