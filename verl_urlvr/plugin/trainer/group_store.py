"""Convert an update's rows in TransferQueue to groups, and keep what the groups must not contain."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import transfer_queue as tq

from verl_urlvr.checkers import correctness
from verl_urlvr.errors import RunError
from verl_urlvr.plugin.rollout.records import TOKEN_DTYPE, Record
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.rewards import Group, Result, Rollout
from verl_urlvr.rewards.extensions import SAMPLER_COUNTS
from verl_urlvr.rewards.run_options import RunOptions
from verl_urlvr.rewards.voting import merge_omitted_units


class GroupStore:
    """Every row sampled for one update.

    Attributes:
        labels: By group id.
        correctness: By group id and rollout index, for the groups that can be graded.
        sampler_counts: The sum of the counts that the method's sampler stored.
        extra_batch: verl's batch of the extra rollouts that `commit_groups` kept, or None.
    """

    def __init__(self) -> None:
        self.labels: dict[str, str | None] = {}
        self.correctness: dict[str, dict[int, bool]] = {}
        self.sampler_counts: Counter[str] = Counter()
        self.extra_batch: Any = None
        self._tags: dict[str, Any] = {}
        self._records: dict[str, Record] = {}

    def read_groups(self, batch: Any, group_size: int) -> dict[str, Group]:
        """Return the batch's groups by id. Rollouts beyond the first `group_size` become extra rollouts."""
        (extra_fields,) = batches.read_fields(batch.keys, "extra_fields")
        records = list(map(Record.from_extra_fields, extra_fields))
        if all(record.prompt_ids for record in records):
            prompts = [np.frombuffer(record.prompt_ids, TOKEN_DTYPE) for record in records]
            responses: list[Any] = [
                np.frombuffer(record.response_ids, TOKEN_DTYPE).astype(np.int64) for record in records
            ]
        else:  # Rows from an asynchronous run's checkpoint of version 0.4.
            prompts, responses = batches.read_fields(batch.keys, "prompts", "responses")
        self._tags.update(zip(batch.keys, batch.tags, strict=True))
        self._records.update(zip(batch.keys, records, strict=True))
        rows_by_group = defaultdict(list)
        for row in sorted(range(len(records)), key=lambda row: records[row].rollout.index):
            rows_by_group[batches.parse_group_id(batch.keys[row])].append(row)
            self.sampler_counts.update(extra_fields[row].get(SAMPLER_COUNTS))
        groups = {}
        for group_id, rows in rows_by_group.items():
            first = records[rows[0]]
            rollouts = [dataclasses.replace(records[row].rollout, token_ids=responses[row]) for row in rows]
            rollouts = merge_omitted_units(rollouts)
            fields = {"rollouts": rollouts[:group_size], "extra_rollouts": rollouts[group_size:]}
            prompt_ids = prompts[rows[0]].tolist()
            groups[group_id] = Group.from_prompt(first.prompt, id=group_id, prompt_ids=prompt_ids, **fields)
            self.labels[group_id] = first.label
            if first.is_correct is not None:
                self.correctness[group_id] = {records[i].rollout.index: bool(records[i].is_correct) for i in rows}
        return groups

    def grade_rollouts(self, group: Group, rollouts: Sequence[Rollout], options: RunOptions) -> None:
        """Record the correctness of `rollouts`, whose answers no reward worker has seen, if `group` can be graded."""
        if not rollouts or group.id not in self.correctness:
            return
        extra_info = {"question": group.question}
        if (label := self.labels[group.id]) is None:  # The problem has a checker instead.
            key = batches.format_row_key(group.id, next(iter(self.correctness[group.id])))
            ((extra_info,),) = batches.read_fields([key], "extra_info")
        for rollout in rollouts:
            self.correctness[group.id][rollout.index] = bool(
                correctness.is_correct(rollout, label, extra_info, options)
            )

    def grade_changed_answers(self, groups: Sequence[Group], options: RunOptions) -> None:
        """Grade each rollout to which a `collect_fn` has given another answer."""
        for group in groups:
            records = ((v, self._records.get(batches.format_row_key(group.id, v.index))) for v in group.voters)
            self.grade_rollouts(
                group, [v for v, record in records if record and record.rollout.answer != v.answer], options
            )

    def commit_groups(self, groups: Sequence[Group], step: StepState, *, keep_extra_rows: bool = False) -> Any:
        """Put `groups` into `step`, free every other row, and return verl's batch of the trained rows.

        With `keep_extra_rows`, the extra rollouts of trainable groups become `extra_batch` and are not freed.

        Raises:
            RunError: A rollout to train on is not one of this update's rows, or occurs twice.
        """
        step.groups, step.labels = list(groups), self.labels
        keys = step.row_keys
        if len(set(keys) & self._tags.keys()) < len(keys) or not all(group.rollouts for group in groups):
            raise RunError("collect_fn must return distinct, non-empty groups from this step's generate_groups.")
        step.stored_scores = {key: self._records[key].stored_score for key in keys}
        graded = (group for group in groups if group.id in self.correctness)
        step.correctness = {g.id: [self.correctness[g.id].get(v.index, False) for v in g.voters] for g in graded}
        for name in self._records[keys[0]].part_results:
            step.part_results[name] = join_results({g.id: self._get_part_results(g, name) for g in groups})
        kept_groups = step.trained_groups if keep_extra_rows else []
        extra_keys = [batches.format_row_key(g.id, rollout.index) for g in kept_groups for rollout in g.extra_rollouts]
        self.extra_batch = self._build_batch(extra_keys) if extra_keys else None
        if unused_keys := list(self._tags.keys() - {*keys, *extra_keys}):
            tq.kv_clear(keys=unused_keys, partition_id=batches.PARTITION)
        return self._build_batch(keys)

    def _build_batch(self, keys: list[str]) -> Any:
        batch = tq.KVBatchMeta(partition_id=batches.PARTITION, keys=keys, tags=[{}] * len(keys))
        batch.tags = [self._tags[key] for key in keys]  # The constructor would deep-copy each of them.
        return batch

    def _get_part_results(self, group: Group, name: str) -> list[Result]:
        return [self._records[batches.format_row_key(group.id, r.index)].part_results[name] for r in group.rollouts]


def join_results(results_by_group: Mapping[str, Sequence[Result]]) -> Result:
    """Combine the results of single rollouts into that of their groups.

    A metric is the mean over the rollouts that have it. A group is skipped if any of its rollouts asks for that, and
    takes its target and its weight from the first rollout that gives one.
    """
    all_results = [result for results in results_by_group.values() for result in results]
    metric_names = dict.fromkeys(name for result in all_results for name in result.metrics)
    return Result(
        scores=[[result.scores[0][0] for result in results] for results in results_by_group.values()],
        metrics={name: fmean(r.metrics[name] for r in all_results if name in r.metrics) for name in metric_names},
        skipped=frozenset().union(*(result.skipped for result in all_results)),
        targets={key: value for result in reversed(all_results) for key, value in result.targets.items()},
        verdicts={
            group_id: [result.verdicts.get(group_id, [None])[0] for result in results]
            for group_id, results in results_by_group.items()
            if any(result.verdicts for result in results)
        },
        group_weights={key: value for result in reversed(all_results) for key, value in result.group_weights.items()},
        advantages={
            group_id: [row for result in results for row in result.advantages.get(group_id, ())]
            for group_id, results in results_by_group.items()
            if any(result.advantages for result in results)
        },
        teacher_prompts={key: value for r in reversed(all_results) for key, value in r.teacher_prompts.items()},
    )
