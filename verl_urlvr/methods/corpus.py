"""Rewards from unlabelled text, on the tasks that `urlvr prepare --task` makes."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pydantic import PositiveInt

from verl_urlvr.checkers.next_token import NEXT_TOKEN_COLUMNS, extract_prediction, is_correct_prediction
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.judges import VERDICT_INSTRUCTION, Judge, JudgeOptions, build_neutral_result
from verl_urlvr.rewards import Context, Group, Options, Result, RunLimits, batch_reward, reward
from verl_urlvr.tasks.segments import REFERENCE_CHARS

SEGMENT_PROMPT = f"""Someone has predicted a sentence of a text. The reference is what the text really says from there.

<reference>
{{reference}}
</reference>

<prediction>
{{answer}}
</prediction>

The prediction is right if it is a whole sentence that means the same as the beginning of the reference. It may use \
other words, and may stop early. It is wrong if it adds or contradicts something, is too vague to tell, or matches \
only a later part. {VERDICT_INSTRUCTION}"""


@reward("next_token", columns=NEXT_TOKEN_COLUMNS, scope="rollout", family="External")
def compute_next_token_rewards(group: Group) -> list[float]:
    """1 if the prediction begins the true continuation and ends where one of its tokens does, otherwise 0."""
    continuation, boundaries = map(group.column, NEXT_TOKEN_COLUMNS)
    return [float(is_correct_prediction(rollout, continuation, boundaries)) for rollout in group.rollouts]


class SegmentOptions(JudgeOptions):
    @property
    def prompt(self) -> str:
        return self.get_prompt(SEGMENT_PROMPT, ["answer"], ["reference"])

    def count_judge_input_tokens(self, limits: RunLimits) -> int:
        context = limits.prompt_length * self.prompt.count("{question}")
        return len(self.prompt.encode()) + context + REFERENCE_CHARS + limits.response_length


@batch_reward("next_segment", columns=["continuation"], options=SegmentOptions, family="External")
def compute_next_segment_rewards(groups: Sequence[Group], options: SegmentOptions, context: Context) -> Result:
    """1 if a judge finds that the predicted sentence means the same as the start of the true text, otherwise 0."""
    predictions = [[" ".join((extract_prediction(r) or "").split()) for r in group.rollouts] for group in groups]
    cases = [
        {"question": group.question, "reference": group.column("continuation"), "answer": answer}
        for group, answers in zip(groups, predictions, strict=True)
        for answer in filter(None, answers)
    ]
    judge = Judge(options, context)
    verdicts = iter(judge.score_cases(options.prompt, cases))
    scores = [[next(verdicts) if answer else 0.0 for answer in answers] for answers in predictions]
    return build_neutral_result(groups, scores, judge.metrics)


class GainOptions(Options):
    gain_tokens: PositiveInt = 1
    """How many tokens of the true continuation are scored. The reward is their mean."""

    def check_limits(self, limits: RunLimits) -> None:
        token_count = limits.prompt_length + limits.response_length + self.gain_tokens
        if token_count > limits.context_length:
            raise ConfigError(
                f"A prompt, a thought and urlvr.gain_tokens={self.gain_tokens} take up to {token_count} tokens, and "
                f"the context holds {limits.context_length}. Decrease data.max_response_length."
            )


@batch_reward(
    "information_gain",
    needs=["score"],
    columns=["continuation"],
    options=GainOptions,
    scope="rollout",
    family="External",
)
def compute_information_gain(groups: Sequence[Group], options: GainOptions, context: Context) -> Result:
    """The log-probability of the true next token after the response, minus that with no response."""
    policy, pairs_by_group = context.policy, []
    for group in groups:
        target_ids = _encode_continuation(policy.tokenizer, group)[: options.gain_tokens]
        # Without its EOS token, after which the model expects a new document.
        thoughts = [r.token_ids if r.truncated else r.token_ids[:-1] for r in group.rollouts]
        pairs_by_group.append([((*group.prompt_ids, *map(int, thought)), target_ids) for thought in [(), *thoughts]])
    # Once each, so that equal thoughts get exactly equal rewards.
    pairs = list(dict.fromkeys(pair for row in pairs_by_group for pair in row))
    log_probs = {pair: float(row.mean(dtype=float)) for pair, row in zip(pairs, policy.log_probs(pairs), strict=True)}
    gains = [[log_probs[pair] - log_probs[baseline] for pair in rest] for baseline, *rest in pairs_by_group]
    return Result(gains, {"log_prob_without_thought": fmean(log_probs[row[0]] for row in pairs_by_group)})


def _encode_continuation(tokenizer: Any, group: Group) -> tuple[int, ...]:
    """Encode it after the preceding text, since on its own some tokenizers would give it a leading space."""
    preceding_text, continuation = group.question[-100:], group.column("continuation")
    texts = [preceding_text, preceding_text + continuation, continuation]
    start, joined, alone = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    tokens = joined[len(start) :] if joined[: len(start)] == start else alone
    if not tokens:
        raise DataError(f"The continuation of {group.question[-80:]!r} is empty. Remove that row.")
    return tuple(tokens)
