"""SQLM (arXiv 2508.03682): one model proposes questions and solves them, and is rewarded in both roles."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pydantic import PositiveInt

from verl_urlvr.errors import ConfigError, EmptyStepError
from verl_urlvr.methods.question_generation import (
    Attempts,
    PromptTemplateOptions,
    QuestionLog,
    extract_question,
    log_well_formed_share,
    score_proposers,
)
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, RolloutClient, RunLimits, batch_reward
from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.voting import matches

PROPOSER = "proposer"


class ProposerOptions(Options):
    proposer_every: PositiveInt = 5
    """The proposer's rollouts are trained on at every multiple of this step count."""
    attempts: Attempts = 10
    """The maximum number of times that a step requests questions, until one is well formed."""


class SqlmOptions(PromptTemplateOptions, ProposerOptions):
    proposer_prompt: str = (
        "Write one new problem on this topic: {topic}\n\nIt must be complete in itself and have a single short answer. "
        "Do not solve it. Put the problem between <question> and </question>."
    )
    """The request for a question, with {topic}."""
    prompts_ask: bool = False
    """The data's prompts request questions. `urlvr train --topic` sets this."""

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        yield from super().collect_config_errors(get_setting)
        if not self.prompts_ask:
            yield (
                "SQLM trains on questions that the model writes, not on the data's. Use: urlvr train --method sqlm "
                "--topic TEXT --model MODEL --out DIR. If each of your prompts does request a question between "
                "<question> and </question>, set ++urlvr.prompts_ask=true."
            )

    def check_limits(self, limits: RunLimits) -> None:
        if limits.rollouts < 3:
            raise ConfigError(
                f"actor_rollout_ref.rollout.n={limits.rollouts}, and the proposer is rewarded when more than one but "
                "not all rollouts agree. Set it to 3 or more."
            )


def select_topics(client: RolloutClient, context: Context) -> list[Prompt]:
    """Return the data's rows for this step. Each rollout of one is a question, so together they give a batch."""
    count = max(1, client.batch_size // client.group_size)
    return [
        client.dataset[index % len(client.dataset)] for index in range((context.step - 1) * count, context.step * count)
    ]


def generate_proposals(
    client: RolloutClient,
    options: ProposerOptions,
    context: Context,
    requests: Sequence[Prompt],
    parse_proposal: Callable[[str], Prompt | None],
) -> tuple[list[Group], list[Group]]:
    """Return a solver group for each well-formed question that the policy proposes, and the proposer groups.

    Args:
        requests: The proposer's prompts.
        parse_proposal: Returns the solver's prompt for a proposer's response, or None if that is malformed.

    Raises:
        EmptyStepError: No attempt gave a well-formed question.
    """
    for _ in range(options.attempts):
        proposers = client.generate_groups(requests, PROPOSER, trainable=context.step % options.proposer_every == 0)
        proposals = (
            dataclasses.replace(prompt, parent=(group.id, rollout.index))
            for group in proposers
            for rollout in group.rollouts
            if (prompt := parse_proposal(rollout.text))
        )
        if prompts := list(filter(client.is_valid_prompt, proposals)):
            context.state.add_questions(context.step, (prompt.question for prompt in prompts))
            solvers = client.generate_groups(prompts)
            log_well_formed_share(client, len(solvers), proposers)
            return solvers, proposers
    raise EmptyStepError(
        f"In {options.attempts} attempts the policy wrote no question between <question> and </question>, in the "
        "requested format and within data.max_prompt_length. Change urlvr.proposer_prompt, or increase that limit or "
        "data.max_response_length."
    )


def collect_self_play_groups(client: RolloutClient, options: SqlmOptions, context: Context) -> list[Group]:
    """Return the solver groups, then the proposer groups."""

    def parse_proposal(response: str) -> Prompt | None:
        return options.build_solver_prompt(question) if (question := extract_question(response)) else None

    solvers, proposers = generate_proposals(client, options, context, select_topics(client, context), parse_proposal)
    return solvers + proposers


def compute_proposer_reward(solver_rewards: Sequence[float]) -> float:
    """Return 1 if more than one of the question's rollouts are in the majority, but not all."""
    return float(1 < sum(solver_rewards) < len(solver_rewards))


@batch_reward(
    "self_questioning",
    options=SqlmOptions,
    family="Self-play",
    state_cls=QuestionLog,
    collect_fn=collect_self_play_groups,
    input_type="topics",
    default_steps=100,
)
def compute_self_play_rewards(groups: Sequence[Group], options: SqlmOptions, context: Context) -> Result:
    """The solver earns a majority vote that "no answer" can win; the proposer earns 1 if that vote is split."""
    solvers = [group for group in groups if group.role != PROPOSER]
    targets = {group.id: Counter(rollout.key for rollout in group.rollouts).most_common(1)[0][0] for group in solvers}
    scores = {group.id: matches(group.rollouts, targets[group.id]) for group in solvers}
    return Result(*score_proposers(groups, scores, lambda g: compute_proposer_reward(scores[g.id])), targets=targets)
