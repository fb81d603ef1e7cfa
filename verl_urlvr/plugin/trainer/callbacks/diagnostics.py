"""Callbacks that observe a run: KL drift, the judge's verdict rate, missing answers, and sample rollouts."""

import numpy as np

from verl_urlvr.analysis.samples import save_sample, take_sample
from verl_urlvr.errors import RunError
from verl_urlvr.judges import JudgeOptions
from verl_urlvr.plugin.config import selection, validation
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.rewards.answer_options import NO_ANSWER_HINT
from verl_urlvr.rewards.method import Method

_MAX_UNJUDGED_STEPS = 5
# With no answer in this many responses, the answer rate is below 2.4% with 95% confidence.
_MAX_UNANSWERED_RESPONSES = 128


class KLDriftCallback(TrainerCallback):
    """Logs the KL divergence from the initial model, through verl's reference policy but outside its loss."""

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.options.kl_drift

    def on_advantage_end(self, step: StepState) -> None:
        current, initial = map(np.concatenate, batches.read_fields(step.row_keys, "old_log_probs", "ref_log_prob"))
        total, sequence_count = (current - initial).sum(dtype=np.float64), len(step.row_keys)
        step.log_metrics({"kl_drift_per_token": total / len(current), "kl_drift_per_sequence": total / sequence_count})


class JudgeCheckCallback(TrainerCallback):
    """Checks a judge's endpoint at the start, and ends a run whose judge gives no verdicts."""

    _unjudged_step_count = 0

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return bool(_list_judge_options(method))

    def on_dataset_load_end(self) -> None:
        # Here, and not with the config's validation: this process sends the requests, and may be on another node.
        from verl_urlvr.judges.endpoint import Endpoint

        limits = validation.get_run_limits(self.config, self.config[selection.RUN_LIMITS_KEY].context_length)
        for options in _list_judge_options(self.run.method):
            if options.judge_url:
                Endpoint(options).check_endpoint(limits)

    def on_advantage_end(self, step: StepState) -> None:
        rates = (rate for name, rate in step.result.metrics.items() if name.endswith("judge/unjudged_rate"))
        self._unjudged_step_count = self._unjudged_step_count + 1 if 1 in rates else 0
        if self._unjudged_step_count == _MAX_UNJUDGED_STEPS:
            raise RunError(
                f"The judge has given no readable verdict in {_MAX_UNJUDGED_STEPS} steps; the log shows what it wrote. "
                "Increase urlvr.judge_tokens, change urlvr.judge_prompt, or use a stronger judge with urlvr.judge_url."
            )


class AnswerCheckCallback(TrainerCallback):
    """Ends a run whose first responses have no answer, and so give no gradient. A later loss of answers is an alarm."""

    _unanswered_count = 0
    _is_active = False

    def on_advantage_end(self, step: StepState) -> None:
        self._is_active |= step.global_step == 1 and step.update_index == 0
        if not self._is_active or self.options.stop_at_collapse:  # For `urlvr probe`, no answers are a result.
            return
        self._is_active = self.run.method.lacks_answers(step.groups, step.result.scores)
        rollouts = [rollout for group in step.monitored_groups for rollout in group.voters]
        self._unanswered_count += len(rollouts)
        if self._is_active and rollouts and self._unanswered_count >= _MAX_UNANSWERED_RESPONSES:
            raise RunError(
                f"None of the first {self._unanswered_count} responses has an answer, so {self.run.method.name} gives "
                f"no training signal. In the last step, {sum(rollout.truncated for rollout in rollouts)} of "
                f"{len(rollouts)} were truncated, and one ends with {rollouts[0].text[-80:]!r}. {NO_ANSWER_HINT}"
            )


class SampleLoggerCallback(TrainerCallback):
    """Keeps a few rollouts in the run directory, for `urlvr report`."""

    def on_advantage_end(self, step: StepState) -> None:
        if self.run.output_directory and (groups := step.monitored_groups):
            sample = take_sample(step.global_step, groups, step.get_scores(groups), step.labels, step.correctness)
            save_sample(self.run.output_directory, sample, self.run.total_steps)


def _list_judge_options(method: Method) -> list[JudgeOptions]:
    return [options for options in method.all_options if isinstance(options, JudgeOptions) and options.has_judge()]
