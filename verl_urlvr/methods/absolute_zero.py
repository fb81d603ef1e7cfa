"""Absolute Zero (arXiv 2505.03335): one model proposes and solves tasks about programs, and an interpreter checks."""

import dataclasses
import random
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from verl_urlvr.checkers.python_source import extract_code
from verl_urlvr.errors import EmptyStepError
from verl_urlvr.methods.absolute_zero_options import TASK_COLUMN, AbsoluteZeroOptions
from verl_urlvr.methods.code_prompts import read_json_column
from verl_urlvr.methods.program_tasks import (
    IDENTITY_TASKS,
    TASK_TYPES,
    ProgramTask,
    Proposal,
    TaskBuffers,
    TaskType,
    check_responses,
    validate_proposals,
)
from verl_urlvr.methods.tagged_text import extract_all_tagged, extract_tagged
from verl_urlvr.rewards import Context, Group, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.contract import SOLVER
from verl_urlvr.utils.logs import logger

PROPOSER_ROLES = {task_type: f"{task_type} proposer" for task_type in TASK_TYPES}
# The role of the untrained solutions that estimate a proposal's solve rate.
ESTIMATOR = "estimator"

MALFORMED_REWARD, INCORRECT_REWARD = -1.0, -0.5
_TASK = TypeAdapter(ProgramTask)
_SOLVER_REWARDS = {True: 1.0, False: INCORRECT_REWARD, None: MALFORMED_REWARD}
_MAX_PROGRAM_DRAWS = 20


class ProposalBatch(NamedTuple):
    """The proposer groups, the task of each valid rollout by group id and index, and the share past a limit."""

    groups: list[Group]
    tasks: dict[tuple[str, int], ProgramTask]
    limit_rate: float


class SelfPlayStep:
    """Samples the groups of one step, and adds its valid proposals to the buffers."""

    def __init__(self, client: RolloutClient, options: AbsoluteZeroOptions, context: Context) -> None:
        self._client, self._options, self._rng = client, options, random.Random(f"{context.seed} {context.step}")
        self._buffers: TaskBuffers = context.state

    def seed_buffers(self) -> None:
        """Fill the buffers from `seed_tasks_file`, or else with what the untrained policy proposes."""
        options, buffers = self._options, self._buffers
        buffers.is_seeded = True
        if options.seed_tasks_file:
            tasks, invalid_count = options.load_seed_tasks(options.seed_tasks_file)
            fitting_tasks = list(filter(self._has_valid_prompt, tasks))
            buffers.add_tasks(fitting_tasks, options.buffer_size)
            if invalid_count or len(fitting_tasks) < len(tasks):
                logger.warning(
                    f"Of the tasks of urlvr.seed_tasks_file, {invalid_count} are invalid, and "
                    f"{len(tasks) - len(fitting_tasks)} exceed data.max_prompt_length or have a special token."
                )
            return
        buffers.add_tasks(list(filter(self._has_valid_prompt, IDENTITY_TASKS)), options.buffer_size)
        seed_count = min(options.seed_count, options.buffer_size)
        # Induction takes its programs from the other buffers.
        source_types = TASK_TYPES[:1] if options.task_types == ["induction"] else ()
        for task_type in [*source_types, *options.task_types]:
            for _ in range(options.attempts):
                if (missing_count := seed_count - len(buffers.tasks[task_type])) > 0:
                    proposals = self.propose_tasks([task_type], missing_count, is_trained=False)
                    buffers.add_tasks(list(proposals.tasks.values()), options.buffer_size)

    def propose_tasks(self, task_types: Sequence[TaskType], count: int, *, is_trained: bool) -> ProposalBatch:
        """Sample `count` proposer groups of each type, and validate their rollouts."""
        requests = {
            str(uuid.uuid4()): (task_type, *request)
            for task_type in task_types
            for _ in range(count)
            if (request := self._build_request(task_type))
        }
        prompts = [dataclasses.replace(prompt, group_id=group_id) for group_id, (_, prompt, _) in requests.items()]
        groups, proposals = [], {}
        for group in self._client.generate_groups(prompts, n=None if is_trained else 1, trainable=is_trained):
            task_type, _, program = requests[group.id]
            groups.append(dataclasses.replace(group, role=PROPOSER_ROLES[task_type]))
            for rollout in group.rollouts:
                proposals[group.id, rollout.index] = parse_proposal(rollout.text, task_type, program, self._options)
        outcomes = dict(zip(proposals, validate_proposals(list(proposals.values()), self._options), strict=True))
        tasks = {key: task for key, o in outcomes.items() if (task := o.value) and self._has_valid_prompt(task)}
        return ProposalBatch(groups, tasks, fmean([o.has_exceeded_limit for o in outcomes.values()] or [0]))

    def estimate_solve_rates(self, proposals: ProposalBatch) -> list[Group]:
        """Return the proposer groups, and a group of untrained solutions for each valid proposal."""
        prompts = [self._options.build_solver_prompt(task, parent) for parent, task in proposals.tasks.items()]
        estimators = self._client.generate_groups(prompts, ESTIMATOR, self._options.solver_samples, trainable=False)
        # A proposal whose solutions failed in the engine would be scored as invalid.
        failed_ids = {group_id for group_id, _ in proposals.tasks.keys() - {group.parent for group in estimators}}
        return [group for group in proposals.groups if group.id not in failed_ids] + estimators

    def solve_tasks(self, new_tasks: Sequence[ProgramTask]) -> list[Group]:
        """Return a batch of solver groups for each type: on `new_tasks`, then on random tasks of its buffer."""
        tasks, batch_size = [], self._client.batch_size
        for task_type in self._options.task_types:
            batch = [task for task in new_tasks if task.type == task_type][-batch_size:]
            buffer = self._buffers.tasks[task_type]
            candidates = buffer[: max(0, len(buffer) - len(batch))] or buffer
            while candidates and len(batch) < batch_size:
                batch += self._rng.sample(candidates, min(len(candidates), batch_size - len(batch)))
            tasks += batch
        # Again, since a resumed run may have other prompts.
        prompts = filter(self._client.is_valid_prompt, map(self._options.build_solver_prompt, tasks))
        return self._client.generate_groups(prompts)

    def _has_valid_prompt(self, task: ProgramTask) -> bool:
        return self._client.is_valid_prompt(self._options.build_solver_prompt(task))

    def _build_request(self, task_type: TaskType) -> tuple[Prompt, str] | None:
        """Return a valid proposer prompt, with its program if it is for induction, or None if there is none."""
        topic = self._rng.choice(self._client.dataset).question
        for examples in self._iterate_examples(task_type):
            if self._client.is_valid_prompt(prompt := self._options.build_proposer_prompt(task_type, topic, examples)):
                return prompt, examples[0].program if task_type == "induction" else ""
        return None

    def _iterate_examples(self, task_type: TaskType) -> Iterator[list[ProgramTask]]:
        """Yield a proposer's examples, then alternatives for a prompt that is too long."""
        tasks = self._buffers.tasks
        if task_type == "induction":
            programs = [*tasks["deduction"], *tasks["abduction"]] or tasks["induction"]
            yield from ([task] for task in self._rng.sample(programs, min(len(programs), _MAX_PROGRAM_DRAWS)))
        else:
            examples = self._rng.sample(tasks[task_type], min(len(tasks[task_type]), self._options.examples))
            yield from (examples[:count] for count in range(len(examples), -1, -1))


def parse_proposal(response: str, task_type: TaskType, program: str, options: AbsoluteZeroOptions) -> Proposal | None:
    """Return what a proposer wrote, or None if it is malformed. `program` is the one that an induction proposer saw."""
    inputs = extract_all_tagged(response, "input")
    if task_type == "induction":
        hint = extract_tagged(response, "hint")
        is_complete = hint and len(inputs) == options.induction_inputs
        return Proposal(type=task_type, program=program, inputs=tuple(inputs), hint=str(hint)) if is_complete else None
    code = extract_tagged(response, "code")
    return Proposal(type=task_type, program=extract_code(code), inputs=(inputs[-1],)) if code and inputs else None


def collect_program_groups(client: RolloutClient, options: AbsoluteZeroOptions, context: Context) -> list[Group]:
    """Return the step's proposer groups, the untrained solutions of their proposals, and its solver groups.

    Raises:
        EmptyStepError: There is no prompt to train on.
    """
    step, buffers = SelfPlayStep(client, options, context), context.state
    if not buffers.is_seeded:
        step.seed_buffers()
    groups, new_tasks = [], []
    if options.propose:
        proposals = step.propose_tasks(options.task_types, client.batch_size, is_trained=True)
        groups = step.estimate_solve_rates(proposals)
        new_tasks = buffers.add_tasks(list(proposals.tasks.values()), options.buffer_size)
        client.log_metrics({"interpreter/proposal_limit_rate": proposals.limit_rate, "new_tasks": len(new_tasks)})
    client.log_metrics({f"programs/{name}/buffer_size": len(buffers.tasks[name]) for name in options.task_types})
    if not (groups := groups + step.solve_tasks(new_tasks)):
        raise EmptyStepError(
            f"No task of urlvr.program_tasks={options.task_types} is valid and within data.max_prompt_length="
            f"{client.max_prompt_length}. Increase that limit, or give tasks with urlvr.seed_tasks_file."
        )
    return groups


def compute_proposer_reward(solve_rate: float | None) -> float:
    """Return the reward of a proposal. `solve_rate` is None if it is invalid."""
    if solve_rate is None:
        return MALFORMED_REWARD
    return 1 - solve_rate if 0 < solve_rate < 1 else INCORRECT_REWARD


def whiten_rewards(groups: Sequence[Group], scores: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    """Return REINFORCE++'s advantages by group id: `scores`, standardized over all response tokens of `groups`."""
    rewards = np.concatenate([scores[group.id] for group in groups])
    token_counts = [max(1, len(rollout.token_ids)) for group in groups for rollout in group.rollouts]
    if rewards.min() == rewards.max():
        return {group.id: [0.0] * len(group.rollouts) for group in groups}
    mean, variance = np.average(rewards, weights=token_counts), np.cov(rewards, fweights=token_counts)
    return {group.id: ((np.array(scores[group.id]) - mean) / np.sqrt(variance + 1e-8)).tolist() for group in groups}


@batch_reward(
    "program_self_play",
    options=AbsoluteZeroOptions,
    scope="rollout",
    family="External",
    state_cls=TaskBuffers,
    collect_fn=collect_program_groups,
    input_type="topics",
    default_steps=500,
)
def compute_program_rewards(groups: Sequence[Group], options: AbsoluteZeroOptions, context: Context) -> Result:
    """The solver earns an interpreter's verdict; the proposer earns more for tasks that are solved less often."""
    solvers = [group for group in groups if group.role in (SOLVER, ESTIMATOR)]
    tasks = {
        group.id: read_json_column(group, TASK_COLUMN, _TASK, "a type, a program, inputs and outputs")
        for group in solvers
    }
    outcomes = check_responses([(tasks[g.id], rollout.text) for g in solvers for rollout in g.rollouts], options)
    values = (outcome.value for outcome in outcomes)
    verdicts = {group.id: list(islice(values, len(group.rollouts))) for group in solvers}
    scores = {group_id: [_SOLVER_REWARDS[verdict] for verdict in row] for group_id, row in verdicts.items()}
    solve_rates = {g.parent: fmean(map(bool, verdicts[g.id])) for g in solvers if g.role == ESTIMATOR}
    batches = defaultdict[tuple[str, str], list[Group]](list)
    for group in groups:
        if group.role == SOLVER:
            batches[tasks[group.id].type, SOLVER].append(group)
        elif group.role != ESTIMATOR:
            scores[group.id] = [compute_proposer_reward(solve_rates.get((group.id, r.index))) for r in group.rollouts]
            batches[group.role.split()[0], "proposer"].append(group)
    advantages: dict[str, list[float]] = {}
    metrics = {"interpreter/limit_rate": fmean([outcome.has_exceeded_limit for outcome in outcomes] or [0])}
    for (task_type, role), batch in batches.items():
        advantages |= whiten_rewards(batch, scores)
        rewards = np.concatenate([scores[group.id] for group in batch])
        if role == SOLVER:
            metrics[f"programs/{task_type}/solve_rate"] = float(np.mean(rewards > 0))
        else:
            metrics[f"programs/{task_type}/proposer_reward"] = float(rewards.mean())
            metrics[f"programs/{task_type}/valid_rate"] = float(np.mean(rewards > MALFORMED_REWARD))
    return Result([scores[group.id] for group in groups], metrics, advantages=advantages)
