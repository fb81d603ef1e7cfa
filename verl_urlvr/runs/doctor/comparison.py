"""Compare the recorded steps of the doctor's run with the reference formulas."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from verl_urlvr.plugin.trainer.step_record import HEAD_SELF_CERTAINTY, StepRecord
from verl_urlvr.runs.doctor.reference import ReferenceModel, compute_grpo_advantages
from verl_urlvr.runs.doctor.table import Row


@dataclass(frozen=True)
class Tolerances:
    """Limits on the mean absolute error of a per-token value, and on the relative error of a gradient."""

    token_value: float
    gradient: float


FLOAT32_TOLERANCES = Tolerances(token_value=1e-4, gradient=1e-4)
# bfloat16 rounds a logit of 16 to a multiple of 0.125.
HALF_PRECISION_TOLERANCES = Tolerances(token_value=0.05, gradient=0.05)
_REWARD_TOLERANCE = 1e-5
# The rollout engine must be this many times closer to a step's weights than to those of the step before.
_MIN_STALE_ERROR_RATIO = 3

type Errors = defaultdict[str, list[float]]


def compare_steps(
    steps: Sequence[StepRecord], temperature: float, actor_tolerances: Tolerances, engine_tolerances: Tolerances
) -> Iterator[Row]:
    """Yield a row for each reward, for each token statistic, for the weight sync and for row skipping."""
    models = [ReferenceModel(step.model_directory, temperature) for step in steps]
    for name, errors in _compute_reward_errors(steps, models).items():
        yield _make_row(name, "max error", np.max(errors), _REWARD_TOLERANCE)
    statistic_errors, engine_errors = _compute_token_errors(steps, models)
    for name, errors in statistic_errors.items():
        yield _make_row(f"Statistic {name}", "mean error", np.mean(errors), actor_tolerances.token_value)
    current_error, stale_error = np.mean(engine_errors["current"]), np.mean(engine_errors["stale"])
    yield _make_row(
        "Weight sync",
        "mean error of the engine's log-probs",
        current_error,
        min(engine_tolerances.token_value, stale_error / _MIN_STALE_ERROR_RATIO),
        f"; {stale_error:.1e} against the previous step's weights",
    )
    yield _check_row_skipping(steps, actor_tolerances.gradient)


def _compute_reward_errors(steps: Sequence[StepRecord], models: Sequence[ReferenceModel]) -> Errors:
    errors: Errors = defaultdict(list)
    for step, model in zip(steps, models, strict=True):
        for group in step.groups:
            expected = model.compute_rewards(group)
            advantages = compute_grpo_advantages(expected["majority_vote"])
            for index, rollout in enumerate(group.rollouts):
                for name, reward in rollout.rewards.items():
                    errors[f"Reward {name}"].append(abs(reward - expected[name][index]))
                errors["Reward received by verl"].append(abs(rollout.trained_reward - expected["majority_vote"][index]))
                errors["Advantages"] += np.abs(np.array(rollout.advantages) - advantages[index]).tolist()
    return errors


def _compute_token_errors(steps: Sequence[StepRecord], models: Sequence[ReferenceModel]) -> tuple[Errors, Errors]:
    """Return the errors of the actor's statistics, and of the engine's log-probs at current and at stale weights."""
    statistic_errors: Errors = defaultdict(list)
    engine_errors: Errors = defaultdict(list)
    for step, model, stale_model in zip(steps, models, [None, *models], strict=False):
        for group in step.groups:
            for rollout in group.rollouts:
                expected = model.compute_statistics(group.prompt_ids, rollout.token_ids)
                expected[HEAD_SELF_CERTAINTY] = expected["self_certainty"]
                for name, values in rollout.statistics.items():
                    statistic_errors[name] += np.abs(expected[name] - values).tolist()
                if stale_model is not None:
                    stale = stale_model.compute_statistics(group.prompt_ids, rollout.token_ids)
                    engine_errors["current"] += np.abs(expected["log_prob"] - rollout.engine_log_probs).tolist()
                    engine_errors["stale"] += np.abs(stale["log_prob"] - rollout.engine_log_probs).tolist()
    return statistic_errors, engine_errors


def _check_row_skipping(steps: Sequence[StepRecord], tolerance: float) -> Row:
    name = "Row skipping"
    errors = [error for step in steps for error in step.gradient_errors]
    if not errors:
        return Row(name, "skipped", "not in use with these settings")
    skipped_share = np.mean([step.skipped_token_share for step in steps])
    if skipped_share <= 0:
        return Row(name, "FAIL", "no row was skipped, so equal gradients would prove nothing")
    suffix = f"; {skipped_share:.0%} of the tokens skipped"
    return _make_row(name, "relative error of the gradient", np.max(errors), tolerance, suffix)


def _make_row(name: str, measure: str, error: float | np.floating, tolerance: float, suffix: str = "") -> Row:
    # NaN compares false, and so fails.
    return Row(name, "ok" if error <= tolerance else "FAIL", f"{measure} {error:.1e} (limit {tolerance:.1e}){suffix}")
