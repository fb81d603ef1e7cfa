"""For `urlvr eval` and `urlvr answer`: verl's validation pass samples, and each batch is appended to a file."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from verl_urlvr.analysis.evaluated import POSITION_COLUMN, GradedProblemWithTexts
from verl_urlvr.checkers import correctness
from verl_urlvr.errors import RunError
from verl_urlvr.plugin.rollout.records import Record
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.adaptive_votes import complete_votes
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.voting import AdaptiveVote, merge_omitted_units

_FIELDS = ("extra_fields", "extra_info", "data_source", "prompts", "rollout_log_probs")


class EvaluationCallback(TrainerCallback):
    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.options.evaluate_to is not None

    def on_validation_batch_end(self, batch: Any) -> None:
        if not batch.keys:
            raise RunError("Every rollout of a batch failed. The log says why.")
        with open(str(self.options.evaluate_to), "ab") as file:
            file.writelines(problem.model_dump_json().encode() + b"\n" for problem in self._read_problems(batch))

    def _read_problems(self, batch: Any) -> Iterator[GradedProblemWithTexts]:
        columns = batches.read_fields(batch.keys, *_FIELDS, partition=batch.partition_id)
        extra_fields, extra_infos, sources, prompts, log_probs = columns
        records, tokenizer = list(map(Record.from_extra_fields, extra_fields)), self.run.tokenizer
        rows_by_position = defaultdict(list)
        for row in sorted(range(len(records)), key=lambda row: records[row].rollout.index):
            rows_by_position[extra_infos[row][POSITION_COLUMN]].append(row)
        # Removed from the prompt's text, since encoding that text adds it again.
        bos_text = tokenizer.decode(tokenizer("")["input_ids"])
        # Failed rollouts may differ from the others. The same command samples such a problem again.
        sample_count = self.config.actor_rollout_ref.rollout.val_kwargs.n
        problem_rows = [rows for _, rows in sorted(rows_by_position.items()) if len(rows) == sample_count]
        extra_count = (self.options.votes or 0) - sample_count if self.options.is_vote_stopping_requested else 0
        first_rounds = (merge_omitted_units([records[row].rollout for row in rows]) for rows in problem_rows)
        votes = [AdaptiveVote(rollouts, extra_count, self.options.stop_votes_at) for rollouts in first_rounds]
        prompt_ids = [prompts[rows[0]].tolist() for rows in problem_rows]
        complete_votes(votes, prompt_ids, self.run.client.policy, is_validation=True)
        for rows, vote, ids in zip(problem_rows, votes, prompt_ids, strict=True):
            first, extras = records[rows[0]], vote.extra_rollouts
            rollouts, extra_info = (
                [*vote.rollouts, *extras],
                {**extra_infos[rows[0]], "question": first.prompt.question},
            )
            grades = [records[row].is_correct for row in rows]
            grades += [correctness.is_correct(rollout, first.label, extra_info, self.options) for rollout in extras]
            yield GradedProblemWithTexts(
                id=extra_info["id"],
                position=extra_info[POSITION_COLUMN],
                source=sources[rows[0]],
                problem=first.prompt.question,
                answer=first.label,
                labelled=first.is_correct is not None,
                input=tokenizer.decode(ids).removeprefix(bos_text),
                responses=[rollout.text for rollout in rollouts],
                answers=[rollout.answer for rollout in rollouts],
                keys=[rollout.key for rollout in rollouts],
                correct=list(map(bool, grades)),
                log_probs=[*(float(log_probs[row].mean(dtype=np.float64)) for row in rows), *[None] * len(extras)],
                tokens=[*(len(log_probs[row]) for row in rows), *(len(rollout.token_ids) for rollout in extras)],
                truncated=[rollout.truncated for rollout in rollouts],
            )
