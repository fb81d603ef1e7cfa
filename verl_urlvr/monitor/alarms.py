"""The guard's alarms, as functions of a run's metric history. No field of `StepMetrics` requires a label."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from verl_urlvr.rewards.guard_options import Alarm

# Rates are pooled over this many groups, so that small batches are not more likely to raise a false alarm.
_BASELINE_GROUPS, _RECENT_GROUPS, _RECENT_STEPS = 16, 64, 3
_ZERO_VARIANCE_GROUPS, _ZERO_VARIANCE_STEPS, _ZERO_VARIANCE_RATE = 256, 10, 0.98
_SAME_ANSWER_THRESHOLD, _MAX_BASELINE_SAME_ANSWER_RATE = 0.9, 0.75
_LENGTH_RATIO_THRESHOLD, _MIN_BASELINE_LENGTH = 0.25, 16
_MIN_PEAK_ANSWER_RATE = 0.25
_SMOOTHING_CHECKS, _MIN_DRIFT, _DRIFT_STANDARD_ERRORS = 3, 0.1, 2.5
# The study finds that datasets up to this size converge without collapsing.
SMALL_DATASET_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class StepMetrics:
    """Store the label-free metrics of the policy after `step` updates, measured on `groups` groups.

    The other fields are the `urlvr/` metrics of the same name. Field names are stored in checkpoints.
    """

    step: int
    groups: int
    reward: float
    length: float
    repetition: float
    no_answer_rate: float
    no_signal_rate: float
    same_answer_rate: float | None = None
    anchor_agreement: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunProperties:
    """Describe what determines whether a change in the metrics is a failure. Field names are stored in checkpoints.

    Attributes:
        grounded: The reward has a source outside the policy, so it can correctly change the initial majorities.
        answers: Responses are expected to have a final answer.
        prompts: The number of distinct training prompts. Counting may stop above `SMALL_DATASET_SIZE`.
        anchor_samples: The number of responses in one measurement of anchor agreement.
    """

    grounded: bool = False
    answers: bool = True
    prompts: int = SMALL_DATASET_SIZE + 1
    anchor_samples: int = 0


@dataclass(frozen=True)
class AlarmScore:
    """Measure progress towards an alarm: `level` is 0 at the run's baseline and 1 at the alarm's threshold."""

    level: float = 0.0
    message: str = ""


History = Sequence[StepMetrics]


def compute_alarm_scores(history: History, properties: RunProperties) -> dict[Alarm, AlarmScore]:
    """Return the score of every alarm after the last step of `history`."""
    return {name: compute_score(history, properties) for name, compute_score in _SCORE_FUNCTIONS.items()}


def count_pooled_steps(group_count: int) -> int:
    """Return the number of steps of `group_count` groups over which a recent rate is pooled."""
    return max(_RECENT_STEPS, math.ceil(_RECENT_GROUPS / group_count))


def compute_standard_error(agreement: float, properties: RunProperties) -> float:
    """Return the binomial standard error of an anchor agreement, with the variance bounded below by 0.1."""
    return math.sqrt(max(agreement * (1 - agreement), 0.1) / properties.anchor_samples)


def has_zero_reward_variance(history: History) -> bool:
    """Return whether the rewards were equal within nearly every group of the recent steps."""
    window = _take_window(history[::-1], _ZERO_VARIANCE_GROUPS, _ZERO_VARIANCE_STEPS)
    return bool(window) and fmean(entry.no_signal_rate for entry in window) >= _ZERO_VARIANCE_RATE


def _take_window(history: History, min_groups: int, min_steps: int = 1) -> History:
    """Return the shortest prefix of `history` with `min_groups` groups and `min_steps` steps, or an empty list."""
    for count, entry in enumerate(history, 1):
        min_groups -= entry.groups
        if min_groups <= 0 and count >= min_steps:
            return history[:count]
    return []


def _get_baseline_and_recent_means(history: History, field: str) -> tuple[float, float] | None:
    entries = [entry for entry in history if getattr(entry, field) is not None]
    baseline = _take_window(entries, _BASELINE_GROUPS)
    recent = _take_window(entries[len(baseline) :][::-1], _RECENT_GROUPS, _RECENT_STEPS)
    if not recent:
        return None
    return fmean(getattr(entry, field) for entry in baseline), fmean(getattr(entry, field) for entry in recent)


def _smooth_agreements(history: History) -> list[float]:
    """Return the moving average of anchor agreement, so that one outlier neither sets the peak nor raises the alarm."""
    checks = [entry.anchor_agreement for entry in history if entry.anchor_agreement is not None]
    return [fmean(checks[max(0, end - _SMOOTHING_CHECKS) : end]) for end in range(1, len(checks) + 1)]


def _compute_noise_margin(agreement: float, properties: RunProperties) -> float:
    """Return the smallest change in agreement that exceeds sampling noise."""
    return max(_MIN_DRIFT, _DRIFT_STANDARD_ERRORS * math.sqrt(2) * compute_standard_error(agreement, properties))


def _score_anchor_drift(history: History, properties: RunProperties) -> AlarmScore:
    if not (agreements := _smooth_agreements(history)):
        return AlarmScore()
    # The first means average fewer checks and are noisier, so lower them by one standard error.
    early_means = [mean - compute_standard_error(mean, properties) for mean in agreements[: _SMOOTHING_CHECKS - 1]]
    peak, recent = max(early_means + agreements[_SMOOTHING_CHECKS - 1 :]), agreements[-1]
    latest = next(entry.anchor_agreement for entry in reversed(history) if entry.anchor_agreement is not None)
    # A single check suffices if its drop is twice as large.
    drop = max(peak - recent, (peak - latest) / 2)
    message = f"agreement with the initial majorities fell from {peak:.0%} to {min(recent, latest):.0%}"
    return AlarmScore(drop / _compute_noise_margin((peak + recent) / 2, properties), message)


def _score_one_answer(history: History, properties: RunProperties) -> AlarmScore:
    rates = _get_baseline_and_recent_means(history, "same_answer_rate")
    if not rates or not properties.answers or properties.prompts < 8 or rates[0] > _MAX_BASELINE_SAME_ANSWER_RATE:
        return AlarmScore()
    baseline, recent = rates
    message = f"two prompts get the same answer {recent:.0%} of the time, up from {baseline:.0%}"
    return AlarmScore((recent - baseline) / (_SAME_ANSWER_THRESHOLD - baseline), message)


def _score_repetition(history: History, properties: RunProperties) -> AlarmScore:
    if not (rates := _get_baseline_and_recent_means(history, "repetition")):
        return AlarmScore()
    baseline, recent = rates
    # The threshold is halfway from the baseline to 1, since long reasoning is repetitive even in a healthy run.
    level = (recent - baseline) / max((1 - baseline) / 2, 0.1)
    return AlarmScore(level, f"repeated 4-grams rose from {baseline:.0%} to {recent:.0%}")


def _score_shrinking(history: History, properties: RunProperties) -> AlarmScore:
    lengths, agreements = _get_baseline_and_recent_means(history, "length"), _smooth_agreements(history)
    if not lengths or properties.grounded or lengths[0] < _MIN_BASELINE_LENGTH:
        return AlarmScore()
    if agreements and agreements[-1] - agreements[0] >= _compute_noise_margin(agreements[0], properties):
        return AlarmScore()  # A base model that learns to end its response.
    baseline, recent = lengths
    level = (1 - recent / baseline) / (1 - _LENGTH_RATIO_THRESHOLD)
    return AlarmScore(level, f"responses shrank from {baseline:.0f} tokens to {recent:.0f}")


def _score_no_answers(history: History, properties: RunProperties) -> AlarmScore:
    if not properties.answers or not (rates := _get_baseline_and_recent_means(history, "no_answer_rate")):
        return AlarmScore()
    # Compare with the best window and not the baseline, since a base model often learns the answer format first.
    window_size = len(_take_window(history, _RECENT_GROUPS, _RECENT_STEPS))
    windows = (history[start : start + window_size] for start in range(len(history) - window_size + 1))
    peak = 1 - min(rates[0], *(fmean(entry.no_answer_rate for entry in window) for window in windows))
    recent = 1 - rates[1]
    if peak < _MIN_PEAK_ANSWER_RATE:
        return AlarmScore()
    level = (peak - recent) / max(peak / 2, 0.2)
    return AlarmScore(level, f"responses with an answer fell from {peak:.0%} to {recent:.0%}")


def _score_no_signal(history: History, properties: RunProperties) -> AlarmScore:
    rewards = _get_baseline_and_recent_means(history, "reward")
    if not rewards or not has_zero_reward_variance(history):
        return AlarmScore()
    has_stable_anchors = bool(_smooth_agreements(history)) and _score_anchor_drift(history, properties).level < 1
    can_converge = properties.grounded or properties.prompts <= SMALL_DATASET_SIZE or has_stable_anchors
    if rewards[1] > rewards[0] and can_converge:
        return AlarmScore()  # Convergence.
    return AlarmScore(1.0, "nearly every group's rewards are equal, so the advantages are zero")


_SCORE_FUNCTIONS: dict[Alarm, Callable[[History, RunProperties], AlarmScore]] = {
    "anchor_drift": _score_anchor_drift,
    "one_answer": _score_one_answer,
    "repetition": _score_repetition,
    "shrinking": _score_shrinking,
    "no_answers": _score_no_answers,
    "no_signal": _score_no_signal,
}
