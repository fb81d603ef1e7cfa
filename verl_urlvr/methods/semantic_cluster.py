"""The share of a group that means the same (EMPO, arXiv 2504.05812)."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal, Self

from pydantic import Field, model_validator

from verl_urlvr.judges import VERDICT_INSTRUCTION, Judge, JudgeOptions
from verl_urlvr.methods import entailment
from verl_urlvr.rewards import Context, Group, Result, Rollout, RunLimits, batch_reward
from verl_urlvr.rewards.voting import tally

# For each (question, first answer, second answer), whether the two mean the same.
AnswerComparator = Callable[[Sequence[tuple[str, str, str]]], Sequence[bool]]

PROMPT = (
    "Here are a question and two answers to it.\n\n<problem>\n{question}\n</problem>\n\n"
    "<reference>\n{first}\n</reference>\n\n<response>\n{second}\n</response>\n\n"
    f"Do the two answers mean the same? Do not solve the question, and do not ask which is right. {VERDICT_INSTRUCTION}"
)
_ECHO_PRECISION = 0.8
# The tokens of the judge's context that are reserved for each answer. A case that exceeds it gets no verdict.
_ANSWER_TOKENS = 512


class ClusterOptions(JudgeOptions):
    equivalence: Literal["key", "entailment", "judge"] = "key"
    """How answers are compared. Equal keys are always equivalent; a model may merge further answers."""
    entailment_model: str = "facebook/bart-large-mnli"
    """A classifier with an entailment label, as a directory or a Hugging Face name."""
    entailment_device: str = "cpu"
    """The device of that classifier, in the trainer's process."""
    no_answer_reward: float | None = None
    """The reward of a response with no final answer. By default it is a cluster of its own."""
    min_top_share: float = Field(0.0, ge=0, le=1)
    """Every answer gets 0 if the group's largest cluster has a smaller share."""
    reject_echo: bool = False
    """An answer that repeats the question gets 0. Not for questions that list their possible answers."""

    @model_validator(mode="after")
    def _reject_unused_options(self) -> Self:
        for name in sorted(self.model_fields_set):
            # In a mixture the judge's options may be another reward's, so only the others can be rejected.
            if name.startswith("entailment_") and self.equivalence != "entailment":
                raise ValueError(f"urlvr.{name} does nothing here. Set ++urlvr.equivalence=entailment, or remove it")
            if name.startswith("judge_") and "equivalence" not in self.model_fields_set:
                raise ValueError(f"urlvr.{name} is set, so choose a comparison: ++urlvr.equivalence=judge, or key")
        if self.has_judge() and self.judge_soft:
            raise ValueError("urlvr.judge_soft allows one round of questions, and clustering takes several. Remove it")
        return self

    @property
    def prompt(self) -> str:
        return self.get_prompt(PROMPT, ["first"], ["second"])

    def has_judge(self) -> bool:
        return self.equivalence == "judge"

    def count_judge_input_tokens(self, limits: RunLimits) -> int:
        return len(self.prompt.encode()) + limits.prompt_length + 2 * min(limits.response_length, _ANSWER_TOKENS)

    def check_limits(self, limits: RunLimits) -> None:
        super().check_limits(limits)
        if self.equivalence == "entailment":
            entailment.get_entailment_label(self.entailment_model)


@batch_reward("semantic_cluster", options=ClusterOptions, scope="answers", family="Ensemble")
def compute_cluster_rewards(groups: Sequence[Group], options: ClusterOptions, context: Context) -> Result:
    """The share of the group's responses whose answer means the same."""
    judge = Judge(options, context) if options.has_judge() else None

    def compare_answers(cases: Sequence[tuple[str, str, str]]) -> Sequence[bool]:
        if judge is None:
            return entailment.check_mutual_entailment(options.entailment_model, options.entailment_device, cases)
        placeholders = [dict(zip(("question", "first", "second"), case, strict=True)) for case in cases]
        return [verdict is not None and verdict > 0.5 for verdict in judge.score_cases(options.prompt, placeholders)]

    clusters = [{key: key for key in tally(group.voters)} for group in groups]
    if options.equivalence != "key":
        clusters = cluster_answers(groups, compare_answers)
    scores = [_compute_shares(*pair, options) for pair in zip(groups, clusters, strict=True)]
    metrics = {"clusters": fmean(len(set(representatives.values())) for representatives in clusters)}
    return Result(scores, {**metrics, **(judge.metrics if judge else {})})


def cluster_answers(groups: Sequence[Group], compare_answers: AnswerComparator) -> list[dict[str, str]]:
    """Return, for each group, the key of each answer's representative: the first equivalent answer.

    Each round starts one cluster in every group and compares all remaining answers with it, to give the model batches.
    """
    pending: list[dict[str, str]] = [{} for _ in groups]
    for group, texts in zip(groups, pending, strict=True):
        for voter in group.voters:
            if voter.key is not None:
                texts.setdefault(voter.key, voter.answer or "")
    clusters: list[dict[str, str]] = [{} for _ in groups]
    while any(pending):
        candidate_pairs, cases = [], []
        for index, texts in enumerate(pending):
            if texts:
                representative = next(iter(texts))
                clusters[index][representative], first = representative, texts.pop(representative)
                candidate_pairs += [(index, representative, key) for key in texts]
                cases += [(groups[index].question, first, second) for second in texts.values()]
        for (index, representative, key), is_equivalent in zip(
            candidate_pairs, compare_answers(cases) if cases else [], strict=True
        ):
            if is_equivalent:
                clusters[index][key] = representative
                del pending[index][key]
    return clusters


def _compute_shares(group: Group, clusters: dict[str, str], options: ClusterOptions) -> list[float]:
    sizes = Counter(clusters[voter.key] for voter in group.voters if voter.key is not None)
    total = len(group.voters)
    is_below_minimum = max(sizes.values(), default=0) / total < options.min_top_share

    def compute_share(rollout: Rollout) -> float:
        if rollout.key is None:
            return (not is_below_minimum) / total if options.no_answer_reward is None else options.no_answer_reward
        if is_below_minimum or (options.reject_echo and _is_echo(rollout.answer or "", group.question)):
            return 0.0
        return sizes[clusters[rollout.key]] / total

    return [compute_share(rollout) for rollout in group.rollouts]


def _is_echo(answer: str, question: str) -> bool:
    from rouge_score.rouge_scorer import RougeScorer

    if answer.casefold() in question.casefold():
        return True
    return RougeScorer(["rougeL"]).score(question, answer)["rougeL"].precision > _ECHO_PRECISION
