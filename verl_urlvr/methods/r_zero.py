"""R-Zero (arXiv 2508.05004): a challenger writes questions that a solver is unsure of, and the solver learns them.

This module has both roles of one round. `runs/r_zero.py` alternates them.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from verl_urlvr import answers
from verl_urlvr.data import Problem, problem_id, write_problems
from verl_urlvr.errors import ConfigError
from verl_urlvr.methods import question_generation
from verl_urlvr.methods.question_generation import PromptTemplateOptions, Share, sample_rollouts, validate_range
from verl_urlvr.methods.text_similarity import compute_cluster_sizes
from verl_urlvr.rewards import Context, Group, Policy, Result, Rollout, RolloutClient, RunLimits, Sampling, batch_reward
from verl_urlvr.rewards.client import GENERATED_SOURCE, collect_weight_loading_errors
from verl_urlvr.rewards.contract import Need, SettingGetter
from verl_urlvr.rewards.policy import has_special_token
from verl_urlvr.rewards.response_parser import ResponseParser
from verl_urlvr.rewards.voting import matches, tally, winner
from verl_urlvr.utils import atomic_write

CHALLENGER_SOLVER = "challenger_solver"
# The column with the key of the frozen solver's majority answer. It is not a label, and nothing is graded against it.
VOTED_KEY_COLUMN = "voted_key"
# In the challenger's run directory: every candidate with its votes, and the kept ones as verl's data.
CANDIDATES_FILE, QUESTIONS_FILE = question_generation.QUESTIONS_FILE, "questions.parquet"


class RZeroOptions(PromptTemplateOptions):
    proposer_prompt: str = (
        "Write one new, hard problem on this topic: {topic}\n\nIt must be complete in itself and have a single short "
        "answer. Put the problem between <question> and </question>, and after that its final answer in \\boxed{}."
    )
    """The challenger's prompt, with {topic}."""
    rounds: PositiveInt = 3
    """The number of times that the challenger and then the solver are trained."""
    challenger_steps: PositiveInt = 5
    """The challenger's steps per round. The solver's are --steps."""
    challenger_rollouts: Annotated[int, Field(ge=2)] = 4
    """The challenger's group size. The solver's is rollout.n."""
    candidates: PositiveInt = 8000
    """The number of questions that the trained challenger writes per round, before filtering."""
    solver_samples: Annotated[int, Field(ge=2)] = 10
    """The number of the frozen solver's responses to each question."""
    solver_tokens: PositiveInt = 4096
    """The maximum length of those responses. `urlvr train` sets data.max_response_length."""
    solver_temperature: Annotated[float, Field(gt=0, le=2)] = 1.0
    """The temperature of those responses."""
    formula: Literal["paper", "code"] = "paper"
    """Whose rewards and filter to use: the paper's, or those of its released code."""
    agreement: Annotated[tuple[Share, Share] | None, AfterValidator(validate_range)] = None
    """A candidate is kept if its majority's share lies in this range: [0.3,0.7] in the paper, [0.3,0.8] in the code."""
    cluster_distance: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Questions count as repetitions while their mean distance, 1 - BLEU, is below this."""
    role: Literal["challenger", "solver"] | None = None
    """The role that this run trains. `urlvr train` sets this."""
    solver: str | None = None
    """The frozen solver of a challenger's run. `urlvr train` sets this."""
    answer_form: answers.Form = "auto"
    """As for every reward. It also applies to the frozen solver's responses."""
    answer_pattern: str | None = None
    """As for every reward."""
    answer_type: answers.AnswerType = "auto"
    """As for every reward."""

    @property
    def kept_shares(self) -> tuple[float, float]:
        return self.agreement or (0.3, 0.7 if self.formula == "paper" else 0.8)

    def get_needs(self) -> set[Need]:
        return {"generate"} if self.role == "challenger" else set()

    def get_columns(self) -> set[str]:
        return {VOTED_KEY_COLUMN} if self.role == "solver" else set()

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        yield from super().collect_config_errors(get_setting)
        if self.role is None or (self.role == "challenger" and not (self.solver and get_setting("urlvr.out"))):
            yield (
                f"{CHALLENGER_SOLVER} trains two models alternately, which one verl run cannot do. "
                "Use: urlvr train --method r_zero --topic TEXT --model MODEL --out DIR"
            )
        yield from collect_weight_loading_errors(get_setting)

    def check_limits(self, limits: RunLimits) -> None:
        (low, high), n = self.kept_shares, self.solver_samples
        totals = range(1, n + 1) if self.formula == "code" else [n]
        if not any(low <= count / total <= high for total in totals for count in range(1, total + 1)):
            raise ConfigError(f"urlvr.agreement={[low, high]} holds no share of {n} solver_samples. Widen it.")

    def should_keep_question(self, solver_rollouts: Sequence[Rollout]) -> bool:
        """Return whether the solver should train on a question for which it produced these rollouts."""
        votes, (low, high) = tally(solver_rollouts), self.kept_shares
        total = len(solver_rollouts) if self.formula == "paper" else votes.total()
        return bool(votes) and low <= max(votes.values()) / total <= high


def extract_complete_question(rollout: Rollout) -> str | None:
    """Return the question of a well-formed challenger rollout, which has a final answer too."""
    return None if rollout.answer is None else question_generation.extract_question(rollout.text)


def solve_questions(
    solver: Policy, options: RZeroOptions, questions: Iterable[str | None], max_prompt_length: int
) -> dict[str, list[Rollout]]:
    """Return the solver's rollouts for each distinct valid question, so that noise cannot rank copies differently."""
    prompts = {
        question: token_ids
        for question in dict.fromkeys(questions)
        if question and not has_special_token(solver.tokenizer, question)
        if len(token_ids := solver.encode_messages(options.build_solver_messages(question))) <= max_prompt_length
    }
    parser = ResponseParser(form=options.answer_form, pattern=options.answer_pattern, answer_type=options.answer_type)
    sampling = Sampling(max_tokens=options.solver_tokens, temperature=options.solver_temperature)
    groups = sample_rollouts(solver, parser, list(prompts.values()), options.solver_samples, sampling)
    return dict(zip(prompts, groups, strict=True))


def build_problem(options: RZeroOptions, question: str, voted_key: str | None) -> Problem:
    """Return a row of the solver's training data."""
    messages = options.build_solver_messages(question)
    return Problem(problem_id(question), question, messages, None, GENERATED_SOURCE, {VOTED_KEY_COLUMN: voted_key})


def collect_role_groups(client: RolloutClient, options: RZeroOptions, context: Context) -> list[Group]:
    """Return the groups of the next batch. For the challenger's reward, the policy then becomes the frozen solver."""
    groups = client.generate_groups(client.fetch_prompts(client.batch_size))
    if options.role == "challenger":
        client.load_weights(str(options.solver))
    return groups


def write_solver_data(client: RolloutClient, options: RZeroOptions, context: Context) -> None:
    """Have the trained challenger write candidates, and save those that the frozen solver is unsure of."""
    if options.role != "challenger":
        return
    policy, directory = context.policy, Path(client.output_directory or "")
    requests = [policy.encode_messages(prompt.messages) for prompt in islice(client.dataset, options.candidates)]
    requests = list(islice(cycle(requests), options.candidates))
    candidates = sample_rollouts(policy, client.parser, requests, 1, client.sampling)
    client.load_weights(str(options.solver))
    questions = (extract_complete_question(rollout) for (rollout,) in candidates)
    lines, problems = [], []
    for question, rollouts in solve_questions(policy, options, questions, client.max_prompt_length).items():
        is_kept = options.should_keep_question(rollouts)
        lines.append(json.dumps({"question": question, "votes": [r.answer for r in rollouts], "kept": is_kept}) + "\n")
        problems += [build_problem(options, question, winner(tally(rollouts)))] * is_kept
    atomic_write.write_file(directory / CANDIDATES_FILE, "".join(lines))
    (directory / QUESTIONS_FILE).unlink(missing_ok=True)
    if problems:
        write_problems(problems, directory / QUESTIONS_FILE)
    client.log_metrics({"questions/candidates": len(lines), "questions/kept": len(problems)})


def compute_challenger_reward(agreement: float | None, penalty: float, formula: str) -> float:
    """Return one question's reward. `agreement` is the solver's majority share, or None for a malformed question."""
    if formula == "code":
        return (-1 if agreement is None else min(agreement, 1 - agreement)) - penalty
    return 0.0 if agreement is None else max(0.0, 1 - 2 * abs(agreement - 0.5) - penalty)


@batch_reward(
    CHALLENGER_SOLVER,
    options=RZeroOptions,
    family="Self-play",
    collect_fn=collect_role_groups,
    on_train_end=write_solver_data,
    default_steps=15,
)
def compute_role_rewards(groups: Sequence[Group], options: RZeroOptions, context: Context) -> Result:
    """The challenger earns a frozen solver's uncertainty less a repetition penalty; the solver, a fixed majority."""
    if options.role is None:
        raise ConfigError(f"{CHALLENGER_SOLVER} scores two roles. Set urlvr.role to challenger or solver.")
    return _score_solver(groups, options) if options.role == "solver" else _score_challenger(groups, options, context)


def _score_challenger(groups: Sequence[Group], options: RZeroOptions, context: Context) -> Result:
    questions = [extract_complete_question(rollout) or "" for group in groups for rollout in group.rollouts]
    solved = solve_questions(context.policy, options, questions, context.policy.context_length - 1)
    shares = {question: max(tally(group).values(), default=0) / len(group) for question, group in solved.items()}
    valid = [question for question in questions if question in solved]
    sizes = dict(zip(valid, compute_cluster_sizes(valid, options.cluster_distance), strict=True))
    penalties = [sizes.get(question, 1) / len(questions) for question in questions]
    rewards = (
        compute_challenger_reward(shares.get(question), penalty, options.formula)
        for question, penalty in zip(questions, penalties, strict=True)
    )
    metrics = {"questions/well_formed": len(valid) / len(questions), "questions/repetition_penalty": fmean(penalties)}
    if valid:
        metrics["questions/solver_agreement"] = fmean(shares[question] for question in valid)
    return Result([[next(rewards) for _ in group.rollouts] for group in groups], metrics)


def _score_solver(groups: Sequence[Group], options: RZeroOptions) -> Result:
    targets = {group.id: str(group.column(VOTED_KEY_COLUMN)) for group in groups}
    format_weight = 0.1 if options.formula == "code" else 0.0
    scores = [
        [
            (1 - format_weight) * match + format_weight * (rollout.answer is not None)
            for rollout, match in zip(group.rollouts, matches(group.rollouts, targets[group.id]), strict=True)
        ]
        for group in groups
    ]
    return Result(scores, targets=targets)
