"""Score the rollouts for which the judge gave no verdict."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from verl_urlvr.rewards import Group, Result


def build_neutral_result(
    groups: Sequence[Group], scores: Sequence[Sequence[float | None]], metrics: Mapping[str, float]
) -> Result:
    """Replace each None in `scores` with its group's mean score, which is the baseline, so its advantage is zero.

    A group that has a missing verdict and fewer than two distinct scores is excluded from the loss.
    """
    filled_scores, skipped, verdicts = [], set(), {}
    for group, group_scores in zip(groups, scores, strict=True):
        valid_scores = [score for score in group_scores if score is not None]
        if len(valid_scores) < len(group_scores) and len(set(valid_scores)) < 2:
            skipped.add(group.id)
        filled_scores.append([fmean(valid_scores or [0.0]) if score is None else score for score in group_scores])
        verdicts[group.id] = [None if score is None else score > 0.5 for score in group_scores]
    return Result(filled_scores, metrics, frozenset(skipped), verdicts=verdicts)
