"""Self-verification: the policy, its teacher or another model judges each answer."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import model_validator

from verl_urlvr.checkers import registry
from verl_urlvr.errors import MissingInputError
from verl_urlvr.judges import VERDICT_INSTRUCTION, Judge, JudgeOptions, build_neutral_result
from verl_urlvr.judges.verdicts import find_placeholders
from verl_urlvr.rewards import Context, Group, Result, Rollout, RunLimits, batch_reward
from verl_urlvr.rewards.contract import ModelChoice, TeacherKind

MATHEMATICS_PROMPT = f"""Someone has attempted a mathematics problem. Decide whether their final answer is right.

<problem>
{{question}}
</problem>

<response>
{{response}}
</response>

Their final answer is: {{answer}}

Do not take their word for anything. Test the answer against every condition of the problem, by putting it back in \
where you can and by redoing the calculation where you cannot. {VERDICT_INSTRUCTION}"""

# The answer is part of the response, and a prompt may show it a second time.
_ANSWER_TOKENS = 256


class SelfVerifyOptions(JudgeOptions):
    judge: ModelChoice = "policy"
    """Without `judge_url`, the model that judges: the policy, the initial model (frozen), or a moving average."""
    judge_sees: Literal["response", "answer"] = "response"
    """The value of {response}: all of it, or only the final answer, so that equal answers share one verdict."""
    judge_shares: Literal["value", "text"] = "value"
    """How such answers are compared. Problems with a checker always use text, since there the form matters."""

    @model_validator(mode="after")
    def _validate_judge(self) -> Self:
        if self.judge_url and self.judge != "policy" and "judge" in self.model_fields_set:
            raise ValueError(f"urlvr.judge={self.judge} and urlvr.judge_url both select the judge. Remove one")
        return self

    def get_teacher_kind(self) -> TeacherKind | None:
        return None if self.judge_url or self.judge == "policy" else self.judge

    def get_optional_columns(self) -> set[str]:
        return registry.get_checker_columns()

    def is_grounded(self) -> bool:
        return self.judge_url is not None or self.judge == "frozen"  # The other judges drift with training.

    def get_checker_prompt(self, checker: registry.Checker | None) -> str:
        return self.get_prompt((checker and checker.judge_prompt) or MATHEMATICS_PROMPT, ["response", "answer"])

    def count_judge_input_tokens(self, limits: RunLimits) -> int:
        def count_max_tokens(prompt: str) -> int:
            response_count = prompt.count("{response}")
            answer_tokens = prompt.count("{answer}") * min(limits.response_length, _ANSWER_TOKENS)
            response_tokens = max(1, response_count) * limits.response_length + answer_tokens * bool(response_count)
            return len(prompt.encode()) + prompt.count("{question}") * limits.prompt_length + response_tokens

        return max(count_max_tokens(self.get_checker_prompt(checker)) for checker in (None, *registry.list_checkers()))


@batch_reward("self_verify", options=SelfVerifyOptions, family="External")
def compute_verdict_rewards(groups: Sequence[Group], options: SelfVerifyOptions, context: Context) -> Result:
    """1 if the policy or its teacher, as a judge in a fresh turn, accepts the answer, otherwise 0."""
    prompts, cases = [], []
    for group in groups:
        checker = registry.find_checker(group.columns)
        prompt = options.get_checker_prompt(checker)
        if not group.question and "question" in find_placeholders(prompt):
            raise MissingInputError("self_verify needs the problem that the responses answer. Give its text.")
        shows_response = options.judge_sees == "response" and "response" in find_placeholders(prompt)
        # In Countdown 2*3 and 6 have one value, and only one of them can be correct.
        by_value = options.judge_shares == "value" and checker is None
        first_answers: dict[str | None, str] = {}
        for rollout in sorted(filter(_has_answer, group.rollouts), key=lambda rollout: rollout.index):
            first_answers.setdefault(_get_verdict_key(rollout, by_value), str(rollout.answer))
        for rollout in filter(_has_answer, group.rollouts):
            answer = str(rollout.answer) if shows_response else first_answers[_get_verdict_key(rollout, by_value)]
            response = rollout.text if shows_response else answer
            cases.append({"question": group.question, "answer": answer, "response": response})
            prompts.append(prompt)
    judge = Judge(options, context)
    verdicts = iter(judge.score_cases(prompts, cases))
    scores = [[next(verdicts) if _has_answer(rollout) else 0.0 for rollout in group.rollouts] for group in groups]
    return build_neutral_result(groups, scores, judge.metrics)


def _has_answer(rollout: Rollout) -> bool:
    return rollout.answer is not None


def _get_verdict_key(rollout: Rollout, by_value: bool) -> str | None:
    return rollout.key if by_value and rollout.key else " ".join(str(rollout.answer).split())
