"""The tokens that a run has sampled by each step."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from verl_urlvr.monitor.metrics_file import MetricsByStep

_SAMPLED_TOKENS = "urlvr/total_sampled_tokens"
_DISCARDED_GROUPS = (
    "training/filter_groups/evicted_samples",
    "training/filter_groups/discarded_surplus_samples",
)


@dataclass(frozen=True)
class SampledTokens:
    """Store the cumulative tokens by step, from step 0 to the last step before one that has no count.

    Attributes:
        is_estimate: Some step predates the exact metric, and so omits any rollouts that a reward generated.
        guard_total: The guard's part of the last value.
    """

    totals: dict[int, int] = field(default_factory=dict)
    is_estimate: bool = False
    guard_total: float = 0

    @property
    def total(self) -> int | None:
        return max(self.totals.values(), default=None)

    @property
    def guard_share(self) -> float | None:
        return self.guard_total / self.total if self.guard_total and self.total else None


def count_sampled_tokens(
    steps: MetricsByStep, batch_size: int | None, phases: Mapping[Path, MetricsByStep]
) -> SampledTokens:
    """Accumulate the tokens of `steps`.

    Args:
        batch_size: The prompts per step, if known.
        phases: The metrics of the run's other models, by directory: `round-N-challenger`, or `model-N` from 2.
    """
    round_starts = {data.get("urlvr/round"): step for step, data in reversed(steps.items()) if step}
    phase_tokens = Counter[int]()
    for path, phase_steps in phases.items():
        round_start = round_starts.get(int(path.name.split("-")[1]), -1) if path.name.startswith("round") else None
        for step, data in phase_steps.items():
            phase_tokens[round_start or step] += round(_count_step_tokens(data, batch_size) or 0)
    totals, guard_total, step = {0: 0}, 0.0, 1
    while (count := _count_step_tokens(steps.get(step, {}), batch_size)) is not None:
        totals[step] = totals[step - 1] + round(count) + phase_tokens[step]
        guard_total += _get_guard_tokens(steps[step])
        step += 1
    is_estimate = any(_SAMPLED_TOKENS not in steps[step] for step in totals if step)
    return SampledTokens(totals, is_estimate, guard_total) if len(totals) > 1 else SampledTokens()


def _get_guard_tokens(data: Mapping[str, float]) -> float:
    return data.get("urlvr/guard/tokens", data.get("urlvr/guard/anchor_tokens", 0))


def _count_step_tokens(data: Mapping[str, float], batch_size: int | None) -> float | None:
    if _SAMPLED_TOKENS in data:
        return data[_SAMPLED_TOKENS]
    if (count := data.get("urlvr/fork/generated", data.get("urlvr/total_response_tokens"))) is None:
        return None
    # A discarded group is assumed to be as long as a trained one.
    discarded_share = sum(data.get(name, 0) for name in _DISCARDED_GROUPS) / batch_size if batch_size else 0
    return count * (1 + discarded_share) + _get_guard_tokens(data)
