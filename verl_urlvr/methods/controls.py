"""Controls to compare a method with: supervision, noise, and the format alone."""

import random
from collections.abc import Sequence

from verl_urlvr.errors import MissingInputError
from verl_urlvr.rewards import Context, Group, LabelledGroup, Options, Result, Rollout, batch_reward, reward
from verl_urlvr.rewards.answer_options import GradingOptions


@reward("ground_truth", needs=["label"], options=GradingOptions, scope="rollout", family="Controls")
def compute_label_rewards(group: LabelledGroup, options: GradingOptions) -> list[float]:
    """1 if the answer matches the label, otherwise 0: the supervised baseline."""
    if group.label is None:
        raise MissingInputError(
            f"ground_truth needs a label for every problem, and {group.question[:80]!r} has none. "
            "Add it, or use a label-free reward."
        )
    return list(map(float, options.grade_rollouts(group.rollouts, group.label, group.question)))


@batch_reward("random", scope="rollout", family="Controls")
def compute_random_rewards(groups: Sequence[Group], options: Options, context: Context) -> Result:
    """1 or 0 by a fair coin, whatever the response."""

    def sample_score(group: Group, rollout: Rollout) -> float:
        # Seeded by content, not by position, so that neither row order nor a resume matters.
        seed = repr((context.seed, context.step, group.question or rollout.text, rollout.index))
        return float(random.Random(seed).random() < 0.5)

    return Result([[sample_score(group, rollout) for rollout in group.rollouts] for group in groups])


@reward("format", scope="rollout", family="Controls")
def compute_format_rewards(group: Group) -> list[float]:
    """1 if the response has a final answer, correct or not, otherwise 0."""
    return [float(rollout.answer is not None) for rollout in group.rollouts]
