"""What the self-play methods share: prompt templates, question extraction, proposers' scores and the question log."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched, islice
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, Field, ValidationInfo, field_validator

from verl_urlvr.data.templates import QUESTION_PLACEHOLDER, TEMPLATES
from verl_urlvr.errors import ConfigError
from verl_urlvr.methods.tagged_text import extract_tagged
from verl_urlvr.rewards import Generation, Group, Options, Policy, Prompt, Rollout, RolloutClient, RunLimits, Sampling
from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.policy import Tokens
from verl_urlvr.rewards.response_parser import ResponseParser
from verl_urlvr.utils import atomic_write

QUESTION_TAG = "question"
QUESTIONS_FILE = "questions.jsonl"

Share = Annotated[float, Field(ge=0, le=1)]
Attempts = Annotated[int, Field(ge=1, le=20)]

_REQUEST_BATCH_SIZE = 16_384


class PromptTemplateOptions(Options):
    """The options of a method whose policy writes questions. `urlvr train` adapts both templates to the model."""

    proposer_placeholder: ClassVar[str] = "{topic}"

    proposer_prompt: str
    solver_prompt: str = TEMPLATES["boxed"]
    """The solver's prompt, with {question}. `urlvr train` builds it from --template and --style."""

    @field_validator("proposer_prompt", "solver_prompt")
    @classmethod
    def _validate_template(cls, template: str, info: ValidationInfo) -> str:
        placeholder = QUESTION_PLACEHOLDER if info.field_name == "solver_prompt" else cls.proposer_placeholder
        if placeholder not in template:
            raise ValueError(f"it has no {placeholder}. Write {placeholder} where that text goes")
        if "${" in template:  # verl resolves its config more than once, so an escape would not last.
            raise ValueError("verl would take ${ for a reference to a setting. Put a space between the two")
        return template

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        if get_setting("urlvr.weights"):
            yield "urlvr.weights: a method that trains on generated questions cannot be part of a sum. Use it alone."

    def build_proposer_messages(self, text: str) -> list[dict[str, str]]:
        """Return the messages that request a question about `text`."""
        return [{"role": "user", "content": self.proposer_prompt.replace(self.proposer_placeholder, text)}]

    def build_solver_messages(self, question: str) -> list[dict[str, str]]:
        """Return the messages that pose `question`."""
        return [{"role": "user", "content": self.solver_prompt.replace(QUESTION_PLACEHOLDER, question)}]

    def build_solver_prompt(self, question: str, parent: tuple[str, int] | None = None) -> Prompt:
        """Return the prompt that poses `question`."""
        return Prompt(messages=self.build_solver_messages(question), question=question, parent=parent)


class QuestionLog(BaseModel):
    """The state of a method that trains on generated questions: each question with its step."""

    entries: list[dict[str, Any]] = []

    def add_questions(self, step: int, questions: Iterable[str]) -> None:
        self.entries += [{"step": step, "question": question} for question in questions]

    def save_files(self, directory: Path) -> None:
        atomic_write.write_file(directory / QUESTIONS_FILE, "".join(json.dumps(entry) + "\n" for entry in self.entries))

    @classmethod
    def load_files(cls, directory: Path) -> Self:
        return cls(entries=list(map(json.loads, (directory / QUESTIONS_FILE).read_bytes().splitlines())))


def validate_range(bounds: tuple[float, float] | None) -> tuple[float, float] | None:
    """Return `bounds`, or raise ValueError if the lower bound exceeds the upper."""
    if bounds is not None and bounds[0] > bounds[1]:
        raise ValueError("this range is empty. Write the lower bound first")
    return bounds


def check_generation_length(option: str, token_count: int, limits: RunLimits) -> None:
    """Raise ConfigError unless the longest prompt and `token_count`, the value of `option`, fit the context."""
    if limits.prompt_length + token_count > limits.context_length:
        raise ConfigError(
            f"urlvr.{option}={token_count} plus data.max_prompt_length={limits.prompt_length} exceeds the context of "
            f"{limits.context_length} tokens. Decrease one of them."
        )


def extract_question(response: str) -> str | None:
    """Return the text between the last pair of question tags outside any reasoning block, or None if it is empty."""
    return extract_tagged(response, QUESTION_TAG) or None


def log_well_formed_share(client: RolloutClient, question_count: int, proposers: Sequence[Group]) -> None:
    """Log the share of the rollouts of `proposers` that gave the step's `question_count` questions."""
    client.log_metrics({"questions/well_formed": question_count / sum(len(group.rollouts) for group in proposers)})


def score_proposers(
    groups: Sequence[Group],
    solver_scores: Mapping[str, list[float]],
    compute_reward: Callable[[Group], float],
    malformed_reward: float = 0.0,
) -> tuple[list[list[float]], dict[str, float]]:
    """Return the scores of all of `groups`, and the proposer's metrics.

    Args:
        solver_scores: By group id. Every other group is a proposer's.
        compute_reward: Returns a proposal's reward from its solver group.
        malformed_reward: The reward of a proposal that has no solver group.
    """
    solvers = [group for group in groups if group.id in solver_scores]
    rewards = {group.parent: compute_reward(group) for group in solvers}
    proposer_scores = {
        group.id: [rewards.get((group.id, rollout.index), malformed_reward) for rollout in group.rollouts]
        for group in groups
        if group.id not in solver_scores
    }
    metrics = {}
    if proposer_rewards := [score for row in proposer_scores.values() for score in row]:
        metrics = {
            "proposer_reward": fmean(proposer_rewards),
            "questions/distinct": len({group.question for group in solvers}) / max(1, len(solvers)),
        }
    return [solver_scores.get(group.id) or proposer_scores[group.id] for group in groups], metrics


def sample_rollouts(
    policy: Policy, parser: ResponseParser, prompts: Sequence[Tokens], sample_count: int, sampling: Sampling
) -> list[list[Rollout]]:
    """Return `sample_count` rollouts of each prompt, which are not trained on. A failed request has no answer."""
    groups = []
    for batch in batched(prompts, max(1, _REQUEST_BATCH_SIZE // sample_count)):
        generations = iter(policy.generate([ids for ids in batch for _ in range(sample_count)], sampling))
        for ids in batch:
            responses = [response or Generation("") for response in islice(generations, sample_count)]
            prompt_end = policy.tokenizer.decode(list(ids))
            groups.append(parser.parse_responses(responses, prompt_end=prompt_end))
    return groups
