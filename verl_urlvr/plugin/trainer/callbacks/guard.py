"""The guard in verl's loop. A step's rollouts come from the model before that step's update, so that model is saved."""

import dataclasses
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

from verl_urlvr.errors import RunError
from verl_urlvr.monitor import anchors
from verl_urlvr.monitor.alarms import SMALL_DATASET_SIZE, RunProperties
from verl_urlvr.monitor.comparison import MAX_SAMPLE_FACTOR, ModelComparison
from verl_urlvr.monitor.guard import Candidate, Decision, Guard
from verl_urlvr.monitor.guard_state import GUARD_STATE_FILE, CandidateStore, GuardState, copy_model
from verl_urlvr.monitor.selection import SELECTION_FILE, Selection, select_model
from verl_urlvr.monitor.stop_record import StopRecord
from verl_urlvr.plugin.config.settings import is_fsdp
from verl_urlvr.plugin.config.shortcut_support import get_weight_loading_unsupported_reason
from verl_urlvr.plugin.trainer import batches
from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.guard_sampling import GuardSampler, ScoredPrompt
from verl_urlvr.plugin.trainer.run_context import RunContext
from verl_urlvr.plugin.trainer.step_state import StepState
from verl_urlvr.rewards.guard_options import MIN_ANCHORS, Alarm
from verl_urlvr.rewards.method import Method
from verl_urlvr.utils.json_io import read_json, write_json
from verl_urlvr.utils.logs import logger, warn_once


class GuardCallback(TrainerCallback):
    """Samples the anchors, saves the best models, warns or stops on an alarm, and selects the final model."""

    def __init__(self, run: RunContext) -> None:
        super().__init__(run)
        self._store = CandidateStore(run.checkpoint_root)
        self._sampler = GuardSampler(run, self._store.get_path)
        self._unsupported_reason = get_weight_loading_unsupported_reason(run.config)
        self._guard: Guard | None = None
        self._anchors: list[anchors.Anchor] = []
        self._anchor_comparison: ModelComparison | None = None
        self._labelled_prompts: list[ScoredPrompt] = []
        self._validation_scores: list[float] = []
        self._reported_topics = set[str]()

    @classmethod
    def is_enabled(cls, method: Method) -> bool:
        return method.options.guard.action != "off"

    def on_fit_begin(self) -> None:
        if self.run.output_directory and self.options.guard.select == "auto" and not self._unsupported_reason:
            self._labelled_prompts = self._sampler.read_labelled_prompts(MAX_SAMPLE_FACTOR * self._get_round_size())

    def on_validation_batch_end(self, batch: Any) -> None:
        if self._labelled_prompts and batch.keys:
            (rows,) = batches.read_fields(batch.keys, "rm_scores", partition=batch.partition_id)
            self._validation_scores += [float(row.sum()) for row in rows]

    def on_train_begin(self) -> None:
        if directory := self.run.find_resume_directory():
            if state := read_json(directory / GUARD_STATE_FILE, GuardState):
                candidates = self._store.read_candidates()
                self._guard = Guard(self.options.guard, state.situation, state.history, state.drift, candidates)
                self._anchors = state.anchors
            else:
                step = self.run.global_step - 1
                logger.info(
                    f"The checkpoint has no {GUARD_STATE_FILE}, so the guard takes step {step} as its baseline."
                )
        if not is_fsdp(self.config):
            logger.info("The guard saves a model only under FSDP, and otherwise logs its step. Set trainer.save_freq.")

    def on_rollout_submit(self, step: StepState) -> None:
        if step.update_index:  # A later update of an asynchronous step, whose weights are between two steps.
            return
        # The anchors share the engine with the step's own prompts, and so add little latency.
        self._sampler.token_count = 0
        guard = self._guard = self._guard or Guard(self.options.guard, self._create_anchors())
        guard.last_step = self.run.total_steps
        if self._anchors and guard.should_check(step.global_step - 1):
            agreement = anchors.measure_agreement(self._anchors, self._sampler.sample_anchors)
            step.log_metrics({} if agreement is None else {"anchor_agreement": agreement})
        step.log_metrics({"guard/anchor_tokens": self._sampler.token_count})

    def on_advantage_end(self, step: StepState) -> None:
        scores, self._validation_scores = self._validation_scores, []
        if step.update_index or not (guard := self._guard) or not (groups := step.monitored_groups):
            return
        if guard.uses_anchors and (agreement := guard.drift.revisits.observe_groups(groups)) is not None:
            step.log_metrics({"revisit_agreement": agreement})
        validation_accuracy = fmean(scores) if scores else None
        candidate = guard.observe_step(step.global_step - 1, len(groups), step.metrics, validation_accuracy)
        if candidate in (candidates := guard.retain_candidates(candidate)):
            self._save_candidate(guard, candidate, candidates)

    def on_step_end(self, step: StepState) -> None:
        if not (guard := self._guard) or not guard.history:
            return
        is_last_step = step.global_step >= self.run.total_steps
        if guard.should_test_drift() and not self._unsupported_reason and not is_last_step:
            try:
                guard.test_drift(self._get_anchor_comparison(), step.global_step)
            except RunError as error:
                logger.warning(f"The guard could not compare step {step.global_step} with its best model. {error}")
        decision = guard.decide_alarms()
        step.log_metrics({f"alarm/{name}": name in {*decision.alarms, *decision.ignored} for name in get_args(Alarm)})
        if best := guard.best_checkpoint:
            step.log_metrics({"guard/kept_step": best.step})
        if decision.converged:
            self._report_once("converged", f"By step {step.global_step} the run has converged: no signal is left.")
        if decision.alarms and guard.options.action == "stop":
            self._stop_run(guard, decision)
        else:
            for name, evidence in decision.alarms.items():
                location = self._describe_model(best.step if best else None, self._store.best_model)
                self._report_once(name, f"Alarm {name} at step {step.global_step}: {evidence}. {location}")
            if is_last_step and self.run.output_directory and guard.options.select != "last":
                self._select_model(guard, self.run.output_directory, step.global_step)
        step.log_metrics({"guard/tokens": self._sampler.token_count})

    def on_checkpoint_save(self, step: StepState) -> None:
        if guard := self._guard:
            state = GuardState(guard.properties, self._anchors, guard.history, guard.drift)
            write_json(self.run.checkpoint_directory / GUARD_STATE_FILE, state)

    def _get_round_size(self) -> int:
        client = self.run.client
        default_count = anchors.get_default_count(client.batch_size * (self.options.votes or client.group_size))
        return self.options.guard.anchors or default_count

    def _create_anchors(self) -> RunProperties:
        """Choose the anchors, record their majorities, and return the properties of the run."""
        method, options, seed = self.run.method, self.options.guard, self.options.seed
        is_grounded, has_answers = any(part.is_grounded for part in method.parts), "continuation" not in method.columns
        if (count := options.anchors) is None:
            count = 0 if is_grounded else self._get_round_size()
        train_dataset, val_dataset = self.run.datasets
        conversations = anchors.sample_distinct_prompts(train_dataset, max(count, SMALL_DATASET_SIZE + 1), seed)
        # Generated questions are unlimited, however few topics or seeds they come from.
        is_generated = any(part.reward.input_type != "problems" for part in method.parts)
        prompt_count = SMALL_DATASET_SIZE + 1 if is_generated else len(conversations)
        properties = RunProperties(grounded=is_grounded, answers=has_answers, prompts=prompt_count)
        if not count or not has_answers:
            return properties
        conversations = anchors.select_prompts(conversations, val_dataset, count, seed)
        prompts = list(filter(None, map(self._sampler.encode_prompt, conversations)))
        reason = f"it needs {MIN_ANCHORS} text prompts, and this data gives {len(prompts)}"
        if len(prompts) >= MIN_ANCHORS:
            votes = options.anchor_votes
            logger.info(f"The guard is sampling {votes} responses to each of {len(prompts)} anchor prompts.")
            reason = "too few prompts have a majority answer"
            sampler = self._sampler.sample_anchors
            self._anchors = anchors.create_anchors(prompts, sampler, samples=count, votes=votes, seed=seed)
        if not self._anchors:
            logger.info(f"The guard has no anchors, so it cannot see answers drift: {reason}.")
        return dataclasses.replace(properties, anchor_samples=sum(len(anchor.seeds) for anchor in self._anchors))

    def _get_anchor_comparison(self) -> ModelComparison:
        if self._anchor_comparison is None:
            prompts = [ScoredPrompt(anchor.prompt, anchor.is_match) for anchor in self._anchors]
            self._anchor_comparison = self._sampler.build_comparison(prompts, self._get_round_size())
        return self._anchor_comparison

    def _save_candidate(self, guard: Guard, candidate: Candidate, candidates: list[Candidate]) -> None:
        try:
            if is_fsdp(self.config):
                self.run.export_model(self._store.get_path(candidate.step))
            guard.candidates = candidates
            if is_fsdp(self.config) and guard.best_checkpoint:
                self._store.write_candidates(candidates, guard.best_checkpoint)
        except Exception as error:  # A failed export must not abort the run. The earlier models are unchanged.
            self._report_once("export", f"The guard could not keep the model of step {candidate.step}: {error}")

    def _select_model(self, guard: Guard, directory: Path, default_step: int) -> Selection:
        """Put the best model into `directory`, or that of `default_step` if nothing can be compared."""
        last_step = self.run.global_step
        # The last model stays available, whichever is selected.
        if last_step >= self.run.total_steps:
            copy_model(directory / "model", self._store.get_path(last_step))
        else:
            self.run.export_model(self._store.get_path(last_step))
        selection = self._compare_models(guard) or Selection(step=default_step, criterion="none")
        copy_model(self._store.get_path(selection.step), directory / "model")
        write_json(directory / SELECTION_FILE, selection)
        hint = f" The last model is in {self._store.get_path(last_step)}." * (selection.step != last_step)
        logger.info(selection.describe_choice() + hint)
        return selection

    def _compare_models(self, guard: Guard) -> Selection | None:
        if guard.options.select == "last" or not guard.candidates:
            return None
        steps = sorted({*(candidate.step for candidate in guard.candidates), self.run.global_step})
        if not (self._labelled_prompts or guard.uses_anchors):
            return None
        reason = self._unsupported_reason
        if not reason:
            logger.info(f"The guard is comparing the models of steps {', '.join(map(str, steps))}.")
            try:
                if self._labelled_prompts:
                    comparison = self._sampler.build_comparison(self._labelled_prompts, self._get_round_size())
                    return select_model(comparison, steps, "labels")
                return select_model(self._get_anchor_comparison(), steps, "anchor_agreement")
            except Exception as error:  # The last checkpoint has not been written yet.
                reason = str(error)
        warn_once(f"The guard cannot sample from saved models, so it relies on its earlier checks: {reason}")
        return guard.select_from_checks() if guard.uses_anchors else None

    def _stop_run(self, guard: Guard, decision: Decision) -> None:
        step, best, directory = self.run.global_step, guard.best_checkpoint, self.run.output_directory
        kept_step, model = best.step if best else None, self._store.best_model
        if best and directory:
            kept_step, model = self._select_model(guard, directory, best.step).step, directory / "model"
        evidence = "; ".join(f"{name} ({text})" for name, text in decision.alarms.items())
        message = (
            f"The guard stopped the run at step {step}: {evidence}. {self._describe_model(kept_step, model)} "
            "To continue training, add ++urlvr.guard.action=warn."
        )
        self.run.stop_training(StopRecord(step=step, alarms=[*decision.alarms], kept_step=kept_step, message=message))

    def _describe_model(self, step: int | None, directory: Path) -> str:
        if step is None:
            return "No healthy model could be kept."
        if not is_fsdp(self.config):
            return f"Use the checkpoint nearest to step {step}."
        return f"The best model, of step {step}, is in {directory}."

    def _report_once(self, topic: str, message: str) -> None:
        if topic not in self._reported_topics:
            self._reported_topics.add(topic)
            logger.warning(message)
