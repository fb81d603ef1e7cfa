"""The options that say how answers are read and graded."""

from collections.abc import Sequence
from typing import Literal

from verl_urlvr import answers
from verl_urlvr.answers.math_verify_grading import grade_response
from verl_urlvr.rewards.contract import Options, Rollout

NO_ANSWER_HINT = (
    "Ask for the answer in \\boxed{} in the prompt, or set urlvr.answer_type=text for short free-form responses, "
    "urlvr.answer_type=choice for multiple choice, or urlvr.answer_pattern to a regular expression that captures the "
    "answer. A response that ends inside its reasoning has no answer: increase data.max_response_length."
)


class GradingOptions(Options):
    answer_type: answers.AnswerType = "auto"
    """The kind of answer that the questions have, which determines the answers that are equivalent."""
    grader: Literal["urlvr", "math_verify"] = "urlvr"
    """What compares responses with labels: this package, or math-verify as in published evaluations."""

    def grade_rollouts(self, rollouts: Sequence[Rollout], label: str, question: str) -> list[bool]:
        """Return whether each of the `rollouts` of `question` is correct for `label`."""
        if self.grader == "math_verify":
            return [grade_response(rollout.text, label) for rollout in rollouts]
        texts = [rollout.answer for rollout in rollouts]
        return answers.grades(texts, label, answer_type=self.answer_type, question=question)
