"""The guard's decisions: when to check the anchors, which models to keep, and when to raise an alarm."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from verl_urlvr.monitor import alarms
from verl_urlvr.monitor.alarms import RunProperties, StepMetrics
from verl_urlvr.monitor.comparison import ModelComparison
from verl_urlvr.monitor.revisits import RevisitTracker
from verl_urlvr.monitor.selection import ModelScore, Selection
from verl_urlvr.rewards.guard_options import Alarm, GuardOptions

# A short run changes quickly, so it is checked at every step. The interval grows by 1 for each further span of steps.
_SHORT_RUN_STEPS, _STEPS_PER_INTERVAL = 48, 16
# Without anchors to rank models, a model is kept only while every alarm score is below this level.
_MAX_HEALTHY_LEVEL = 0.5
# A check this many standard errors below the peak starts a paired comparison: with a check at every step, and with
# fewer, between which a real drop grows larger.
_SUSPICIOUS_Z, _SPARSE_SUSPICIOUS_Z = 1.0, 2.0


@dataclass(frozen=True)
class Candidate:
    """Describe a saved model. Field names are stored in `healthy.json` and `candidates.json`.

    Attributes:
        is_healthy: It passed a label-free check. Otherwise it is kept only for its `validation_accuracy`.
    """

    step: int
    anchor_agreement: float | None = None
    validation_accuracy: float | None = None
    is_healthy: bool = True


@dataclass(frozen=True)
class Decision:
    """Store the guard's result for one step.

    Attributes:
        alarms: The message of each raised alarm.
        ignored: The alarms over their threshold that `guard.ignore` lists. They are only logged.
        converged: Whether the reward variance is zero and no alarm is over its threshold.
    """

    alarms: dict[Alarm, str]
    ignored: frozenset[Alarm]
    converged: bool


@dataclass
class DriftState:
    """Store the progress of the paired test for drift. Field names are stored in checkpoints.

    Attributes:
        first_step: Checks before this step do not start a comparison, since a comparison has refuted them.
        evidence: Describes a confirmed drop, until a model reaches a higher agreement.
    """

    first_step: int = 0
    evidence: str | None = None
    revisits: RevisitTracker = field(default_factory=RevisitTracker)


@dataclass
class Guard:
    """Monitor a run's label-free metrics. The caller sets `candidates`, by increasing step, when it saves a model."""

    options: GuardOptions
    properties: RunProperties
    history: list[StepMetrics] = field(default_factory=list)
    drift: DriftState = field(default_factory=DriftState)
    candidates: list[Candidate] = field(default_factory=list)
    last_step: int | None = None

    @property
    def uses_anchors(self) -> bool:
        """Whether anchor agreement ranks models."""
        return bool(self.properties.anchor_samples) and "anchor_drift" not in self.options.ignore

    @property
    def best_checkpoint(self) -> Candidate | None:
        """The best candidate by the checks alone. An increase within sampling noise does not replace the first."""
        if not self.candidates:
            return None
        best = self._rank_candidates(self.candidates)[:1]
        return best[0] if best and self._exceeds_initial(best[0], 1) else self.candidates[0]

    @property
    def _max_interval(self) -> int:
        if self.last_step is None:
            return self.options.every
        return min(self.options.every, 1 + max(0, self.last_step - _SHORT_RUN_STEPS) // _STEPS_PER_INTERVAL)

    def should_check(self, step: int) -> bool:
        """Return whether to check the model after `step` updates on the anchors, which makes it eligible to be kept."""
        if not self.history:
            return True
        if not self.properties.anchor_samples:
            return step % self.options.every == 0
        if step + 1 == self.last_step:  # The last model that the run samples from.
            return True
        check_step = 0
        while check_step < step:  # Early checks are more frequent, since a high learning rate peaks early.
            check_step += max(1, min(self._max_interval, check_step // 2))
        return check_step == step

    def observe_step(
        self, step: int, group_count: int, metrics: Mapping[str, float], validation_accuracy: float | None = None
    ) -> Candidate:
        """Record the `metrics` of the model after `step` updates, and describe that model.

        Only the fields of `StepMetrics` are read. No alarm depends on `validation_accuracy`.
        """
        is_checked = self.should_check(step)
        names = {metric.name for metric in dataclasses.fields(StepMetrics)} - {"step", "groups"}
        values = {name: float(metrics[f"urlvr/{name}"]) for name in names if f"urlvr/{name}" in metrics}
        agreements = [entry.anchor_agreement or 0.0 for entry in self.history]
        self.history.append(entry := StepMetrics(step=step, groups=group_count, **values))
        if (entry.anchor_agreement or 0.0) > max(agreements, default=0.0):
            self.drift.evidence = None
        is_healthy = is_checked and not self.decide_alarms().alarms
        is_healthy &= entry.anchor_agreement is not None if self.uses_anchors else self._is_far_from_alarms(entry)
        return Candidate(step, entry.anchor_agreement, validation_accuracy, is_healthy)

    def decide_alarms(self) -> Decision:
        """Return the alarms that the evidence so far raises."""
        scores = alarms.compute_alarm_scores(self.history, self.properties)
        if self.drift.evidence:
            scores["anchor_drift"] = alarms.AlarmScore(1.0, self.drift.evidence)
        ignored = frozenset(name for name in self.options.ignore if scores[name].level >= 1)
        raised = {name: score.message for name, score in scores.items() if score.level >= 1 and name not in ignored}
        return Decision(raised, ignored, alarms.has_zero_reward_variance(self.history) and not raised and not ignored)

    def retain_candidates(self, new: Candidate) -> list[Candidate]:
        """Return the models to keep once `new` exists: the first, the best few, and the best by validation."""
        first, *others = sorted([new, *(old for old in self.candidates if old.step != new.step)], key=lambda c: c.step)
        kept = self._rank_candidates([first, *others])[: self.options.candidates if self.uses_anchors else 1]
        best_validated = max([first, *others], key=lambda candidate: candidate.validation_accuracy or 0.0)
        return [first, *(candidate for candidate in others if candidate in [*kept, best_validated])]

    def should_test_drift(self) -> bool:
        """Return whether the latest check, or the training prompts' agreement with their first votes, has fallen."""
        if not (self.uses_anchors and self.candidates) or self.decide_alarms().alarms.keys() & {"anchor_drift"}:
            return False
        recent = (entry.anchor_agreement for entry in self.history if entry.step >= self.drift.first_step)
        checks = [agreement for agreement in recent if agreement is not None]
        if len(checks) < 2 or self.history[-1].anchor_agreement is None:
            return self.drift.revisits.is_falling
        peak = max(fmean(checks[max(0, end - 2) : end]) for end in range(1, len(checks)))
        z_score = _SUSPICIOUS_Z if self._max_interval == 1 else _SPARSE_SUSPICIOUS_Z
        threshold = z_score * alarms.compute_standard_error(peak, self.properties)
        return peak - checks[-1] >= threshold or self.drift.revisits.is_falling

    def test_drift(self, comparison: ModelComparison, step: int) -> None:
        """Compare the model after `step` updates with the best candidate. A clear drop raises `anchor_drift`."""
        self.drift.revisits.reset_sums()
        best = self.best_checkpoint
        assert best is not None
        if drop := comparison.confirm_drop(best.step, step):
            self.drift.evidence = (
                f"agreement with the initial majorities is {100 * drop.mean:.0f} points below that of step {best.step}"
            )
        elif comparison.get_mean_score(step) >= comparison.get_mean_score(best.step):
            self.drift.first_step = step - 1

    def select_from_checks(self) -> Selection:
        """Choose a model without sampling, for runs whose rollout engine cannot load a saved model."""
        best = self._rank_candidates(self.candidates)[:1]
        # Two standard errors of a difference between independent checks.
        selected = best[0] if best and self._exceeds_initial(best[0], 2 * math.sqrt(2)) else self.candidates[0]
        checked = (candidate for candidate in self.candidates if candidate.anchor_agreement is not None)
        scores = [ModelScore(c.step, c.anchor_agreement or 0.0, self.properties.anchor_samples) for c in checked]
        return Selection(step=selected.step, criterion="anchor_agreement", scores=scores)

    def _rank_candidates(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return the healthy candidates after the first, best first. Without anchors, a later one is better."""
        healthy = [candidate for candidate in reversed(candidates[1:]) if candidate.is_healthy]
        return sorted(healthy, key=lambda c: -(c.anchor_agreement or 0.0)) if self.uses_anchors else healthy

    def _exceeds_initial(self, candidate: Candidate, standard_errors: float) -> bool:
        if not self.uses_anchors or (initial := self.candidates[0].anchor_agreement) is None:
            return True
        margin = standard_errors * alarms.compute_standard_error(initial, self.properties)
        return (candidate.anchor_agreement or 0.0) > initial + margin

    def _is_far_from_alarms(self, entry: StepMetrics) -> bool:
        # Pooled rates lag, so the latest step must also be healthy when repeated over a whole window.
        sustained = [*self.history, *[entry] * alarms.count_pooled_steps(entry.groups)]
        return all(
            score.level < _MAX_HEALTHY_LEVEL
            for history in (self.history, sustained)
            for name, score in alarms.compute_alarm_scores(history, self.properties).items()
            if name not in self.options.ignore
        )
