"""Co-rewarding-II (arXiv 2508.00410): the majority of a slowly updated teacher labels the policy's rollouts."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import PositiveInt

from verl_urlvr.methods.question_generation import sample_rollouts
from verl_urlvr.rewards import Context, Group, Options, Result, batch_reward
from verl_urlvr.rewards.voting import matches, merge_omitted_units, tally, winner


class TeacherVoteOptions(Options):
    teacher_votes: PositiveInt | None = None
    """Responses that the teacher samples for each prompt. By default as many as the policy's."""


@batch_reward("teacher_vote", needs=["teacher", "generate"], options=TeacherVoteOptions, family="Ensemble")
def compute_teacher_vote_rewards(groups: Sequence[Group], options: TeacherVoteOptions, context: Context) -> Result:
    """1 if the answer is the most common one among the teacher's own responses, otherwise 0."""
    vote_count = options.teacher_votes or max(len(group.rollouts) for group in groups)
    prompts = [group.prompt_ids for group in groups]
    teacher_groups = sample_rollouts(context.teacher, context.parser, prompts, vote_count, context.sampling)
    scores, targets, agreements = [], {}, []
    for group, teacher_rollouts in zip(groups, teacher_groups, strict=True):
        # The teacher's 5 labels the policy's 5 cm.
        merged = merge_omitted_units([*teacher_rollouts, *group.rollouts])
        target, rollouts = winner(tally(merged[:vote_count])), merged[vote_count:]
        scores.append(matches(rollouts, target))
        # For the metrics, the key under which the group itself knows that answer.
        targets[group.id] = next((r.key for r, score in zip(group.rollouts, scores[-1], strict=True) if score), target)
        agreements.append(target is not None and target == winner(tally(rollouts)))
    metrics = {
        "teacher_agreement": fmean(agreements),
        "teacher_no_answer_rate": fmean(r.key is None for rollouts in teacher_groups for r in rollouts),
    }
    return Result(scores, metrics, targets=targets)
