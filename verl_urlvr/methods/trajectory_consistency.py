"""Whether a response's intermediate states already point to its answer (CoVo, arXiv 2506.08745)."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import PositiveInt, field_validator

from verl_urlvr.local import prefix_tree
from verl_urlvr.methods.reasoning_steps import find_step_ends
from verl_urlvr.rewards import Context, Group, Options, Policy, Result, Rollout, batch_reward
from verl_urlvr.rewards.contract import Need

_PLACEHOLDER = "{answer}"
# Of a longer answer only the start is scored.
_ANSWER_TOKENS = 64
# The released code's bonus, and the curiosity above which it applies.
_BONUS, _BONUS_THRESHOLD = 0.4, 2.0


class ConsistencyOptions(Options):
    max_steps: PositiveInt = 15
    """A response with more lines than this has them merged."""
    probe: str = "\nThe final answer is \\boxed{{answer}}"
    """What follows a state, with {answer} where each answer goes."""
    score_cue: bool = False
    """Count the probe's words before the answer in the distance too."""
    combine: Literal["vector", "linear"] = "vector"
    """The length of the mean of Con·(cos Vol, sin Vol), or the mean of Con − Vol."""
    volatility_origin: Literal[0, 1] = 0
    """The number of the first state, in Vol = (number of the last miss)/T."""
    binary_threshold: float | None = None
    """Turn the combined score into 1 from this value up, and into 0 below it."""
    curiosity: Literal["added", "bonus", "none"] = "added"
    """The paper's term, the released code's bonus of 0.4, or neither."""
    skip_uninformative: bool = False
    """Give no score for consistency where all answers agree, and exclude groups that score all 0 from the loss."""

    @field_validator("probe")
    @classmethod
    def _validate_probe(cls, probe: str) -> str:
        if probe.count(_PLACEHOLDER) != 1:
            raise ValueError(f"it must contain {_PLACEHOLDER} once")
        return probe

    def get_needs(self) -> set[Need]:
        return set() if self.curiosity == "none" else {"log_prob"}


@batch_reward("trajectory_consistency", needs=["score"], options=ConsistencyOptions, family="Ensemble")
def compute_consistency_rewards(groups: Sequence[Group], options: ConsistencyOptions, context: Context) -> Result:
    """How steadily the states of the responses with this answer favour it, plus curiosity."""
    policy = context.policy
    decode_token = functools.cache(lambda token: policy.tokenizer.decode([token], skip_special_tokens=True))
    plans = [_ScoringPlan(group, options, policy, decode_token) for group in groups]
    pairs = [pair for plan in plans for pair in plan.pairs]
    log_probs, forward_tokens = policy.compute_shared_log_probs(pairs) if pairs else ([], 0)
    distances = (-row.mean(dtype=np.float64) for row in log_probs)

    scores, features = [], []
    for group, plan in zip(groups, plans, strict=True):
        by_answer = defaultdict(list)
        for rollout, ends in plan.steps:
            hits = np.ones(len(ends), bool)
            if len(plan.keys) > 1:
                table = np.fromiter(distances, float, len(ends) * len(plan.keys)).reshape(len(ends), -1)
                hits = table[:, plan.keys.index(rollout.key)] <= table.min(axis=1)
            features.append(compute_consistency_and_volatility(hits, options.volatility_origin))
            by_answer[rollout.key].append(features[-1])
        is_uninformative = options.skip_uninformative and len(plan.keys) == 1
        answer_scores = {key: 0.0 if is_uninformative else combine_features(v, options) for key, v in by_answer.items()}
        totals = {r.index: answer_scores[r.key] + _compute_curiosity(r, ends, options) for r, ends in plan.steps}
        scores.append([totals.get(rollout.index, 0.0) for rollout in group.rollouts])

    metrics: dict[str, float] = {"forward_tokens": float(forward_tokens)}
    metrics["separate_tokens"] = float(prefix_tree.count_unshared_tokens(pairs))
    if features:
        metrics.update(zip(("consistency", "volatility"), np.mean(features, axis=0).tolist(), strict=True))
    if not options.skip_uninformative:
        return Result(scores, metrics)
    skipped = frozenset(group.id for group, values in zip(groups, scores, strict=True) if not any(values))
    return Result(scores, {**metrics, "skipped_rate": len(skipped) / len(groups)}, skipped)


def compute_consistency_and_volatility(hits: Sequence[bool] | np.ndarray, origin: int) -> tuple[float, float]:
    """Return Con and Vol, from whether each state favours the response's own answer."""
    misses = [index for index, hit in enumerate(hits, origin) if not hit]
    return 1 - len(misses) / len(hits), max(misses, default=0) / len(hits)


def combine_features(features: Sequence[tuple[float, float]], options: ConsistencyOptions) -> float:
    """Return the score that responses with one answer share, from the (Con, Vol) of each."""
    consistency, volatility = np.array(features).T
    vector_length = abs(np.mean(consistency * np.exp(1j * volatility)))
    score = float(np.mean(consistency - volatility) if options.combine == "linear" else vector_length)
    # Rounded, since a vector of length 0.5 may be computed as slightly shorter.
    return score if options.binary_threshold is None else float(round(score, 12) >= options.binary_threshold)


def _compute_curiosity(rollout: Rollout, ends: list[int], options: ConsistencyOptions) -> float:
    if options.curiosity == "none":
        return 0.0
    steps = np.split(rollout.statistic("log_prob")[: ends[-1]].astype(np.float64), ends[:-1])
    if options.curiosity == "added":
        return fmean(-step.mean() - np.log1p(_compute_kl_to_uniform(np.exp(step - step.max()))) for step in steps)
    mean = fmean(np.exp(-step.mean()) - np.log1p(np.cbrt(_compute_kl_to_uniform(np.abs(step)))) for step in steps)
    return _BONUS * (mean > _BONUS_THRESHOLD)


def _compute_kl_to_uniform(weights: np.ndarray) -> float:
    """Return KL(P ‖ uniform), for P proportional to `weights`."""
    shares = weights[weights > 0] / (weights.sum() or 1)
    return max(0.0, float(np.sum(shares * np.log(shares * len(weights)))))


class _ScoringPlan:
    """A group's pairs to score, ordered by response, state and answer, so that adjacent pairs share a prefix."""

    def __init__(
        self, group: Group, options: ConsistencyOptions, policy: Policy, decode_token: Callable[[int], str]
    ) -> None:
        answered = [rollout for rollout in group.rollouts if rollout.key is not None]
        token_texts = ([decode_token(int(token)) for token in rollout.token_ids] for rollout in answered)
        self.steps = [(r, find_step_ends(next(token_texts), options.max_steps) or [1]) for r in answered]
        texts: dict[str | None, str] = {}
        for rollout in answered:
            texts.setdefault(rollout.key, rollout.answer or "")
        self.keys = list(texts)
        self.pairs: list[prefix_tree.Pair] = []
        if len(texts) < 2:
            return
        probes = [_encode_probe(text, options, policy) for text in texts.values()]
        cues = {ids[:cue_length] for ids, cue_length in probes}
        max_state_length = max(1, policy.context_length - max(len(ids) for ids, _ in probes))
        for rollout, ends in self.steps:
            sequence = np.concatenate([group.prompt_ids, rollout.token_ids]).astype(np.int32)
            for end in ends:
                state = sequence[: min(len(group.prompt_ids) + end, max_state_length)]
                # One array per cue, which most answers have in common.
                contexts = {cue: np.concatenate([state, cue]).astype(np.int32) for cue in cues}
                self.pairs += [(contexts[ids[:n]], ids[n:]) for ids, n in probes]


def _encode_probe(answer: str, options: ConsistencyOptions, policy: Policy) -> tuple[tuple[int, ...], int]:
    """Return the probe's tokens, and how many of them precede those that are scored."""
    texts = [options.probe.partition(_PLACEHOLDER)[0], options.probe.replace(_PLACEHOLDER, answer)]
    # Encoded whole, since one token may hold the cue's end and the answer's start.
    cue, ids = policy.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    cue_length = min(prefix_tree.get_common_prefix_length(cue, ids), len(ids) - 1)
    return tuple(ids[: cue_length + _ANSWER_TOKENS]), 0 if options.score_cue else cue_length
