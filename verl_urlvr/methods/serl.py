"""SeRL (arXiv 2505.20347): the policy generates questions from seeds, and trains on new ones of medium difficulty."""

import random
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from verl_urlvr.errors import ConfigError, EmptyStepError
from verl_urlvr.methods import question_generation
from verl_urlvr.methods.question_generation import Attempts, PromptTemplateOptions, QuestionLog, Share, validate_range
from verl_urlvr.methods.tagged_text import format_tagged
from verl_urlvr.methods.text_similarity import NoveltyFilter
from verl_urlvr.rewards import Context, Group, Policy, RolloutClient, RunLimits, Sampling, reward
from verl_urlvr.rewards.voting import matches, tally, winner

_REJECTION_REASONS = ("malformed", "unsuitable", "not_new", "wrong_difficulty")
# A text-only model cannot answer questions with these words.
_NON_TEXT_WORDS = re.compile(r"\b(?:images?|graphs?|pictures?|files?|maps?|draw|plot|go to)\b", re.IGNORECASE)


class SerlOptions(PromptTemplateOptions):
    proposer_placeholder: ClassVar[str] = "{examples}"

    proposer_prompt: str = (
        "Here are some questions.\n\n{examples}\n\nWrite one new question of the same kind, different from all of "
        "these and complete in itself. Put it in the same tags, and do not answer it."
    )
    """The request for a question, with {examples}."""
    examples: PositiveInt = 8
    """The number of example questions in each request."""
    own_examples: NonNegativeInt = 2
    """How many of the examples are generated questions. The others are seeds."""
    question_tokens: PositiveInt = 512
    """The maximum number of tokens for generating a question."""
    question_temperature: Annotated[float, Field(gt=0, le=2)] = 0.8
    """The temperature for generating a question."""
    question_top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Top-p for generating a question."""
    question_words: Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(validate_range)] = (4, 150)
    """The minimum and maximum number of words in a question."""
    max_similarity: Share = 0.7
    """The maximum ROUGE-L F-measure between a question and a seed or an earlier question."""
    agreement: Annotated[tuple[Share, Share], AfterValidator(validate_range)] = (0.2, 0.8)
    """A question is kept if the share of its rollouts in the majority lies in this range."""
    attempts: Attempts = 10
    """The maximum number of times that a step generates twice its batch size in questions."""

    @model_validator(mode="after")
    def _validate_example_counts(self) -> Self:
        if self.own_examples > self.examples:
            raise ValueError(
                f"urlvr.own_examples={self.own_examples} exceeds urlvr.examples={self.examples}. Decrease it"
            )
        return self

    def is_within_agreement(self, share: float) -> bool:
        return self.agreement[0] <= share <= self.agreement[1]

    def check_limits(self, limits: RunLimits) -> None:
        n = limits.rollouts
        if not any(self.is_within_agreement(count / n) for count in range(1, n + 1)):
            raise ConfigError(f"urlvr.agreement={list(self.agreement)} holds no share of {n} rollouts. Widen it.")
        if self.question_tokens >= limits.context_length:
            raise ConfigError(
                f"urlvr.question_tokens={self.question_tokens} leaves no tokens for examples in a context of "
                f"{limits.context_length}. Decrease it."
            )


def is_suitable_question(question: str, word_range: tuple[int, int]) -> bool:
    """Return whether a question passes the paper's filters on its text."""
    has_valid_length = word_range[0] <= len(question.split()) <= word_range[1]
    has_valid_start = question[0].isascii() and question[0] not in string.punctuation
    return has_valid_length and has_valid_start and not _NON_TEXT_WORDS.search(question)


class QuestionPool:
    """The seeds and the questions trained on so far, from which new questions are generated."""

    def __init__(self, seeds: Iterable[str], collected: Iterable[str], options: SerlOptions) -> None:
        self._seeds, self._collected, self._options = list(dict.fromkeys(seeds)), list(collected), options
        self._novelty = NoveltyFilter([*self._seeds, *self._collected], options.max_similarity)

    def generate_questions(
        self, client: RolloutClient, policy: Policy, count: int, rng: random.Random
    ) -> tuple[list[str], Counter[str]]:
        """Return those of `count` generated questions that pass the text filters, and the count for each filter.

        The returned questions exclude similar ones until `commit_questions` is called.
        """
        options = self._options
        sampling = Sampling(
            max_tokens=options.question_tokens, temperature=options.question_temperature, top_p=options.question_top_p
        )
        questions, filter_counts = [], Counter[str]()
        for response in policy.generate([self._build_request(policy, rng) for _ in range(count)], sampling):
            question = question_generation.extract_question(response.text) if response else None
            if question is None or not client.is_valid_prompt(options.build_solver_prompt(question)):
                filter_counts["malformed"] += 1
            elif not is_suitable_question(question, options.question_words):
                filter_counts["unsuitable"] += 1
            elif not self._novelty.is_new(question):
                filter_counts["not_new"] += 1
            else:
                self._novelty.add_text(question)
                questions.append(question)
        return questions, filter_counts

    def commit_questions(self, generated: Iterable[str], trained: Sequence[str]) -> None:
        """Add `trained` to the pool, and allow the other `generated` questions to be generated again."""
        self._collected += trained
        for question in set(generated) - set(trained):
            self._novelty.remove_text(question)

    def _build_request(self, policy: Policy, rng: random.Random) -> list[int]:
        options = self._options
        examples = rng.sample(self._collected, min(options.own_examples, len(self._collected)))
        examples += rng.sample(self._seeds, min(options.examples - len(examples), len(self._seeds)))
        rng.shuffle(examples)
        while True:
            listing = "\n".join(format_tagged(question_generation.QUESTION_TAG, example) for example in examples)
            token_ids = policy.encode_messages(options.build_proposer_messages(listing))
            if len(examples) == 1 or len(token_ids) + options.question_tokens <= policy.context_length:
                return token_ids
            examples.pop()


class SerlState(QuestionLog):
    _pool: QuestionPool | None = None

    def get_pool(self, client: RolloutClient, options: SerlOptions) -> QuestionPool:
        """Return the pool, which is rebuilt from the data and the log after a resume."""
        seeds, collected = (prompt.question for prompt in client.dataset), (entry["question"] for entry in self.entries)
        self._pool = self._pool or QuestionPool(seeds, collected, options)
        return self._pool


def collect_generated_groups(client: RolloutClient, options: SerlOptions, context: Context) -> list[Group]:
    """Return up to a batch of groups for new questions whose agreement is in range.

    Raises:
        EmptyStepError: No question passed the filters.
    """
    pool, rng = context.state.get_pool(client, options), random.Random(f"{context.seed} {context.step}")
    generated, accepted, filter_counts = [], [], Counter[str]()
    for _ in range(options.attempts):
        questions, text_filter_counts = pool.generate_questions(client, context.policy, 2 * client.batch_size, rng)
        generated += questions
        filter_counts += text_filter_counts
        for group in client.generate_groups(map(options.build_solver_prompt, questions)):
            is_accepted = options.is_within_agreement(sum(compute_majority_rewards(group)) / len(group.rollouts))
            filter_counts["kept" if is_accepted else "wrong_difficulty"] += 1
            accepted += [group] * is_accepted
        if len(accepted) >= client.batch_size:
            break
    if not accepted:
        counts = ", ".join(f"{filter_counts[reason]} {reason.replace('_', ' ')}" for reason in _REJECTION_REASONS)
        raise EmptyStepError(
            f"No question that the policy wrote passed the filters: {counts}. Increase urlvr.attempts, or change "
            "urlvr.proposer_prompt, question_words, max_similarity or agreement, respectively."
        )
    groups = accepted[: client.batch_size]
    pool.commit_questions(generated, [group.question for group in groups])
    context.state.add_questions(context.step, (group.question for group in groups))
    rates = {f"questions/{name}": filter_counts[name] / filter_counts.total() for name in (*_REJECTION_REASONS, "kept")}
    client.log_metrics({**rates, "questions/trained": len(groups)})
    return groups


@reward(
    "self_instruct",
    options=SerlOptions,
    family="Self-play",
    state_cls=SerlState,
    collect_fn=collect_generated_groups,
    input_type="seeds",
    default_steps=375,
)
def compute_majority_rewards(group: Group) -> list[float]:
    """The majority vote, on new questions of medium difficulty that the policy generates from seeds."""
    return matches(group.rollouts, winner(tally(group.rollouts)))
