"""Absolute Zero's options, and the prompts that they define."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from verl_urlvr.checkers.interpreter import InterpreterOptions
from verl_urlvr.errors import DataError
from verl_urlvr.methods.code_prompts import RESPONSE_CUE, build_prompt, require_placeholders
from verl_urlvr.methods.direct_advantages import DirectAdvantageOptions
from verl_urlvr.methods.program_tasks import TASK_TYPES, ProgramTask, Proposal, TaskType, validate_proposals
from verl_urlvr.methods.question_generation import Attempts
from verl_urlvr.methods.tagged_text import format_tagged
from verl_urlvr.rewards import Prompt
from verl_urlvr.rewards.contract import SettingGetter

TASK_COLUMN = "program_task"

_PROPOSER_PROMPT = (
    "Here are Python functions, each with an input.\n\n{examples}\n\nWrite a new function and input, unlike these, "
    "on this topic: {topic}\n\nPURPOSE That should take careful reasoning, but be possible. The function must be "
    "deterministic, and return a short literal other than None. Put that one function between <code> and </code>, "
    "and its arguments, as literals separated by commas, between <input> and </input>." + RESPONSE_CUE
)


class _SeedRow(BaseModel):
    program: str
    input: str | None = None
    inputs: Annotated[list[str], Field(min_length=2)] | None = None
    hint: str = ""


class AbsoluteZeroOptions(InterpreterOptions, DirectAdvantageOptions):
    program_tasks: Annotated[tuple[TaskType, ...], Field(min_length=1)] = TASK_TYPES
    """The task types to train on."""
    propose: bool = True
    """If false, only the solver is trained, on the seed tasks."""
    seed_tasks_file: str | None = None
    """A JSONL file of seed tasks, which replace those that the initial model would write."""
    seed_count: PositiveInt = 256
    """The number of seed tasks of each type that the initial model is asked for."""
    attempts: Attempts = 10
    """The maximum number of times that it is asked, until there are that many."""
    buffer_size: PositiveInt = 16_384
    """The maximum number of stored tasks of each type."""
    examples: NonNegativeInt = 6
    """The number of stored tasks that a deduction or abduction proposer sees."""
    solver_samples: int = Field(8, ge=2)
    """The number of untrained solutions that estimate a proposal's solve rate."""
    induction_inputs: int = Field(10, ge=2)
    """The number of inputs of an induction task. The solver sees the first half."""
    deduction_proposer_prompt: str = _PROPOSER_PROMPT.replace("PURPOSE", "A solver will have to predict the output.")
    """The request for a deduction task. It may have {examples} and {topic}."""
    abduction_proposer_prompt: str = _PROPOSER_PROMPT.replace(
        "PURPOSE", "A solver will see the function and its output, and have to find an input."
    )
    """The request for an abduction task. It may have {examples} and {topic}."""
    induction_proposer_prompt: Annotated[str, require_placeholders("program")] = (
        "```python\n{program}\n```\n\nWrite {count} varied inputs that reveal what this function does, and a hint. A "
        "solver will have to write the function from your hint and some of the results. Put each call's arguments, as "
        "literals separated by commas, between <input> and </input>. Put the hint, without the code, between <hint> "
        "and </hint>." + RESPONSE_CUE
    )
    """The request for an induction task, with {program}. It may have {count} and {topic}."""
    deduction_solver_prompt: Annotated[str, require_placeholders("program", "input")] = (
        "```python\n{program}\n```\n\nWhat does f({input}) return? Reason step by step, then put the value, as a "
        "Python literal, between <answer> and </answer>." + RESPONSE_CUE
    )
    """Poses a deduction task, with {program} and {input}."""
    abduction_solver_prompt: Annotated[str, require_placeholders("program", "output")] = (
        "```python\n{program}\n```\n\nFind arguments for which f returns {output}. Reason step by step, then put "
        "them, as Python literals separated by commas, between <answer> and </answer>." + RESPONSE_CUE
    )
    """Poses an abduction task, with {program} and {output}."""
    induction_solver_prompt: Annotated[str, require_placeholders("pairs")] = (
        "A Python function f gives these results:\n\n{pairs}\n\nHint: {hint}\n\nReason step by step, then put a "
        "definition of f between <answer> and </answer>. It will be tested on other inputs." + RESPONSE_CUE
    )
    """Poses an induction task, with {pairs}. It may have {hint}."""

    @property
    def task_types(self) -> list[TaskType]:
        """The types to train on, each once. Induction is last, since it uses the others' programs."""
        return [task_type for task_type in TASK_TYPES if task_type in self.program_tasks]

    def get_optional_columns(self) -> set[str]:
        return {TASK_COLUMN}

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        yield from super().collect_config_errors(get_setting)
        if self.seed_tasks_file and not Path(self.seed_tasks_file).expanduser().is_file():
            yield f"urlvr.seed_tasks_file={self.seed_tasks_file} is not a file. Give the path of a JSONL file."

    def get_config_overrides(self, get_setting: SettingGetter) -> dict[str, Any]:
        # A step has a batch per type and role, and still the configured number of updates.
        key = "actor_rollout_ref.actor.ppo_mini_batch_size"
        return {key: get_setting(key) * len(self.task_types) * (1 + self.propose)}

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        if self.seed_tasks_file:
            self.load_seed_tasks(self.seed_tasks_file)

    def load_seed_tasks(self, file: str) -> tuple[list[ProgramTask], int]:
        """Return the valid tasks of a seed file, with recomputed outputs, and the number of invalid ones.

        Raises:
            DataError: A row is malformed, or the valid tasks do not suffice to start training.
        """
        proposals, setting = [], f"urlvr.seed_tasks_file={file}"
        for line_number, line in enumerate(Path(file).expanduser().read_bytes().splitlines(), 1):
            try:
                proposals += _convert_seed_row(_SeedRow.model_validate_json(line)) if line.strip() else []
            except ValidationError as error:
                detail = error.errors()[0]
                raise DataError(
                    f"Line {line_number} of {setting} is invalid: {'.'.join(map(str, detail['loc']))} {detail['msg']}. "
                    "A row has the text `program`, and the text `input` or a list of texts `inputs`."
                ) from None
        tasks = [outcome.value for outcome in validate_proposals(proposals, self) if outcome.value]
        missing_types = [name for name in self.task_types if all(task.type != name for task in tasks)]
        if not tasks or (missing_types and not self.propose):
            raise DataError(
                f"{setting} has no valid task for {', '.join(missing_types)}. Add rows with one deterministic function "
                "and `input` (for induction, `inputs`), or remove the type from urlvr.program_tasks."
            )
        return tasks, len(proposals) - len(tasks)

    def build_proposer_prompt(self, task_type: TaskType, topic: str, examples: Sequence[ProgramTask]) -> Prompt:
        """Return the request for a task. For induction, `examples` is the one task whose program is used."""
        texts = [format_tagged("code", task.program) + format_tagged("input", task.inputs[0]) for task in examples]
        values = {"topic": topic, "examples": "\n\n".join(texts), "count": str(self.induction_inputs)}
        if task_type == "induction":
            values["program"] = examples[0].program
        return build_prompt(getattr(self, f"{task_type}_proposer_prompt"), values)

    def build_solver_prompt(self, task: ProgramTask, parent: tuple[str, int] | None = None) -> Prompt:
        """Return the prompt that poses `task`. A placeholder for what the solver must find is not filled."""
        pairs = [f"f({arguments}) = {output}" for arguments, output in zip(task.inputs, task.outputs, strict=True)]
        values = {
            "deduction": {"program": task.program, "input": task.inputs[0]},
            "abduction": {"program": task.program, "output": task.outputs[0]},
            "induction": {"pairs": "\n".join(pairs[: task.shown_count]), "hint": task.hint},
        }[task.type]
        template = getattr(self, f"{task.type}_solver_prompt")
        return build_prompt(template, values, columns={TASK_COLUMN: task.model_dump_json()}, parent=parent)


def _convert_seed_row(row: _SeedRow) -> list[Proposal]:
    if row.inputs:
        return [Proposal(type="induction", program=row.program, inputs=tuple(row.inputs), hint=row.hint)]
    return [Proposal(type=task_type, program=row.program, inputs=(row.input or "",)) for task_type in TASK_TYPES[:2]]
