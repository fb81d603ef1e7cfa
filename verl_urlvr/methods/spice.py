"""SPICE (arXiv 2510.24684): a challenger writes questions from passages, and a reasoner answers without them."""

import dataclasses
import math
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from string import ascii_uppercase
from typing import ClassVar, NamedTuple

from pydantic import PositiveInt

from verl_urlvr import answers
from verl_urlvr.answers.choices import parse_options
from verl_urlvr.answers.reasoning import find_prompt_opening
from verl_urlvr.data.choices import Choices
from verl_urlvr.errors import EmptyStepError
from verl_urlvr.methods.question_generation import (
    QUESTION_TAG,
    Attempts,
    PromptTemplateOptions,
    QuestionLog,
    log_well_formed_share,
    score_proposers,
)
from verl_urlvr.methods.rephrased_views import TwoViewOptions
from verl_urlvr.methods.tagged_text import extract_reply, find_tagged
from verl_urlvr.rewards import Context, Group, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.answer_options import GradingOptions

CHALLENGER = "challenger"
ANSWER_COLUMN, CHOICE_COUNT_COLUMN = "challenger_answer", "choice_count"
INVALID_REWARD = -0.1

_DISTRACTOR_COUNT = 3
_MAX_ANSWER_LENGTH = 200
_BINARY_ANSWERS = frozenset({"yes", "no", "true", "false"})


class SpiceOptions(PromptTemplateOptions, TwoViewOptions, GradingOptions):
    proposer_placeholder: ClassVar[str] = "{passage}"

    proposer_prompt: str = (
        "<passage>\n{passage}\n</passage>\n\nWrite one hard question whose answer follows from this passage. Whoever "
        "answers will not see the passage, so make the question complete in itself and do not mention the passage. Put "
        "it between <question> and </question>, and its answer, a number, an expression or a few words, between "
        "<answer> and </answer>. If a correct answer could be worded in many ways, add three plausible wrong answers, "
        "each between <wrong> and </wrong>. Do not list options in the question."
    )
    """The request for a question and its answer, with {passage}."""
    attempts: Attempts = 4
    """The maximum number of groups that a step samples for a passage, until one has a valid question."""
    correct_for_guessing: bool = True
    """Subtract the chance of guessing among a question's options from its pass rate. The paper does not."""
    require_answer_in_passage: bool = False
    """A question is valid only if its answer occurs in the passage. That excludes computed answers."""
    max_passages: PositiveInt = 20_000
    """The number of passages after which `urlvr train` stops reading the documents."""

    def get_optional_columns(self) -> set[str]:
        return {ANSWER_COLUMN, CHOICE_COUNT_COLUMN}


class Proposal(NamedTuple):
    """A challenger's question, its answer, and its wrong options if it is multiple-choice."""

    question: str
    answer: str
    distractors: list[str]


def parse_proposal(response: str) -> Proposal | None:
    """Return the last question of `response`, or None unless it has a short answer and zero or three distractors."""
    # Only what follows the last question, since a response may revise an earlier one.
    proposal_text = "".join(extract_reply(response).rpartition(f"<{QUESTION_TAG}>")[1:])
    questions, answer_texts, distractors = (
        list(filter(None, find_tagged(proposal_text, tag))) for tag in (QUESTION_TAG, "answer", "wrong")
    )
    if not questions or len(answer_texts) != 1 or len(distractors) not in (0, _DISTRACTOR_COUNT):
        return None
    texts = [" ".join(text.split()) for text in (*answer_texts, *distractors)]
    # Options inside the question would be neither shuffled nor counted.
    if max(map(len, texts)) > _MAX_ANSWER_LENGTH or parse_options(questions[-1]):
        return None
    is_distinct = len({key.text for key in answers.keys(texts)}) == len(texts)
    return Proposal(questions[-1], texts[0], texts[1:]) if is_distinct else None


def is_in_passage(answer: str, passage: str) -> bool:
    """Return whether `answer` occurs in `passage` as whole words, ignoring case and spacing."""
    words = r"\s+".join(map(re.escape, answer.strip("$. ").split() or [answer]))
    return re.search(rf"(?<![0-9A-Za-z]){words}(?![0-9A-Za-z])", passage, re.IGNORECASE) is not None


def build_reasoner_prompt(
    proposal: Proposal, options: SpiceOptions, rng: random.Random, parent: tuple[str, int] | None = None
) -> Prompt:
    """Return the prompt that poses `proposal`, with its options shuffled. Only its columns hold the answer."""
    question, answer, distractors = proposal
    choice_count = 2 if answer.lower().rstrip(".") in _BINARY_ANSWERS else 0
    if distractors:
        choice_count = len(texts := [answer, *distractors])
        rng.shuffle(texts)
        question, answer = f"{question}\n\n{Choices(texts).format_lines()}", ascii_uppercase[texts.index(answer)]
    columns = {ANSWER_COLUMN: answer, CHOICE_COUNT_COLUMN: choice_count}
    return dataclasses.replace(options.build_solver_prompt(question, parent), columns=columns)


def collect_document_groups(client: RolloutClient, options: SpiceOptions, context: Context) -> list[Group]:
    """Return for each passage its challenger group and a group per valid question, of which one is trainable.

    Raises:
        EmptyStepError: No passage gave a valid question.
    """
    rng = random.Random(f"{context.seed} {context.step}")
    requests = (
        dataclasses.replace(prompt, messages=options.build_proposer_messages(prompt.question), group_id="")
        for prompt in client.fetch_prompts(client.batch_size)
    )
    # A passage can occur twice in a batch, so `parent` identifies each request.
    pending = {("", index): request for index, request in enumerate(filter(client.is_valid_prompt, requests))}
    challengers, reasoner_prompts, in_passage = {}, [], []
    for _ in range(options.attempts):
        prompts = [dataclasses.replace(request, parent=key) for key, request in pending.items()]
        for group in client.generate_groups(prompts, CHALLENGER):
            assert group.parent is not None
            challengers[group.parent] = group
            opening = find_prompt_opening(context.policy.tokenizer.decode(list(group.prompt_ids)))
            for rollout in group.rollouts:
                if (proposal := parse_proposal(opening + rollout.text)) is None:
                    continue
                prompt = build_reasoner_prompt(proposal, options, rng, (group.id, rollout.index))
                is_quoted = is_in_passage(proposal.answer, group.question)
                if client.is_valid_prompt(prompt) and (is_quoted or not options.require_answer_in_passage):
                    reasoner_prompts.append(prompt)
                    in_passage.append(is_quoted)
                    pending.pop(group.parent, None)
    reasoners = defaultdict[str, list[Group]](list)
    for group in client.generate_groups(reasoner_prompts, trainable=False):
        assert group.parent is not None
        reasoners[group.parent[0]].append(group)
    if not reasoners:
        raise EmptyStepError(
            f"In {options.attempts} attempts the policy wrote no valid <question> and <answer>. Change "
            "urlvr.proposer_prompt, or increase urlvr.attempts, data.max_response_length or data.max_prompt_length."
        )
    groups = []
    for _, challenger in sorted(challengers.items()):
        if candidates := reasoners[challenger.id]:
            index = rng.randrange(len(candidates))
            chosen = candidates[index] = dataclasses.replace(candidates[index], trainable=True)
            entry = {"step": context.step, "question": chosen.question, "answer": chosen.column(ANSWER_COLUMN)}
            context.state.entries.append(entry)
        groups += [dataclasses.replace(challenger, parent=None), *candidates]
    log_well_formed_share(client, sum(map(len, reasoners.values())), list(challengers.values()))
    client.log_metrics({"questions/answer_in_passage": fmean(in_passage)})
    return groups


def compute_challenger_reward(pass_rate: float, choice_count: int = 0) -> float:
    """Return a reward that peaks at a pass rate of one half, after removing guesses among `choice_count` options."""
    if choice_count:
        pass_rate = max(0.0, (pass_rate * choice_count - 1) / (choice_count - 1))
    return math.exp(-((pass_rate * (1 - pass_rate) - 0.25) ** 2) / 0.02)


@batch_reward(
    "document_questioning",
    options=SpiceOptions,
    family="External",
    state_cls=QuestionLog,
    collect_fn=collect_document_groups,
    input_type="documents",
    default_steps=640,
)
def compute_document_rewards(groups: Sequence[Group], options: SpiceOptions, context: Context) -> Result:
    """The reasoner earns 1 for the challenger's answer; the challenger earns most if half of its answers do."""
    reasoners = [group for group in groups if group.role != CHALLENGER]
    verdicts = {g.id: options.grade_rollouts(g.rollouts, str(g.column(ANSWER_COLUMN)), g.question) for g in reasoners}
    reasoner_scores = {group_id: list(map(float, row)) for group_id, row in verdicts.items()}

    def compute_reward(reasoner: Group) -> float:
        choice_count = reasoner.columns.get(CHOICE_COUNT_COLUMN) if options.correct_for_guessing else None
        return compute_challenger_reward(fmean(reasoner_scores[reasoner.id]), choice_count or 0)

    scores, metrics = score_proposers(groups, reasoner_scores, compute_reward, INVALID_REWARD)
    if metrics and reasoners:
        metrics["questions/with_options"] = fmean(bool(group.columns.get(CHOICE_COUNT_COLUMN)) for group in reasoners)
    return Result(scores, metrics, verdicts=verdicts)
