"""Rewards for responses that are already written, outside training."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from verl_urlvr import presets
from verl_urlvr.answers.reasoning import find_prompt_opening, infer_prompt_opening
from verl_urlvr.checkers.registry import has_verbatim_answer
from verl_urlvr.data.labels import convert_label
from verl_urlvr.data.problem import problem_id
from verl_urlvr.errors import ConfigError, DataError, MissingInputError
from verl_urlvr.methods import rephrased_views
from verl_urlvr.rewards import Generation, Group, Prompt, Result, registry
from verl_urlvr.rewards.answer_options import NO_ANSWER_HINT
from verl_urlvr.rewards.contract import DEFAULT_SAMPLING
from verl_urlvr.rewards.method import TEACHER_PREFIX, Method
from verl_urlvr.rewards.voting import tally, winner
from verl_urlvr.scoring.completions import Completion, completion_to_text, is_completion
from verl_urlvr.utils.logs import logger

if TYPE_CHECKING:
    from verl_urlvr.local.policy import LocalPolicy

# Even, so that a problem's two views stay together.
_BATCH_SIZE = 32
_REPHRASED_RESPONSES = "rephrased_responses"


@dataclass(frozen=True, kw_only=True)
class ScoringInput:
    """One problem's responses. `prompt` is the text that the model saw, where that is known; else `question` serves."""

    id: str
    responses: Sequence[str]
    question: str = ""
    prompt: str | None = None
    label: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoringResult:
    """`skipped` says that training would exclude these responses from the loss."""

    problem: ScoringInput
    group: Group
    rewards: list[float]
    skipped: bool = False


class Majority(NamedTuple):
    """A group's most common answer, as its first voter wrote it, and its share of all responses, answered or not."""

    answer: str | None
    share: float


class Scorer:
    """`method` is a reward or a preset, `options` are those of `urlvr.*`. Every response given votes and is scored."""

    def __init__(
        self, method: str, options: Mapping[str, Any], model: str | None = None, temperature: float = 1.0
    ) -> None:
        if options.get("file"):
            registry.load_file(options["file"])
        name, preset_options = presets.resolve_method(method)
        self.method = Method(name, {**preset_options, **options})
        self.method.transform = self.method.loss = None  # There is no update here, so their inputs are not needed.
        if not temperature > 0:
            raise ConfigError(f"temperature={temperature} must be above 0. Set it to that of the responses.")
        self.temperature = temperature
        self.policy: LocalPolicy | None = None
        if self.method.statistics or self.method.uses_policy:
            if model is None:
                raise MissingInputError(f"{method} uses a model here. Name one with --model, or model=.")
            from verl_urlvr.local import policy

            self.policy = policy.LocalPolicy(model, seed=self.method.options.seed)

    def score_problems(self, problems: Sequence[ScoringInput]) -> Iterator[ScoringResult]:
        """Score a few problems at a time, so that memory does not grow with their number."""
        # Without training, both kinds of teacher equal the policy.
        teacher = self.policy and self.policy.copy_with_template_kwargs(
            self.method.options.teacher.chat_template_kwargs
        )
        sampling = dataclasses.replace(DEFAULT_SAMPLING, temperature=self.temperature)
        context = self.method.build_context(policy=self.policy, teacher=teacher, sampling=sampling)
        # Numbered, since users' ids may repeat.
        entries = [(str(index), problem) for index, problem in enumerate(problems)]
        if column := rephrased_views.get_rephrasing_column(self.method):
            entries = list(_iterate_views(problems, column))
        # Where all responses to a problem are truncated, only the other problems show what the template opened.
        openings = Counter(infer_prompt_opening(problem.responses) for problem in problems)
        common_opening = max(filter(None, openings), key=openings.__getitem__, default="")
        default_opening = common_opening if 2 * openings[common_opening] >= len(problems) else ""
        lacks_answers = any(problem.responses for problem in problems)
        for start in range(0, len(entries), _BATCH_SIZE):
            batch = entries[start : start + _BATCH_SIZE]
            groups = [
                self._build_group(group_id, problem, default_opening)
                for group_id, problem in batch
                if problem.responses
            ]
            labels = {group_id: problem.label for group_id, problem in batch}
            result = self.method.score_groups(groups, labels, context) if groups else Result([])
            lacks_answers = lacks_answers and self.method.lacks_answers(groups, result.scores)
            if lacks_answers and start + _BATCH_SIZE >= len(entries):
                logger.warning(f"No response has an answer, so {self.method.name} gives no signal. {NO_ANSWER_HINT}")
            group_scores = zip(groups, result.scores, strict=True)
            for group_id, problem in batch:
                group, scores = next(group_scores) if problem.responses else (Group(id=group_id, rollouts=[]), [])
                yield ScoringResult(problem, group, [float(value) for value in scores], group_id in result.skipped)

    def _build_group(self, group_id: str, problem: ScoringInput, default_opening: str) -> Group:
        policy, prompt_ids = self.policy, []
        responses = [Generation(text) for text in problem.responses]
        if policy:
            prompt_ids = self._encode_prompt(policy, problem)
            # A response that ended was trained on with its EOS token.
            encoded = policy.tokenizer(list(problem.responses), add_special_tokens=False, verbose=False)["input_ids"]
            token_ids = ([*ids, policy.tokenizer.eos_token_id] for ids in encoded)
            responses = [Generation(text, token_ids=next(token_ids)) for text in problem.responses]
        parser = self.method.build_parser(policy and policy.tokenizer, is_verbatim=has_verbatim_answer(problem.columns))
        prompt_text = policy.tokenizer.decode(prompt_ids) if policy else problem.prompt or problem.question
        if not find_prompt_opening(prompt_text):
            prompt_text += infer_prompt_opening(problem.responses) or default_opening
        rollouts = parser.parse_responses(responses, prompt_end=prompt_text, question=problem.question)
        if policy and (names := self.method.statistics):
            distinct = {rollout.text: rollout.token_ids for rollout in rollouts}
            rows = (policy.compute_statistics(prompt_ids, ids, names, self.temperature) for ids in distinct.values())
            statistics = dict(zip(distinct, rows, strict=True))
            for values in statistics.values():
                values.update({TEACHER_PREFIX + name: values[name] for name in self.method.teacher_statistics})
            rollouts = [dataclasses.replace(rollout, statistics=statistics[rollout.text]) for rollout in rollouts]
        question, messages = problem.question, [{"role": "user", "content": problem.question}]
        prompt = Prompt(messages=messages, question=question, problem_id=problem_id(question), columns=problem.columns)
        return Group.from_prompt(prompt, id=group_id, rollouts=rollouts, prompt_ids=prompt_ids)

    def _encode_prompt(self, policy: "LocalPolicy", problem: ScoringInput) -> list[int]:
        if problem.prompt:
            return policy.tokenizer(problem.prompt, verbose=False)["input_ids"]
        if not problem.question:
            raise MissingInputError(f"{self.method.name} needs the problem that the responses answer. Give its text.")
        return policy.encode_messages([{"role": "user", "content": problem.question}])


def _iterate_views(problems: Sequence[ScoringInput], column: str) -> Iterator[tuple[str, ScoringInput]]:
    """Yield each problem, then its other view, which is in its row or, as in verl's dumps, under the paired id."""
    by_id = {problem.id: problem for problem in problems}
    for index, problem in enumerate(problems):
        other = by_id.get(rephrased_views.get_other_view_id(problem.id))
        if (texts := problem.columns.get(_REPHRASED_RESPONSES)) is not None:
            if not isinstance(texts, list | tuple) or not all(text is None or isinstance(text, str) for text in texts):
                raise DataError(f"{_REPHRASED_RESPONSES} must be a list of texts, not {texts!r:.80}.")
            question = next(iter(rephrased_views.get_rephrasings(problem.columns, column)), problem.question)
            responses, name = [text or "" for text in texts], rephrased_views.get_other_view_id(problem.id)
            other = dataclasses.replace(problem, id=name, responses=responses, question=question, prompt=None)
        elif other is None:
            raise MissingInputError(
                f"This reward compares two sets of responses, and the problem {problem.id!r} has one. Put "
                f"those to the rephrased question in the column {_REPHRASED_RESPONSES}, or use the dumps of a run."
            )
        elif problem.id.endswith(rephrased_views.SUFFIX):
            continue
        yield str(index), problem
        yield rephrased_views.get_other_view_id(str(index)), other


@overload
def score(method: str, responses: Iterable[Completion], **arguments: Any) -> list[float]: ...
@overload
def score(method: str, responses: Iterable[Sequence[Completion]], **arguments: Any) -> list[list[float]]: ...
def score(
    method: str,
    responses: Iterable[Any],
    *,
    question: str | Sequence[str] = "",
    label: Any = None,
    columns: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    model: str | None = None,
    temperature: float = 1.0,
    **options: Any,
) -> list[float] | list[list[float]]:
    r"""Return the reward of each of one problem's responses.

    >>> score("majority_vote", [r"\boxed{0.5}", r"\boxed{\frac12}", r"\boxed{2}", "no idea"])
    [1.0, 1.0, 0.0, 0.0]

    Args:
        method: A reward or a preset.
        responses: The responses to one problem, each a text, a chat message or a list of chat messages. Or a batch: a
            list of such lists, for which `question`, `label` and `columns` may be lists with an item per problem.
        question: The problem, for rewards that read it or use a model.
        label: The correct answer, or `{"any_of": [...]}` if several are. Only a reward that trains on labels sees it.
        columns: Further data on the problem, for rewards that declare it.
        model: A directory or Hugging Face name, for rewards that need one. Only then is torch imported.
        temperature: The one that the responses were sampled at, for token statistics.
        options: As under `urlvr.*`.

    Returns:
        One reward per response; for a batch, one such list per problem.

    Raises:
        ConfigError: `method` or an option is unknown or invalid.
        DataError: `responses` has another structure, or a list of a batch has the wrong length.
        MissingInputError: The reward needs an argument that was not given.
    """
    items = _list_responses(responses)
    is_batch = not all(map(is_completion, items))
    if is_batch:
        arguments = {"question": question, "label": label, "columns": columns}
        values = [_broadcast_argument(name, value, len(items)) for name, value in arguments.items()]
        problems = [_build_input(*row) for row in zip(items, *values, strict=True)]
    else:
        problems = [_build_input(items, question, label, columns)]
    rewards = [result.rewards for result in Scorer(method, options, model, temperature).score_problems(problems)]
    if not is_batch:
        return rewards[0]
    return rewards[:: len(rewards) // len(problems)]  # A reward with two views yields two results per problem.


def find_majority(responses: Iterable[Completion], *, question: str = "", **options: Any) -> Majority:
    r"""Return the majority answer of one problem's responses, and its share of them. A tie goes to the first.

    >>> find_majority([r"\boxed{0.5}", r"\boxed{\frac12}", r"\boxed{2}", "no idea"])
    Majority(answer='0.5', share=0.5)

    Args:
        responses: Texts, chat messages or lists of chat messages.
        question: The problem. If it lists options, the answer is a letter.
        options: `answer_type`, `answer_form` and `answer_pattern`, as under `urlvr.*`.

    Returns:
        The answer and its share, or None and 0 if no response has an answer.

    Raises:
        ConfigError: An option is unknown or invalid.
        DataError: `responses` has another structure.
    """
    (result,) = Scorer("majority_vote", options).score_problems([_build_input(responses, question, None, None)])
    rollouts = result.group.rollouts
    votes = tally(rollouts)
    if (key := winner(votes)) is None:
        return Majority(None, 0.0)
    return Majority(next(rollout.answer for rollout in rollouts if rollout.key == key), votes[key] / len(rollouts))


def _list_responses(responses: Any) -> list[Any]:
    if isinstance(responses, str | Mapping) or not isinstance(responses, Iterable):
        raise DataError(f"responses must be a list of texts or chat completions, not {responses!r:.80}.")
    return list(responses)


def _broadcast_argument(name: str, value: Any, problem_count: int) -> Sequence[Any]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return [value] * problem_count
    if len(values := list(value)) != problem_count:
        raise DataError(f"{name} has {len(values)} items, but responses has {problem_count} problems. Give one each.")
    return values


def _build_input(responses: Any, question: Any, label: Any, columns: Any) -> ScoringInput:
    if not isinstance(question, str):
        raise DataError(f"question must be the text of one problem, not {question!r:.80}.")
    texts = list(map(completion_to_text, _list_responses(responses)))
    return ScoringInput(id="", responses=texts, question=question, label=convert_label(label), columns=columns or {})
