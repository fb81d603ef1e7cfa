"""Sample training problems without end, at difficulties that follow RLVE's adaptive window (arXiv 2511.07317)."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel

from verl_urlvr.data import DataOptions, problem_id
from verl_urlvr.data.rows import RowReader
from verl_urlvr.errors import ConfigError
from verl_urlvr.rewards import Prompt
from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.method import Method
from verl_urlvr.tasks.generation import get_split, iterate_distinct_rows
from verl_urlvr.tasks.registry import Row, Task, get_task

_MAX_ATTEMPTS = 1000
_CHECKER_REWARD = "verifier"


class TaskProgress(BaseModel):
    """A task's top difficulty, and the responses at that difficulty since the last comparison with the threshold."""

    difficulty: int
    response_count: int = 0
    correct_count: int = 0


class CurriculumState(BaseModel):
    """What a checkpoint stores. `problem_count` seeds the next problem."""

    problem_count: int = 0
    tasks: dict[str, TaskProgress] = {}


class Origin(NamedTuple):
    """The task and the difficulty of a sampled problem."""

    task: str
    difficulty: int


class Curriculum:
    """The generated problems of a run whose `urlvr.task_names` is set.

    Raises:
        ConfigError: A task is unknown or lacks the difficulties, or a setting conflicts with generated problems.
    """

    def __init__(self, method: Method, get_setting: SettingGetter) -> None:
        options = self._options = method.options
        self._tasks = {name: get_task(name) for name in options.task_names}
        lowest, highest = options.task_difficulties or (1, max(task.max_difficulty for task in self._tasks.values()))
        self._difficulties = {n: range(lowest, min(highest, t.max_difficulty) + 1) for n, t in self._tasks.items()}
        uses_checker = any(part.reward.name == _CHECKER_REWARD and part.weight for part in method.parts)
        self.is_adaptive = uses_checker if options.task_adaptive is None else options.task_adaptive
        self._min_response_count = options.task_min_groups * get_setting("actor_rollout_ref.rollout.n")
        self._reader = RowReader(DataOptions(template=options.task_template), "", is_prepared=False, is_json=True)
        self._held_out = set[str]()
        self.state = CurriculumState()
        self._check_settings(method)

    def _check_settings(self, method: Method) -> None:
        for name, task in self._tasks.items():
            if not self._difficulties[name]:
                raise ConfigError(
                    f"urlvr.task_difficulties starts at {self._difficulties[name].start}, and the highest difficulty "
                    f"of {name} is {task.max_difficulty}. Decrease it."
                )
        if any(part.reward.input_type != "problems" or "label" in part.needs or part.columns for part in method.parts):
            raise ConfigError(
                f"{method.name} needs labels, further columns or other data than the problems of "
                f"urlvr.task_names={list(self._tasks)}. Use verifier or a label-free reward, or train on --data."
            )

    def generate_fixed_rows(self, split: str, count: int) -> list[Row]:
        """Return up to `count` distinct problems per task, spread over its difficulties. They depend on no seed."""
        rows: list[Row] = []
        for name, task in self._tasks.items():
            streams = [iterate_distinct_rows(task, d, split, 0, allow_scaling=False) for d in self._difficulties[name]]
            rows += islice(_drop_duplicates(task, filter(None, chain.from_iterable(zip_longest(*streams)))), count)
        return rows

    def exclude_problems(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Never sample the problems of `rows`, each of which has a `question`, nor equivalent ones."""
        for row in rows:
            self._held_out.add(problem_id(row["question"]))
            tasks = (task for task in self._tasks.values() if all(row.get(name) is not None for name in task.columns))
            self._held_out.update(task.compute_identity(row) for task in tasks)

    def check_difficulties(self, is_valid: Callable[[Prompt], bool], *, is_base_model: bool) -> None:
        """Raise ConfigError unless every difficulty of every task has a problem to train on."""
        for name, difficulties in self._difficulties.items():
            for difficulty in difficulties:
                self._sample_at(Origin(name, difficulty), random.Random(0), is_valid, is_base_model)

    def sample_prompt(self, is_valid: Callable[[Prompt], bool], *, is_base_model: bool) -> tuple[Prompt, Origin]:
        """Return the next training prompt that passes `is_valid`, with its checker's columns.

        Raises:
            ConfigError: The sampled difficulty has no such prompt.
        """
        rng = random.Random(f"curriculum {self._options.seed} {self.state.problem_count}")
        self.state.problem_count += 1
        name = rng.choice(list(self._tasks))
        origin = Origin(name, rng.choice(self.get_window(name)))
        return self._sample_at(origin, rng, is_valid, is_base_model), origin

    def get_window(self, name: str) -> range:
        """Return the difficulties of the task `name` that are sampled now."""
        difficulties = self._difficulties[name]
        if not self.is_adaptive:
            return difficulties
        return range(difficulties.start, self._get_progress(name).difficulty + 1)[-self._options.task_window :]

    def observe_step(self, groups: Iterable[tuple[Origin, Sequence[bool]]]) -> dict[str, float]:
        """Count a step's correct responses, move each task's window, and return metrics.

        Args:
            groups: For each group, its origin and whether each response is correct.
        """
        by_origin = defaultdict[Origin, list[bool]](list)
        for origin, correctness in groups:
            by_origin[origin] += correctness
        metrics: dict[str, float] = {}
        for name in self._tasks:
            if correctness := by_origin[Origin(name, self.get_window(name)[-1])]:
                metrics[f"task/{name}/accuracy"] = fmean(correctness)
                if self.is_adaptive:
                    self._update_progress(name, correctness)
            metrics[f"task/{name}/difficulty"] = self.get_window(name)[-1]
        return metrics

    def _get_progress(self, name: str) -> TaskProgress:
        difficulties, progress = self._difficulties[name], self.state.tasks.get(name)
        if progress is None or progress.difficulty not in difficulties:  # A resumed run may have another range.
            is_above_range = progress is not None and progress.difficulty > difficulties[-1]
            progress = self.state.tasks[name] = TaskProgress(difficulty=difficulties[-1 if is_above_range else 0])
        return progress

    def _update_progress(self, name: str, correctness: Sequence[bool]) -> None:
        progress = self._get_progress(name)
        progress.response_count += len(correctness)
        progress.correct_count += sum(correctness)
        if progress.response_count >= self._min_response_count:
            has_passed = progress.correct_count / progress.response_count >= self._options.task_threshold
            difficulty = min(progress.difficulty + has_passed, self._difficulties[name][-1])
            self.state.tasks[name] = TaskProgress(difficulty=difficulty)

    def _sample_at(
        self, origin: Origin, rng: random.Random, is_valid: Callable[[Prompt], bool], is_base_model: bool
    ) -> Prompt:
        task, has_invalid_prompt = self._tasks[origin.task], False
        for _ in range(_MAX_ATTEMPTS):
            row = task.sample_problem(rng, origin.difficulty, 1)
            identity = task.compute_identity(row)
            if get_split(identity) != "train" or identity in self._held_out:
                continue
            # The reader of data files, so that training and validation have the same prompts.
            record, layout = self._reader.normalize_record(row | {"difficulty": origin.difficulty})
            text = self._reader.read_prompt(record, layout, is_base_model=is_base_model)
            assert text is not None
            problem = self._reader.build_problem(record, layout, text, None)
            if problem.id in self._held_out:
                continue
            if is_valid(prompt := Prompt(messages=problem.messages, question=problem.question, columns=problem.extra)):
                return prompt
            has_invalid_prompt = True
        cause = (
            "exceeds data.max_prompt_length or has a special token. Increase that limit"
            if has_invalid_prompt
            else "is held out for validation or testing. Generate more distinct problems"
        )
        raise ConfigError(
            f"Each of {_MAX_ATTEMPTS} problems of {origin.task} at difficulty {origin.difficulty} {cause}, or exclude "
            "that difficulty with urlvr.task_difficulties."
        )


def _drop_duplicates(task: Task, rows: Iterable[Row]) -> Iterable[Row]:
    seen = set[str]()
    for row in rows:
        if (identity := task.compute_identity(row)) not in seen:
            seen.add(identity)
            yield row
