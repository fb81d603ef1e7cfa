"""SQLM for code (arXiv 2508.03682): one model writes programming problems with tests, and solves them."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import Annotated

from pydantic import Field, PositiveInt, TypeAdapter

from verl_urlvr.checkers.interpreter import InterpreterOptions, compute_limit_rate, run_programs
from verl_urlvr.checkers.python_source import normalize_arguments, parse_literal
from verl_urlvr.errors import ConfigError
from verl_urlvr.methods import sqlm
from verl_urlvr.methods.code_prompts import (
    RESPONSE_CUE,
    build_prompt,
    build_solution_program,
    read_json_column,
    require_placeholders,
)
from verl_urlvr.methods.question_generation import QUESTION_TAG, QuestionLog, extract_question, score_proposers
from verl_urlvr.methods.tagged_text import extract_all_tagged
from verl_urlvr.rewards import Context, Group, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.contract import SettingGetter

TESTS_COLUMN = "test_cases"

# Each test is the text of a call's arguments and that of its expected result.
_TESTS = TypeAdapter[list[tuple[str, str]]](Annotated[list[tuple[str, str]], Field(min_length=1)])


class SqlmCodeOptions(InterpreterOptions, sqlm.ProposerOptions):
    proposer_prompt: Annotated[str, require_placeholders("topic")] = (
        "Write one new programming problem on this topic: {topic}\n\nIt must ask for a single Python function, and be "
        "complete in itself. Do not solve it. Put the problem between <question> and </question>. After it write "
        "{count} tests, each with the function's arguments, as literals separated by commas, between <input> and "
        "</input>, then the expected result, as a literal, between <output> and </output>." + RESPONSE_CUE
    )
    """The request for a problem and its tests, with {topic}. It may have {count}."""
    solver_prompt: Annotated[str, require_placeholders("question")] = (
        "{question}\n\nPut your Python function between <answer> and </answer>." + RESPONSE_CUE
    )
    """The solver's prompt, with {question}."""
    test_count: PositiveInt = 5
    """The number of tests that a proposal must have."""

    def get_optional_columns(self) -> set[str]:
        return {TESTS_COLUMN}

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        yield from super().collect_config_errors(get_setting)
        if weights := get_setting("urlvr.weights"):
            yield f"urlvr.weights={weights} has a reward that writes its own problems. Use that reward alone."

    def parse_proposal(self, response: str) -> Prompt | None:
        """Return the solver's prompt, or None unless `response` has a question and `test_count` tests of literals."""
        if (question := extract_question(response)) is None:
            return None
        tests_text = response.rpartition(f"</{QUESTION_TAG}>")[2]  # An example inside the question is no test.
        inputs = list(map(normalize_arguments, extract_all_tagged(tests_text, "input")))
        outputs = extract_all_tagged(tests_text, "output")
        if not len(inputs) == len(outputs) == self.test_count or None in inputs or not all(map(parse_literal, outputs)):
            return None
        columns = {TESTS_COLUMN: _TESTS.dump_json(list(zip(map(str, inputs), outputs, strict=True))).decode()}
        prompt = build_prompt(self.solver_prompt, {"question": question}, columns=columns)
        return dataclasses.replace(prompt, question=question)


def collect_testing_groups(client: RolloutClient, options: SqlmCodeOptions, context: Context) -> list[Group]:
    """Return the solver groups, then the proposer groups without their malformed rollouts.

    Raises:
        ConfigError: The proposer's prompt is too long.
    """
    topics = (row.question for row in sqlm.select_topics(client, context))
    requests = [build_prompt(options.proposer_prompt, {"topic": t, "count": str(options.test_count)}) for t in topics]
    if not all(map(client.is_valid_prompt, requests)):
        raise ConfigError(
            f"urlvr.proposer_prompt with its topic exceeds data.max_prompt_length={client.max_prompt_length}, or has "
            "a special token. Increase that limit."
        )
    solvers, proposers = sqlm.generate_proposals(client, options, context, requests, options.parse_proposal)
    parents = {group.parent for group in solvers}
    proposers = [
        dataclasses.replace(g, rollouts=[r for r in g.rollouts if (g.id, r.index) in parents]) for g in proposers
    ]
    return solvers + [group for group in proposers if group.rollouts]


def compute_proposer_reward(pass_fractions: Sequence[float]) -> float:
    """Return 1 if the solutions pass some of the tests, but not all of them pass all."""
    return float(0 < fmean(pass_fractions) < 1)


@batch_reward(
    "self_testing",
    options=SqlmCodeOptions,
    family="Self-play",
    state_cls=QuestionLog,
    collect_fn=collect_testing_groups,
    input_type="topics",
    default_steps=100,
)
def compute_testing_rewards(groups: Sequence[Group], options: SqlmCodeOptions, context: Context) -> Result:
    """The solver earns the share of the proposer's tests that it passes; the proposer earns 1 if that is partial."""
    solvers = [
        (group, read_json_column(group, TESTS_COLUMN, _TESTS, "pairs of texts: arguments, result"))
        for group in groups
        if group.role != sqlm.PROPOSER
    ]
    programs = [
        build_solution_program(rollout.text, group.question, [arguments for arguments, _ in tests])
        for group, tests in solvers
        for rollout in group.rollouts
    ]
    executions = run_programs(programs, options)
    remaining, solver_scores = iter(executions), {}
    for group, tests in solvers:
        expected = [parse_literal(output) for _, output in tests]
        solver_scores[group.id] = [
            sum(bool(output) and output == value for output, value in zip(each.outputs, expected, strict=False))
            / len(tests)
            for each in islice(remaining, len(group.rollouts))
        ]
    scores, metrics = score_proposers(groups, solver_scores, lambda g: compute_proposer_reward(solver_scores[g.id]))
    return Result(scores, metrics | {"interpreter/limit_rate": compute_limit_rate(executions)})
