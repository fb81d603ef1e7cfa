"""R-Zero's phases: in each round the challenger trains against the last solver, then the solver on its questions."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from verl_urlvr.data import write_problems
from verl_urlvr.errors import RunError
from verl_urlvr.methods import r_zero
from verl_urlvr.methods.r_zero import RZeroOptions
from verl_urlvr.monitor.metrics_file import MetricsByStep, read_metrics
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.plugin.worker.weight_loading import find_weight_files
from verl_urlvr.presets.mini_batch import fit_mini_batch_size
from verl_urlvr.runs import training
from verl_urlvr.runs.command import BATCH, MINI_BATCH, Command
from verl_urlvr.runs.multi_round import MultiRoundPlan, Phase
from verl_urlvr.runs.request import TrainRequest

_CHALLENGER, _SOLVER = "challenger", "solver"
# As in the released scripts. The preset has the solver's size.
_CHALLENGER_MINI_BATCH_SIZE = 16


class RZeroPlan(MultiRoundPlan):
    """`request` has the solver's settings and the challenger's data. `temp_directory` must outlive the run."""

    def __init__(self, request: TrainRequest, temp_directory: Path) -> None:
        command = Command(request)
        command.select_hardware()
        self.out, self._model = command.out, command.config.actor_rollout_ref.model.path
        self._options = cast(RZeroOptions, command.method.parts[0].options)
        defaults = {"urlvr.solver_tokens": command.config.data.max_response_length}
        # The number of rounds is in no phase's identity, so it can be increased later.
        self._request = request.add_overrides(defaults, {"urlvr.rounds": 1})
        find_weight_files(self._model)
        challenger = training.validate_run(self._build_base_challenger_phase(1).request)
        # The batch size is fixed, however few questions a round retains.
        self._batch_size = challenger.command.config.data.train_batch_size
        self._challenger_mini_batch_size = fit_mini_batch_size(
            _CHALLENGER_MINI_BATCH_SIZE, self._batch_size, self._options.challenger_rollouts, command.rank_count
        )
        self._placeholder_file = temp_directory / r_zero.QUESTIONS_FILE
        write_problems([r_zero.build_problem(self._options, "?", "?")] * self._batch_size, self._placeholder_file)
        self.primary_run = training.validate_run(self._build_solver_phase(1, self._placeholder_file).request)
        self.identity = self.primary_run.identity | {"--data": challenger.identity["--data"], "--steps": request.steps}

    def _get_directory(self, round_number: int, role: str) -> RunDirectory:
        return RunDirectory(self.out / f"round-{round_number}-{role}")

    def _get_initial_model(self, round_number: int, role: str) -> str:
        """Return the model from which `role` starts this round."""
        return self._model if round_number == 1 else str(self._get_directory(round_number - 1, role).model)

    def _build_phase(self, round_number: int, role: str, fixed: dict[str, Any], **changes: Any) -> Phase:
        out, model = self._get_directory(round_number, role).path, self._get_initial_model(round_number, role)
        request = dataclasses.replace(self._request, model=model, out=out, **changes)
        # A phase's model starts the next phase, so validation labels must not choose it.
        defaults = {"trainer.experiment_name": f"{self.out.name}-{out.name}", "urlvr.guard.select": "last"}
        title = f"Round {round_number} of {self._options.rounds}: the {role}"
        return Phase(title, request.add_overrides(defaults, {"urlvr.role": role, **fixed}))

    def _build_challenger_phase(self, round_number: int) -> Phase:
        phase = self._build_base_challenger_phase(round_number)
        directory = RunDirectory(phase.request.out)
        if directory.get_saved_step() and MINI_BATCH not in directory.read_record()["identity"]:
            return phase  # A resume is rejected if it adds an override that the phase started without.
        defaults = {MINI_BATCH: self._challenger_mini_batch_size}
        return dataclasses.replace(phase, request=phase.request.add_overrides(defaults))

    def _build_base_challenger_phase(self, round_number: int) -> Phase:
        """Return the phase without its mini-batch size, which depends on the batch size that validation resolves."""
        fixed = {
            "urlvr.solver": self._get_initial_model(round_number, _SOLVER),
            "actor_rollout_ref.rollout.n": self._options.challenger_rollouts,
            # The guard and validation evaluate answers. The repetition penalty guards the challenger.
            "urlvr.guard.action": "off",
            "trainer.val_before_train": False,
            "trainer.test_freq": -1,
        }
        return self._build_phase(round_number, _CHALLENGER, fixed, steps=self._options.challenger_steps, val=())

    def _build_solver_phase(self, round_number: int, data: Path) -> Phase:
        settings = {"trainer.val_before_train": False} if round_number > 1 else {}
        return self._build_phase(round_number, _SOLVER, {BATCH: self._batch_size, **settings}, data=str(data))

    def iterate_phases(self) -> Iterator[Phase]:
        for round_number in range(1, self._options.rounds + 1):
            yield self._build_challenger_phase(round_number)
            directory = self._get_directory(round_number, _CHALLENGER).path
            if not (directory / r_zero.QUESTIONS_FILE).exists():
                raise RunError(
                    f"Round {round_number} left the solver nothing to train on: no well-formed question has a majority "
                    f"within urlvr.agreement={list(self._options.kept_shares)}. {directory / r_zero.CANDIDATES_FILE} "
                    "lists the questions and votes. Start a new run with a wider range, more urlvr.candidates or "
                    "another topic."
                )
            yield self._build_solver_phase(round_number, directory / r_zero.QUESTIONS_FILE)

    def describe_phases(self) -> tuple[str, list[Phase]]:
        schedule = (
            f"{self._options.rounds} rounds of these two phases, each starting from its role's previous model. "
            "The solver's data here is a placeholder for the challenger's questions."
        )
        return schedule, [self._build_challenger_phase(1), self._build_solver_phase(1, self._placeholder_file)]

    def read_results(self) -> tuple[MetricsByStep, Path | None]:
        """Number the solver's steps across rounds. A round's first step also has its challenger's last metrics."""
        steps: MetricsByStep = {}
        round_number, model = 1, None
        while (solver := self._get_directory(round_number, _SOLVER)).metrics.exists():
            solver_metrics = read_metrics(solver.metrics)
            challenger_metrics = read_metrics(self._get_directory(round_number, _CHALLENGER).metrics)
            for name, value in challenger_metrics.get(self._options.challenger_steps, {}).items():
                if 1 in solver_metrics and (name == "urlvr/reward" or name.startswith("urlvr/questions/")):
                    solver_metrics[1][name.replace("urlvr/", "urlvr/challenger/", 1)] = value
            step_offset = (round_number - 1) * (self._request.steps or 0)
            for step, metrics in solver_metrics.items():
                if step or not step_offset:
                    steps[step_offset + step] = metrics | {"urlvr/round": round_number}
            round_number, model = round_number + 1, solver.model if solver.model.exists() else model
        return steps, model
