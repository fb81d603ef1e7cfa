"""RLCCF's phases: in each round every model trains the same steps, against its peers' stored votes."""

import dataclasses
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from verl_urlvr.data import problem_id
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.methods.collective_vote import RlccfOptions
from verl_urlvr.methods.peer_votes import PeerVoteStore, Schedule
from verl_urlvr.monitor.metrics_file import MetricsByStep, read_metrics
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.runs import training
from verl_urlvr.runs.command import BATCH, Command
from verl_urlvr.runs.multi_round import MultiRoundPlan, Phase
from verl_urlvr.runs.request import TrainRequest

_EPOCHS = 3
# verl assigns consecutive seeds to the replicas of the rollout engine.
_SEED_STRIDE = 10_000


class RlccfPlan(MultiRoundPlan):
    """Trains each of `models` in its own directory. The first is the primary model."""

    def __init__(self, request: TrainRequest, models: Sequence[str]) -> None:
        if len(models) < 2:
            raise ConfigError(
                f"--method {request.method} requires at least two models, got one. Repeat --model for each, or use "
                "--method majority_vote."
            )
        request = request.extract_step_override()
        primary = Command(request.add_overrides(fixed={"urlvr.member": 1}))
        options = cast(RlccfOptions, primary.method.parts[0].options)
        self.out, self._phase_steps = primary.out, options.turn_steps
        model_requests = [self._build_model_request(request, number, model) for number, model in enumerate(models, 1)]
        validated_runs = [training.validate_run(member) for member in model_requests]
        self.primary_run = validated_runs[0]

        # Tokenizers differ, so each model may omit different prompts as too long.
        ids = [{problem_id(problem.question) for problem in member.problems} for member in validated_runs]
        problem_ids = sorted(set.intersection(*ids))
        if not problem_ids:
            raise DataError(
                f"No prompt of {request.data} is within data.max_prompt_length for all models. Increase it."
            )
        batch_size = min(member.command.config.data.train_batch_size for member in validated_runs)
        epochs = primary.user_values.get("trainer.total_epochs", _EPOCHS)
        steps = request.steps or max(1, epochs * len(problem_ids) // batch_size)
        self._schedule = Schedule(
            members=len(models), problems=problem_ids, batch=batch_size, steps=steps, seed=request.seed
        )
        self._model_requests = [member.add_overrides(fixed={BATCH: batch_size}) for member in model_requests]
        self.identity = self.primary_run.identity | {
            f"{flag} {number}": member.identity[flag]
            for number, member in enumerate(validated_runs[1:], 2)
            for flag in ("--model", "--data")
        }

    def _build_model_request(self, request: TrainRequest, number: int, model: str) -> TrainRequest:
        defaults = {
            "actor_rollout_ref.rollout.seed": request.seed + _SEED_STRIDE * (number - 1),
            "trainer.experiment_name": f"{self.out.name}-model-{number}",
            "trainer.save_freq": self._phase_steps,
            "trainer.test_freq": self._phase_steps if request.val else -1,
            # Anchors raise an alarm when a model's majorities change, which is the intended effect of peer votes.
            "urlvr.guard.anchors": 0,
            "urlvr.guard.select": "last",
        }
        member = dataclasses.replace(request, model=model, out=self.out / f"model-{number}")
        return member.add_overrides(defaults, {"urlvr.member": number})

    @property
    def _round_count(self) -> int:
        return math.ceil(self._schedule.steps / self._phase_steps)

    def _build_round(self, number: int) -> list[Phase]:
        last_step = min(number * self._phase_steps, self._schedule.steps)
        title = f"Round {number} of {self._round_count}"
        return [
            Phase(f"{title}: model {index}, {member.model}", dataclasses.replace(member, steps=last_step))
            for index, member in enumerate(self._model_requests, 1)
        ]

    def write_shared_files(self, *, is_resumed: bool) -> None:
        store = PeerVoteStore(self.out)
        if not is_resumed:
            shutil.rmtree(store.path, ignore_errors=True)
        store.write_schedule(self._schedule)

    def iterate_phases(self) -> Iterator[Phase]:
        store = PeerVoteStore(self.out)
        for number in range(1, self._round_count + 1):
            phases = self._build_round(number)
            # While a peer's votes are missing, as in the first round, a phase only stores its own votes and exits.
            yield from (phase for i, phase in enumerate(phases, 1) if not store.has_votes(i, phase.request.steps or 0))
            yield from phases

    def describe_phases(self) -> tuple[str, list[Phase]]:
        schedule = self._schedule
        description = (
            f"{schedule.members} models run {self._round_count} phases each, for {schedule.steps} steps on "
            f"{len(schedule.problems):,} problems. Each phase reads the votes that `urlvr train` stores."
        )
        return description, self._build_round(1)

    def read_results(self) -> tuple[MetricsByStep, Path | None]:
        primary = RunDirectory(self._model_requests[0].out)
        return read_metrics(primary.metrics), primary.model if primary.model.exists() else None
