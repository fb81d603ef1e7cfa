"""Have the workers skip and deduplicate rows, balance the remaining rows across ranks, and log what that saved."""

import math
import random
from collections.abc import Mapping

import numpy as np
import torch
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions

from verl_urlvr.plugin.config import shortcut_support
from verl_urlvr.plugin.trainer import batches, scoring
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.plugin.worker.row_skipping import COUNT_PREFIX, ROW_WEIGHTS_KEY, has_gradient
from verl_urlvr.rewards.method import Method
from verl_urlvr.utils.logs import logger

_CLIP_FRACTIONS = ("actor/pg_clipfrac", "actor/pg_clipfrac_lower")
# Other losses never count a token with zero advantage as clipped.
_LOSSES_THAT_CLIP_WITHOUT_ADVANTAGE = ("cispo", "dppo_kl", "dppo_tv")
# Of the rows that need no `old_log_probs`, this share still runs for `actor/entropy`, and at least this many.
_SAMPLED_SHARE, _MIN_SAMPLED_ROWS = 1 / 8, 8
# verl's mean differences between the engine and the actor, over tokens and over rows. A skipped row adds 0 to them.
_TOKEN_DIFFERENCES = (
    *("training/rollout_probs_diff_mean", "training/rollout_logprobs_diff_mean"),
    *("rollout_corr/kl", "rollout_corr/k3_kl", "rollout_corr/chi2_token"),
)
_ROW_DIFFERENCES = ("rollout_corr/log_ppl_diff", "rollout_corr/log_ppl_abs_diff", "rollout_corr/chi2_seq")


class RowSkippingCallback(TrainerCallback):
    # The number of data-parallel ranks, or None if rows are not even deduplicated.
    _rank_count: int | None = None

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.options.shortcuts

    def on_init_end(self) -> None:
        reason = shortcut_support.get_deduplication_unsupported_reason(self.config)
        skipping_reason = shortcut_support.get_row_skipping_unsupported_reason(self.config)
        reason = "the method has its own loss" if self.run.method.loss else reason
        if not (reason := "the model is multimodal" if self.run.is_multimodal else reason):
            self._rank_count, *_ = self.run.workers.urlvr_enable_row_skipping(not skipping_reason)
            reason = skipping_reason if self._rank_count else "the model has a module for each expert"
        if reason:
            logger.info(f"The update does not skip rows with zero advantage: {reason}.")
        self._is_skipping = not reason
        self._is_skipping_scoring = not reason and shortcut_support.can_skip_old_log_probs(self.config, self.run.method)

    def on_log_prob_begin(self, step: StepState) -> None:
        """Choose the rows that the `old_log_probs` pass omits, and balance the others across ranks."""
        batch, self._unscored_keys = step.batch, set[str]()
        self._row_order = {key: position for position, key in enumerate(batch.keys)}
        if not self._is_skipping_scoring:
            return
        group_ids = scoring.find_groups_without_gradient(step, self.config)
        groups = (group for group in step.trained_groups if group.id in group_ids)
        lengths = {(group.id, rollout.index): len(rollout.token_ids) for group in groups for rollout in group.rollouts}
        rng = random.Random(f"{self.options.seed} {step.global_step} {step.update_index}")
        weights = batch.extra_info[ROW_WEIGHTS_KEY] = sample_row_weights(lengths, rng)
        self._unscored_keys = {batches.format_row_key(*row) for row, weight in weights.items() if not weight}
        if self._unscored_keys and (rank_count := self._rank_count or 1) > 1:
            rows = zip(batch.keys, batch.tags, strict=True)
            token_counts = torch.tensor([tag["seq_len"] * (key not in self._unscored_keys) for key, tag in rows])
            batch.reorder(compute_balanced_order(calculate_workload(token_counts).tolist(), rank_count, len(batch)))

    def on_log_prob_end(self, step: StepState) -> None:
        step.batch.extra_info.pop(ROW_WEIGHTS_KEY, None)
        if self._unscored_keys:  # The order decides the mini-batches.
            step.batch.reorder(np.argsort([self._row_order[key] for key in step.batch.keys]).tolist())

    def on_advantage_end(self, step: StepState) -> None:
        """Make verl's mean differences between the engine and the actor those of the rows that ran."""
        if not self._unscored_keys:
            return
        lengths = np.array([len(rollout.token_ids) for group in step.trained_groups for rollout in group.rollouts])
        has_run = np.array([key not in self._unscored_keys for key in step.row_keys])
        shares = {_TOKEN_DIFFERENCES: np.average(has_run, weights=lengths), _ROW_DIFFERENCES: has_run.mean()}
        for names, share in shares.items():
            for name in step.metrics.keys() & names:
                step.metrics[name] /= float(share)

    def on_update_begin(self, step: StepState) -> None:
        """Balance the remaining rows within each mini-batch, which takes as long as its busiest rank."""
        config, batch = self.config.actor_rollout_ref, step.batch
        if self._is_skipping and (rank_count := self._rank_count or 1) > 1 and not config.actor.shuffle:
            rows = zip(batch.tags, *batches.read_fields(batch.keys, "advantages", "response_mask"), strict=True)
            lengths = [tag["seq_len"] * has_gradient(advantages, mask) for tag, advantages, mask in rows]
            costs = calculate_workload(torch.tensor(lengths)).tolist()
            mini_batch_size = config.actor.ppo_mini_batch_size * config.rollout.n
            batch.reorder(compute_balanced_order(costs, rank_count, mini_batch_size))

    def on_update_end(self, step: StepState) -> None:
        if not self._rank_count:
            return
        metrics, prefix = step.metrics, f"actor/{COUNT_PREFIX}"
        counts = {key.removeprefix(prefix): metrics.pop(key) for key in list(metrics) if key.startswith(prefix)}
        passes = [name for name in ("scoring", "update") if counts[name]]
        step.log_metrics({f"saved/{name}": 1 - counts[f"{name}_run"] / counts[name] for name in passes})
        # How far a skipped row has moved from the old policy is unknown, so the other rows represent it.
        loss_mode = self.config.actor_rollout_ref.actor.policy_loss.loss_mode
        names = {"actor/ppo_kl", *(_CLIP_FRACTIONS if loss_mode in _LOSSES_THAT_CLIP_WITHOUT_ADVANTAGE else ())}
        for name in metrics.keys() & names:
            metrics[name] *= counts["loss"] / max(1, counts["loss_run"])


def sample_row_weights[Row](lengths: Mapping[Row, int], rng: random.Random) -> dict[Row, int]:
    """Return a weight for each row, 0 for most, with which a weighted sum estimates the plain sum without bias.

    Rows of similar length form a stratum. One of them, drawn uniformly, has the stratum's size as its weight.
    """
    rows, weights = sorted(lengths, key=lengths.__getitem__), dict.fromkeys(lengths, 0)
    stratum_count = min(len(rows), max(_MIN_SAMPLED_ROWS, math.ceil(len(rows) * _SAMPLED_SHARE)))
    for index in range(stratum_count):
        stratum = rows[index * len(rows) // stratum_count : (index + 1) * len(rows) // stratum_count]
        weights[rng.choice(stratum)] = len(stratum)
    return weights


def compute_balanced_order(costs: list[int], rank_count: int, mini_batch_size: int) -> list[int]:
    """Return an order of rows that keeps each in its mini-batch, and equalizes the ranks' costs within it.

    verl gives each rank a contiguous span of the batch, and the n-th mini-batch is the n-th piece of every span.
    """
    indexes = torch.arange(len(costs)).view(rank_count, -1, mini_batch_size // rank_count)
    for pieces in indexes.unbind(1):
        rows = pieces.flatten().clone()
        partitions = get_seqlen_balanced_partitions([costs[row] for row in rows.tolist()], rank_count, equal_size=True)
        pieces.copy_(rows[torch.tensor(partitions)])
    return indexes.flatten().tolist()
