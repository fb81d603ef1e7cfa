"""Absolute Zero's tasks: how a proposal becomes one, how it is stored, and how an answer to it is checked."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from verl_urlvr.checkers import python_source
from verl_urlvr.checkers.interpreter import Execution, InterpreterOptions, Program, run_programs
from verl_urlvr.methods.code_prompts import build_solution_program
from verl_urlvr.methods.tagged_text import extract_tagged

TaskType = Literal["deduction", "abduction", "induction"]
TASK_TYPES: tuple[TaskType, ...] = get_args(TaskType)

MAX_VALUE_LENGTH = 400
# Sources of randomness, time and concurrency. The interpreter has few of them, and refuses their system calls.
BANNED_MODULES = frozenset(
    {"random", "secrets", "uuid", "time", "datetime", "hashlib", "hmac", "logging"}
    | {"threading", "multiprocessing", "subprocess", "concurrent", "asyncio"}
)


class Proposal(BaseModel):
    """An unchecked task. Each of `inputs` is the argument list of one call."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: TaskType
    program: str
    inputs: tuple[str, ...]
    hint: str = ""


class ProgramTask(Proposal):
    """A program that defines `f`, with the repr of its result for each input."""

    outputs: tuple[str, ...]

    @property
    def shown_count(self) -> int:
        """The number of leading input-output pairs that an induction solver sees. The others check its answer."""
        return len(self.inputs) // 2


IDENTITY_TASKS = [
    ProgramTask(type=task_type, program="def f(x):\n    return x", inputs=("'abc'",), outputs=("'abc'",))
    for task_type in TASK_TYPES[:2]
]


@dataclass(frozen=True)
class Outcome[T]:
    """A result, and whether a program exceeded a limit of the interpreter on the way to it."""

    value: T
    has_exceeded_limit: bool = False


class TaskBuffers(BaseModel):
    """The distinct valid tasks of each type, oldest first. `is_seeded` is false until the first step."""

    tasks: dict[TaskType, list[ProgramTask]] = {task_type: [] for task_type in TASK_TYPES}
    is_seeded: bool = False

    def add_tasks(self, tasks: Sequence[ProgramTask], max_size: int) -> list[ProgramTask]:
        """Add and return those of `tasks` that are new. A full buffer drops its oldest tasks."""
        added_tasks = []
        for task_type in dict.fromkeys(task.type for task in tasks):
            stored_tasks = set(buffer := self.tasks[task_type])
            new_tasks = [task for task in dict.fromkeys(tasks) if task.type == task_type and task not in stored_tasks]
            self.tasks[task_type] = [*buffer, *new_tasks][-max_size:]
            added_tasks += new_tasks
        return added_tasks


def normalize_program(source: str) -> str | None:
    """Return `source` without comments and with its function named `f`.

    Returns:
        None unless it parses, has exactly one top-level function, and imports no banned module.
    """
    tree = python_source.parse_program(source)
    if tree is None or len(functions := python_source.list_functions(tree)) != 1:
        return None
    old_name, functions[0].name = functions[0].name, "f"
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == old_name:
            node.id = "f"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            if any(module.partition(".")[0] in BANNED_MODULES for module in modules):
                return None
    return python_source.unparse_tree(tree)


def validate_proposals(
    proposals: Sequence[Proposal | None], limits: InterpreterOptions
) -> list[Outcome[ProgramTask | None]]:
    """Return each proposal's task, whose outputs come from the interpreter, or None if it is invalid."""
    normalized = [_normalize_proposal(proposal) if proposal else None for proposal in proposals]
    executions = run_programs([_build_calls(p.program, p.inputs) if p else None for p in normalized], limits)
    tasks = [_build_task(p, execution) if p else None for p, execution in zip(normalized, executions, strict=True)]
    # In a fresh interpreter, in another order and twice, so that a result cannot depend on earlier calls.
    repeats = run_programs([_build_calls(t.program, t.inputs[::-1] * 2) if t else None for t in tasks], limits)
    return [
        Outcome(
            task if repeat.outputs == first.outputs[::-1] * 2 else None,
            first.has_exceeded_limit or repeat.has_exceeded_limit,
        )
        for task, first, repeat in zip(tasks, executions, repeats, strict=True)
    ]


def check_responses(cases: Sequence[tuple[ProgramTask, str]], limits: InterpreterOptions) -> list[Outcome[bool | None]]:
    """Return whether each (task, response) is correct, or None if the response is malformed."""
    programs = [_build_answer_program(*case) for case in cases]
    outcomes: list[Outcome[bool | None]] = []
    for (task, response), program, execution in zip(cases, programs, run_programs(programs, limits), strict=True):
        expected = tuple(map(python_source.parse_literal, task.outputs[task.shown_count :]))
        if program:
            outcomes.append(
                Outcome(all(execution.outputs) and execution.outputs == expected, execution.has_exceeded_limit)
            )
        elif task.type == "deduction":
            answer = python_source.parse_literal(extract_tagged(response, "answer") or "")
            outcomes.append(Outcome((answer,) == expected if answer else None))
        else:
            outcomes.append(Outcome(None))
    return outcomes


def _build_calls(source: str, inputs: Iterable[str]) -> Program:
    return Program(source, tuple(f"f({arguments})" for arguments in inputs))


def _normalize_proposal(proposal: Proposal) -> Proposal | None:
    program, inputs = normalize_program(proposal.program), [*map(python_source.normalize_arguments, proposal.inputs)]
    if program is None or not all(inputs) or max(map(len, filter(None, inputs)), default=0) > MAX_VALUE_LENGTH:
        return None
    return proposal.model_copy(update={"program": program, "inputs": tuple(inputs)})


def _build_task(proposal: Proposal, execution: Execution) -> ProgramTask | None:
    # A longer output is rejected, since a truncated one would be wrong.
    outputs = [o.text for o in execution.outputs if o and o.value is not None and len(o.text) <= MAX_VALUE_LENGTH]
    return ProgramTask(**dict(proposal), outputs=tuple(outputs)) if len(outputs) == len(proposal.inputs) else None


def _build_answer_program(task: ProgramTask, response: str) -> Program | None:
    if task.type == "induction":
        return build_solution_program(response, "f(", task.inputs[task.shown_count :])
    answer = extract_tagged(response, "answer") if task.type == "abduction" else None
    arguments = answer and python_source.normalize_arguments(answer)
    return _build_calls(task.program, [arguments]) if arguments else None
