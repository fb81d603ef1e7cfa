"""An exact checker as the reward: checking an answer is far easier than finding it, and takes no label."""

from collections import Counter
from collections.abc import Sequence

from verl_urlvr.checkers import registry
from verl_urlvr.errors import DataError, MissingInputError
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, batch_reward


class CheckerOptions(Options):
    def get_optional_columns(self) -> set[str]:
        return registry.get_checker_columns()

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            if (checker := registry.find_checker(prompt.columns)) is None:
                raise DataError(registry.format_missing_checker_error(prompt.question))
            checker.check_problem(prompt.columns)


@batch_reward("verifier", options=CheckerOptions, scope="rollout", family="External")
def compute_checker_rewards(groups: Sequence[Group], options: CheckerOptions, context: Context) -> Result:
    """1 if the problem's exact checker accepts the answer, otherwise 0."""
    outcomes = []
    for group in groups:
        problem = {**group.columns, "question": group.question}
        checker = registry.find_checker(problem)
        if checker is None:
            raise MissingInputError(registry.format_missing_checker_error(group.question))
        outcomes.append([checker.check_answer(rollout.answer, problem) for rollout in group.rollouts])
    counts = Counter(outcome for row in outcomes for outcome in row)
    metrics = {f"checker/{name}_rate": counts[name] / max(1, counts.total()) for name in ("malformed", "limit")}
    return Result([[float(outcome == "correct") for outcome in row] for row in outcomes], metrics)
