"""DuPO (arXiv 2508.14460): a correct answer lets the policy recover a number that is hidden in the question."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import Field, PositiveInt, field_validator

from verl_urlvr import answers
from verl_urlvr.errors import DataError
from verl_urlvr.methods.hidden_numbers import find_hideable_numbers, hide_number, list_numbers
from verl_urlvr.methods.question_generation import check_generation_length, sample_rollouts
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, RunLimits, Sampling, batch_reward
from verl_urlvr.rewards.policy import Tokens, has_special_token
from verl_urlvr.rewards.response_parser import ResponseParser

_PLACEHOLDER = re.compile(r"\{(question|answer|variable)\}")
# A longer answer is not tested, since it could describe the hidden number.
_MAX_ANSWER_LENGTH = 100


class DupoOptions(Options):
    dual_prompt: str = (
        "{question}\n\nIn that problem, {variable} stands for an unknown number, and the problem's answer is {answer}. "
        "Your task is not to answer that problem, but to find the value of {variable}."
    )
    """The dual question, with {question}, {answer} and {variable}. It replaces the question in the problem's prompt."""
    dual_samples: PositiveInt = 4
    """Attempts to recover the number from each distinct answer."""
    dual_tokens: PositiveInt = 2048
    """The maximum number of tokens of an attempt."""
    dual_temperature: float = Field(1.0, gt=0, le=2)
    """The temperature of an attempt."""
    require_unique_recovery: bool = True
    """Skip a group unless exactly one of its answers recovers the number in more than half of its attempts."""
    answer_form: answers.Form = "auto"
    """How the prompt asks for the final answer."""
    answer_pattern: str | None = None
    """A regular expression whose first group, in its last match, is the answer."""

    @field_validator("dual_prompt")
    @classmethod
    def _validate_prompt(cls, template: str) -> str:
        for name in sorted({"question", "answer"} - set(_PLACEHOLDER.findall(template))):
            raise ValueError(f"it has no {{{name}}}. Write {{{name}}} where that text goes")
        return template

    def check_limits(self, limits: RunLimits) -> None:
        check_generation_length("dual_tokens", self.dual_tokens, limits)

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        if not any(find_hideable_numbers(prompt.question) for prompt in prompts):
            raise DataError(
                "dual_recovery hides a number of each question, and no question of the data has one that occurs once "
                "and in digits. Use other data, or another reward."
            )


@dataclass(frozen=True)
class DualProblem:
    """A group's hidden number, and for each answer key the prompt that asks for it."""

    number: str
    prompts: dict[str, Tokens]


def build_dual_problem(group: Group, options: DupoOptions, context: Context) -> DualProblem | None:
    """Hide a number that none of the group's answers contains. Return None if there is none, or no usable answer."""
    policy, shown_answers = context.policy, dict[str, str]()
    # Equal answers share the shortest of their texts, so that 3 + 5 is tested as 8 if a rollout wrote that.
    for rollout in sorted(group.rollouts, key=lambda rollout: len(rollout.answer or "")):
        text = rollout.answer or ""
        if rollout.key and len(text) <= _MAX_ANSWER_LENGTH and not has_special_token(policy.tokenizer, text):
            shown_answers.setdefault(rollout.key, text)
    revealed = {number.value for text in shown_answers.values() for number in list_numbers(text)}
    candidates = [number for number in find_hideable_numbers(group.question) if number.value not in revealed]
    if not (candidates and shown_answers):
        return None
    number = random.Random(f"{context.seed} {context.step} {group.question}").choice(candidates)
    question, variable = hide_number(group.question, number)

    def encode_prompt(answer: str) -> Tokens:
        values = {"question": question, "answer": answer, "variable": variable}
        dual_question = _PLACEHOLDER.sub(lambda match: values[match[1]], options.dual_prompt)
        *earlier, last = group.messages
        # The problem's own prompt supplies the answer format, and a base model's framing.
        is_framed = isinstance(last["content"], str) and group.question in last["content"]
        content = last["content"].replace(group.question, dual_question) if is_framed else dual_question
        history = (turn for turn in earlier if group.question not in str(turn["content"]))
        return policy.encode_messages([*history, {"role": "user", "content": content}])

    return DualProblem(f"{number.value:f}", {key: encode_prompt(answer) for key, answer in shown_answers.items()})


@batch_reward("dual_recovery", needs=["generate"], options=DupoOptions, family="External")
def compute_recovery_rewards(groups: Sequence[Group], options: DupoOptions, context: Context) -> Result:
    """The share of attempts in which the policy, given the answer, recovers a number hidden in the question."""
    duals = {group.id: dual for group in groups if (dual := build_dual_problem(group, options, context))}
    parser = ResponseParser(form=options.answer_form, pattern=options.answer_pattern, answer_type="math")
    sampling = Sampling(max_tokens=options.dual_tokens, temperature=options.dual_temperature)
    prompts = [prompt for dual in duals.values() for prompt in dual.prompts.values()]
    attempts = sample_rollouts(context.policy, parser, prompts, options.dual_samples, sampling)
    remaining = iter(attempts)
    rates = {
        group_id: {
            key: fmean(answers.grades([attempt.answer for attempt in next(remaining)], dual.number, answer_type="math"))
            for key in dual.prompts
        }
        for group_id, dual in duals.items()
    }
    scores = {g.id: [rates.get(g.id, {}).get(rollout.key or "", 0.0) for rollout in g.rollouts] for g in groups}
    skipped = frozenset(
        group.id
        for group in groups
        if group.id not in rates
        or (options.require_unique_recovery and sum(rate > 0.5 for rate in rates[group.id].values()) != 1)
    )
    metrics = {"skipped_rate": len(skipped) / len(groups), "dual/untested_rate": 1 - len(duals) / len(groups)}
    if attempts:
        metrics["dual/truncation_rate"] = fmean(attempt.truncated for row in attempts for attempt in row)
    verdicts = {group_id: [score > 0.5 for score in scores[group_id]] for group_id in rates}
    return Result([scores[group.id] for group in groups], metrics, skipped, verdicts=verdicts)
