"""`urlvr train`: choose between a single run and a multi-round plan, and turn topics into training data."""

import dataclasses
import tempfile
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import cast

from verl_urlvr import data, presets
from verl_urlvr.data.templates import QUESTION_PLACEHOLDER, render_prompt
from verl_urlvr.errors import ConfigError
from verl_urlvr.methods.collective_vote import COLLECTIVE_VOTE
from verl_urlvr.methods.question_generation import PromptTemplateOptions
from verl_urlvr.methods.r_zero import CHALLENGER_SOLVER
from verl_urlvr.rewards import registry
from verl_urlvr.rewards.client import GENERATED_SOURCE
from verl_urlvr.runs import multi_round, training
from verl_urlvr.runs.command import Command, load_user_file
from verl_urlvr.runs.r_zero import RZeroPlan
from verl_urlvr.runs.request import TrainRequest
from verl_urlvr.runs.rlccf import RlccfPlan
from verl_urlvr.utils import hydra_overrides

_MULTI_ROUND_REWARDS = (COLLECTIVE_VOTE, CHALLENGER_SOLVER)
_TASK_STEPS = 400
_PHASE_KEYS = ("urlvr.member", "urlvr.role", "urlvr.solver")
_TASK_KEYS = {"urlvr.task_names": "--task", "urlvr.task_template": "--template"}
# A base model continues a document: without this cue it continues the instruction.
_BASE_MODEL_CUE = "\n\nResponse:"


def start_training(
    request: TrainRequest, models: Sequence[str], topics: Sequence[str], tasks: Sequence[str] = (), *, dry_run: bool
) -> str | None:
    """Train with any method.

    Args:
        request: Its `data` is empty if `--data` was not given.
        models: The values of `--model`.
        topics: The values of `--topic`.
        tasks: The values of `--task`.
        dry_run: Whether to validate only.

    Returns:
        For a dry run, the commands that would run; otherwise None.
    """
    load_user_file(request)
    name = presets.resolve_method(request.method)[0]
    reward = registry.get_rewards().get(name)
    has_topics = name == CHALLENGER_SOLVER or (reward is not None and reward.input_type == "topics")
    _check_inputs(name, request, models, topics, has_topics, tasks)
    if tasks:
        template = request.data_options.template
        request = request.add_overrides(fixed={"urlvr.task_names": tasks, "urlvr.task_template": template})
    if (default_steps := _TASK_STEPS if tasks else reward and reward.default_steps) and request.epochs is None:
        request = request.extract_step_override()
        request = dataclasses.replace(request, steps=default_steps if request.steps is None else request.steps)
    with tempfile.TemporaryDirectory() as temp_directory:
        if name == CHALLENGER_SOLVER:
            request = request.add_overrides(fixed={"urlvr.role": "solver"})
        elif reward and reward.input_type in ("topics", "documents"):
            # Anchors are sampled from the data's prompts, and a request for a question has no answer.
            settings = {"urlvr.prompts_ask": True} if "prompts_ask" in reward.options.model_fields else {}
            request = request.add_overrides(fixed=settings | {"urlvr.guard.anchors": 0})
        if reward and issubclass(reward.options, PromptTemplateOptions):
            request = _adapt_prompt_templates(request)
        if has_topics:
            request = _prepare_topics(request, topics, Path(temp_directory))
        if name in _MULTI_ROUND_REWARDS:
            plan = RlccfPlan(request, models) if name == COLLECTIVE_VOTE else RZeroPlan(request, Path(temp_directory))
            if dry_run:
                return multi_round.format_dry_run(plan)
            multi_round.run_plan(plan)
        elif dry_run:
            return training.format_dry_run(request)
        else:
            training.run_training(request)
    return None


def _check_inputs(
    name: str,
    request: TrainRequest,
    models: Sequence[str],
    topics: Sequence[str],
    has_topics: bool,
    tasks: Sequence[str],
) -> None:
    method = f"--method {request.method}"
    if len(models) > 1 and name != COLLECTIVE_VOTE:
        raise ConfigError(f"{method} takes one --model, got {len(models)}. Only rlccf takes more.")
    if request.epochs is not None and (has_topics or name in _MULTI_ROUND_REWARDS):
        raise ConfigError(f"{method} does not train in epochs. Replace --epochs {request.epochs} with --steps.")
    for key in sorted(hydra_overrides.parse_overrides(request.overrides).keys() & _TASK_KEYS.keys()):
        raise ConfigError(f"{key} is set by `urlvr train` itself. Use {_TASK_KEYS[key]} instead.")
    if tasks:
        if has_topics or name in _MULTI_ROUND_REWARDS:
            raise ConfigError(f"{method} cannot train on --task {tasks[0]}. Use verifier or a label-free reward.")
        if request.data or topics or request.data_options.subset or request.data_options.split:
            raise ConfigError(
                f"--task {tasks[0]} generates the problems. Remove --data, --topic, --subset and --split."
            )
        if request.epochs is not None:
            raise ConfigError(f"--task {tasks[0]} has no epochs. Replace --epochs {request.epochs} with --steps.")
    elif not has_topics:
        if topics:
            raise ConfigError(
                f"{method} trains on data, and --topic is for self-play without data. Give --data instead."
            )
        if not request.data:
            raise ConfigError(f"{method} needs problems. Name a file or a data set with --data, or use --task.")
    elif request.data or request.data_options.subset or request.data_options.split:
        raise ConfigError(f"{method} writes its own questions. Give --topic in place of --data, --subset and --split.")
    elif not topics or not all(topic.strip() for topic in topics):
        raise ConfigError(f"{method} writes questions on a topic. Name one, as in --topic 'algebra word problems'.")
    if name in _MULTI_ROUND_REWARDS:
        for key in sorted(hydra_overrides.parse_overrides(request.overrides).keys() & _PHASE_KEYS):
            raise ConfigError(f"{key} is set for each phase by `urlvr train` itself. Remove it.")


def _adapt_prompt_templates(request: TrainRequest) -> TrainRequest:
    """Return the request with default proposer and solver prompts that suit its model and `--template`."""
    options = cast(PromptTemplateOptions, Command(request).method.parts[0].options)
    is_base = data.get_chat_template(request.model, request.data_options.style) is not None
    solver_prompt = render_prompt(QUESTION_PLACEHOLDER, request.data_options.template, base=is_base)
    proposer_prompt = options.proposer_prompt + _BASE_MODEL_CUE * is_base
    defaults = {"urlvr.solver_prompt": solver_prompt, "urlvr.proposer_prompt": proposer_prompt}
    return request.add_overrides(defaults)


def _prepare_topics(request: TrainRequest, topics: Sequence[str], temp_directory: Path) -> TrainRequest:
    """Return the request with a data file that has a row for each topic."""
    command = Command(request)
    command.select_hardware()
    options = command.method.parts[0].options
    if not isinstance(options, PromptTemplateOptions):
        options = PromptTemplateOptions(proposer_prompt=PromptTemplateOptions.proposer_placeholder)
    problems = [
        data.Problem(data.problem_id(topic), topic, options.build_proposer_messages(topic), source=GENERATED_SOURCE)
        for topic in topics
    ]
    row_count = max(len(problems), command.config.data.train_batch_size)
    data.write_problems(list(islice(cycle(problems), row_count)), topics_file := temp_directory / "topics.parquet")
    # Prepared here, so that the data flags apply to these files and not to the topics.
    validation_files = [temp_directory / f"validation-{index + 1}.parquet" for index in range(len(request.val))]
    validation_options = dataclasses.replace(request.data_options, model=request.model).get_validation_options()
    for source, file in zip(request.val, validation_files, strict=True):
        data.prepare(source, file, validation_options)
    data_options = data.DataOptions(style=request.data_options.style, keep_duplicates=True)
    val = list(map(str, validation_files))
    return dataclasses.replace(request, data=str(topics_file), val=val, data_options=data_options)
