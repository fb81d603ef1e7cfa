"""ERPO (arXiv 2609.09135): programs vote by their outputs on inputs that the policy writes once per problem."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from verl_urlvr.checkers.interpreter import Execution, InterpreterOptions, compute_limit_rate, run_programs
from verl_urlvr.checkers.python_source import normalize_arguments
from verl_urlvr.errors import DataError, MissingInputError
from verl_urlvr.methods import code_prompts
from verl_urlvr.methods.direct_advantages import DirectAdvantageOptions
from verl_urlvr.methods.tagged_text import extract_all_tagged
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.extensions import Loss, TokenBatch, register_loss

if TYPE_CHECKING:
    from torch import Tensor

INPUTS_COLUMN = "example_inputs"
LOSS_NAME = "entropy_ceiling"

_ACTOR = "actor_rollout_ref.actor"
_MEAN_MODES = ("token-mean", "seq-mean-token-mean")


class EntropyOptions(Options):
    entropy_target: NonNegativeFloat | None = None
    """If set, the loss gains 0.5 * max(0, H - entropy_target)^2, with H the update's mean token entropy."""


class ConsensusOptions(InterpreterOptions, DirectAdvantageOptions, EntropyOptions):
    input_count: NonNegativeInt = 10
    """The number of distinct inputs that the policy is asked to write for a problem."""
    input_prompt: Annotated[str, code_prompts.require_placeholders("question")] = (
        "{question}\n\nDo not solve this problem. Write {count} different valid inputs for its function, edge cases "
        "included, without outputs. Put each call's arguments, as Python literals separated by commas, between "
        "<input> and </input>." + code_prompts.RESPONSE_CUE
    )
    """The request for inputs, with {question}. It may have {count}."""

    def get_loss_name(self) -> str | None:
        return None if self.entropy_target is None else LOSS_NAME

    def get_columns(self) -> set[str]:
        return set() if self.input_count else {INPUTS_COLUMN}

    def get_optional_columns(self) -> set[str]:
        return {INPUTS_COLUMN}

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            read_example_inputs(prompt)


@register_loss(LOSS_NAME)
class EntropyCeilingLoss(EntropyOptions, Loss):
    """The policy gradient plus the entropy term. With one update per step, the ratio is 1 and needs no clipping."""

    def reads_logits(self) -> bool:
        return True

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        size, epochs = (get_setting(f"{_ACTOR}.{name}") for name in ("ppo_mini_batch_size", "ppo_epochs"))
        if size < get_setting("data.train_batch_size") or epochs > 1:
            yield (
                f"{_ACTOR}.ppo_mini_batch_size={size} and ppo_epochs={epochs} give several updates per step, and the "
                "loss of urlvr.entropy_target has no clipping. Set them to data.train_batch_size and 1, or it to null."
            )
        if get_setting(key := "algorithm.rollout_correction.bypass_mode"):
            yield f"{key}=True skips the pass that measures the entropy for urlvr.entropy_target. Disable one of them."
        if (mode := get_setting(key := f"{_ACTOR}.loss_agg_mode")) not in _MEAN_MODES:
            yield f"{key}={mode} sums the entropy that urlvr.entropy_target is compared with. Set it to token-mean."

    def compute_token_losses(self, tokens: TokenBatch) -> "Tensor":
        assert tokens.old_entropy is not None
        excess, log_policy = max(0, tokens.old_entropy - (self.entropy_target or 0)), tokens.logits.log_softmax(-1)
        # The term's tangent at the batch's H. Its mean over tokens has the term's value and gradient.
        penalty = 0.5 * excess**2 + excess * (-(log_policy.exp() * log_policy).sum(-1) - tokens.old_entropy)
        return penalty - tokens.advantages * (tokens.log_probs - tokens.old_log_probs).exp()


class GeneratedInputs(BaseModel):
    """By problem id, the argument lists that the policy wrote."""

    inputs: dict[str, list[str]] = {}


def read_example_inputs(problem: Prompt | Group) -> list[str]:
    """Return the argument lists in the problem's optional column.

    Raises:
        DataError: The column is not a list of argument lists of literals.
    """
    if (texts := problem.columns.get(INPUTS_COLUMN)) is None:
        return []
    if isinstance(texts, list | tuple | np.ndarray):
        inputs = [normalize_arguments(text) if isinstance(text, str) else None for text in texts]
        if None not in inputs:
            return list(map(str, inputs))
    raise DataError(
        f"{INPUTS_COLUMN}={texts!r:.80} of the problem {problem.question[:80]!r} is invalid. Give a list of texts "
        'that each have the literal arguments of one call, such as ["[3, 1], 2"].'
    )


def collect_consensus_groups(client: RolloutClient, options: ConsensusOptions, context: Context) -> list[Group]:
    """Return the batch's groups, after the policy has written inputs for the problems that have none."""
    prompts, policy, stored_inputs = client.fetch_prompts(client.batch_size), context.policy, context.state.inputs
    requests = {}
    for prompt in prompts:
        if options.input_count and prompt.problem_id not in stored_inputs:
            values = {"question": prompt.question, "count": str(options.input_count)}
            messages = code_prompts.build_prompt(options.input_prompt, values).messages
            if len(ids := policy.encode_messages(messages)) < policy.context_length:
                requests[prompt.problem_id] = ids
    responses = policy.generate(list(requests.values()), client.sampling) if requests else []
    for problem_id, response in zip(requests, responses, strict=True):
        texts = extract_all_tagged(response.text, "input") if response else []
        if inputs := list(dict.fromkeys(filter(None, map(normalize_arguments, texts)))):
            stored_inputs[problem_id] = inputs[: options.input_count]
    return client.generate_groups(prompts)


def compute_consensus_scores(executions: Sequence[Execution], input_count: int) -> list[float]:
    """Return the share of inputs on which each output is among the most common. A failure neither votes nor scores."""
    wins = np.zeros(len(executions))
    for index in range(input_count):
        outputs = [execution.outputs[index] if execution.outputs else None for execution in executions]
        # Not a Counter, since outputs may be unhashable.
        counts = np.array([outputs.count(output) if output else 0 for output in outputs])
        wins += counts == max(1, counts.max())
    return (wins / max(1, input_count)).tolist()


def compute_masked_advantages(scores: Sequence[float]) -> list[float]:
    """Return GRPO's advantages, with 0 for the better half. Of equal scores, the lower index ranks higher."""
    rewards = np.array(scores)
    if rewards.min() == rewards.max():
        return [0.0] * len(scores)
    advantages = (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)
    advantages[np.argsort(-rewards, kind="stable")[: math.ceil(len(scores) / 2)]] = 0
    return advantages.tolist()


@batch_reward(
    "code_consensus",
    options=ConsensusOptions,
    family="Ensemble",
    state_cls=GeneratedInputs,
    collect_fn=collect_consensus_groups,
)
def compute_consensus_rewards(groups: Sequence[Group], options: ConsensusOptions, context: Context) -> Result:
    """The share of inputs on which a program's output is among the most common. Only the worse half is trained."""
    inputs = {
        group.id: list(dict.fromkeys([*read_example_inputs(group), *context.state.inputs.get(group.problem_id, ())]))
        for group in groups
    }
    skipped = frozenset(group_id for group_id in inputs if not inputs[group_id])
    if skipped and not context.step:
        raise MissingInputError(f"Outside training, code_consensus writes no inputs. Add the column {INPUTS_COLUMN}.")
    programs = [
        code_prompts.build_solution_program(rollout.text, group.question, inputs[group.id])
        for group in groups
        for rollout in group.rollouts
    ]
    executions = run_programs(programs, options)
    remaining = iter(executions)
    scores = [compute_consensus_scores(list(islice(remaining, len(g.rollouts))), len(inputs[g.id])) for g in groups]
    metrics = {
        "interpreter/limit_rate": compute_limit_rate(executions),
        "inputs_per_problem": fmean(map(len, inputs.values())),
    }
    advantages = {group.id: compute_masked_advantages(row) for group, row in zip(groups, scores, strict=True)}
    return Result(scores, metrics, skipped, advantages=advantages)
