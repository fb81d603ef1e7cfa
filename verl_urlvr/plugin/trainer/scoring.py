"""Move an update's token statistics, rewards and advantages between its groups and verl's rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from omegaconf import DictConfig

from verl_urlvr.plugin.config import shortcut_support, validation
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.step_state import StepState, list_row_keys
from verl_urlvr.rewards import Group, Rollout
from verl_urlvr.rewards.extensions import AdvantageTransform


def read_statistics(step: StepState, fields: Mapping[str, str], *, include_extra_rollouts: bool) -> None:
    """Add token statistics to the rollouts of trainable groups. `fields` maps each statistic to its field."""
    scored = {g.id: g.voters if include_extra_rollouts else g.rollouts for g in step.trained_groups}
    keys = [batches.format_row_key(group_id, rollout.index) for group_id in scored for rollout in scored[group_id]]
    columns = dict(zip(fields, map(iter, batches.read_fields(keys, *fields.values())), strict=True))
    for index, group in enumerate(step.groups):
        if not group.trainable:
            continue
        # Equal responses share their values. Rounding differs between micro-batches, and GRPO would amplify that.
        rollouts: list[Rollout] = []
        for rollout in scored[group.id]:
            values = {name: slice_response(next(rows), len(rollout.token_ids)) for name, rows in columns.items()}
            values.update(rollout.statistics)
            copies = (r for r in rollouts if r.text == rollout.text and np.array_equal(r.token_ids, rollout.token_ids))
            rollouts.append(dataclasses.replace(rollout, statistics=next((r.statistics for r in copies), values)))
        size = len(group.rollouts)
        extra_rollouts = rollouts[size:] or group.extra_rollouts
        step.groups[index] = dataclasses.replace(group, rollouts=rollouts[:size], extra_rollouts=extra_rollouts)


def slice_response(row: np.ndarray, response_length: int) -> np.ndarray:
    """Return the response's values. In a row that covers the prompt too, a value describes the next token."""
    return row if len(row) == response_length else row[-response_length - 1 : -1]


def write_rewards(step: StepState) -> None:
    """Put each trained rollout's score on its last token, where verl's estimators read it, unless it is there."""
    groups, rows = step.trained_groups, {}
    for group, scores in zip(groups, step.get_scores(groups), strict=True):
        for key, rollout, score in zip(list_row_keys([group]), group.rollouts, scores, strict=True):
            if float(score) != step.stored_scores.get(key):
                rows[key] = np.zeros(len(rollout.token_ids), np.float32)
                rows[key][-1] = score
    if rows:
        batches.write_fields(list(rows), torch.float32, rm_scores=rows.values())


def find_groups_without_gradient(step: StepState, config: DictConfig) -> set[str]:
    """Return the ids of the groups whose advantages will be zero, if the method has no transform."""
    result = step.result
    return {
        *_find_zero_advantage_groups(step, config),
        *(group_id for group_id, weight in result.group_weights.items() if weight == 0),
        *(group_id for group_id, rows in result.advantages.items() if not any(map(np.any, rows))),
    }


def adjust_advantages(step: StepState, config: DictConfig, transform: AdvantageTransform | None) -> None:
    """After verl's estimator, apply the result's advantages, the transform, the group weights and the skips."""
    result = step.result
    zero_ids = _find_zero_advantage_groups(step, config)
    changed_ids = {*(zero_ids - _find_exact_zero_groups(step, config)), *result.skipped}
    changed_ids |= {*result.advantages, *result.group_weights}
    if not (groups := [group for group in step.trained_groups if transform or group.id in changed_ids]):
        return
    estimated_keys = list_row_keys(g for g in groups if g.id not in zero_ids and g.id not in result.advantages)
    estimated_rows = iter(batches.read_fields(estimated_keys, "advantages")[0] if estimated_keys else ())
    all_rows: list[np.ndarray] = []
    for group in groups:
        values = [0] * len(group.rollouts) if group.id in zero_ids else result.advantages.get(group.id)
        rows = list(islice(estimated_rows, len(group.rollouts))) if values is None else _expand_to_tokens(values, group)
        if transform and group.id not in result.skipped:
            rows = transform.transform_advantages(rows, group)
        all_rows += [row * float(result.group_weights.get(group.id, 1)) for row in rows]
    batches.write_fields(list_row_keys(groups), torch.float32, advantages=all_rows)
    if skipped_keys := list_row_keys(group for group in groups if group.id in result.skipped):
        # The loss is summed over response_mask, but divided by the tokens of loss_mask, which is unchanged.
        masks = map(np.zeros_like, batches.read_fields(skipped_keys, "response_mask")[0])
        batches.write_fields(skipped_keys, torch.int64, response_mask=masks)


def _expand_to_tokens(values: Sequence, group: Group) -> list[np.ndarray]:
    pairs = zip(values, group.rollouts, strict=True)
    return [np.full(len(rollout.token_ids), np.asarray(value), np.float32) for value, rollout in pairs]


def _find_zero_advantage_groups(step: StepState, config: DictConfig) -> set[str]:
    return (_find_zero_variance_groups(step, config) - step.result.advantages.keys()) | step.result.skipped


def _find_exact_zero_groups(step: StepState, config: DictConfig) -> set[str]:
    """Return groups to which the estimator has given exactly zero: in float32, the mean of equal 0s or 1s is exact."""
    if config.algorithm.adv_estimator != "grpo" or config.algorithm.use_kl_in_reward:
        return set()
    pairs = zip(step.groups, step.result.scores, strict=True)
    return {group.id for group, scores in pairs if len(scores) > 1 and set(map(float, scores)) in ({0}, {1})}


def _find_zero_variance_groups(step: StepState, config: DictConfig) -> set[str]:
    """Return the groups whose advantage is only rounding: in float32, GRPO gives eight rewards of 0.3 +0.029 each."""
    if not validation.has_group_baseline(config):
        return set()
    groups = step.trained_groups
    totals = [np.asarray(scores, np.float32) for scores in step.get_scores(groups)]
    if config.algorithm.use_kl_in_reward:
        rows = iter(batches.read_fields(step.row_keys, "token_level_rewards")[0])
        totals = [np.array([row.sum() for row in islice(rows, len(scores))]) for scores in totals]
    group_ids = {group.id for group, total in zip(groups, totals, strict=True) if total.min() == total.max()}
    # Whitening over the batch correctly moves these too, unless there is nothing but rounding to whiten.
    is_whitened = config.algorithm.adv_estimator not in shortcut_support.ZERO_VARIANCE_ESTIMATORS
    return set() if is_whitened and len(group_ids) < len(groups) else group_ids
