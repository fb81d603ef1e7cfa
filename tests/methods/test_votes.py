"""SRT's options, Co-Reward and the advantage transforms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_urlvr import score
from verl_urlvr.errors import ConfigError, DataError, MissingInputError
from verl_urlvr.methods import rephrased_views
from verl_urlvr.rewards import Context, Group, LabelledGroup, Prompt, Rollout
from verl_urlvr.rewards.method import Method


def build_group(name, keys):
    """A character per answer; a dash for none."""
    answers = [None if key == "-" else key for key in keys]
    return Group(id=name, rollouts=[Rollout(index=i, text="", answer=key, key=key) for i, key in enumerate(answers)])


def score_groups(name, groups, labels=None, **options):
    return Method(name, options).score_groups([build_group(*item) for item in groups.items()], labels or {}, Context())


def box_answers(*answers):
    return ["no idea" if answer is None else rf"\boxed{{{answer}}}" for answer in answers]


def test_soft_reward_is_share_of_answered():
    assert score("srt", box_answers(3, 3, "6/2", 5, None), soft=True) == [0.75, 0.75, 0.75, 0.25, 0]


def test_prompts_below_threshold_or_without_answer_are_skipped():
    groups = {"at": "aaabb--", "below": "aabc", "silent": "--"}
    result = score_groups("majority_vote", groups, min_agreement=0.6)
    assert result.scores == [[1, 1, 1, 0, 0, 0, 0], [0] * 4, [0, 0]]
    assert (result.skipped, result.metrics["skipped_rate"]) == ({"below", "silent"}, 2 / 3)
    assert score_groups("majority_vote", groups, min_agreement=0).skipped == {"silent"}
    assert score_groups("majority_vote", groups).skipped == set()


@pytest.mark.parametrize(("fraction", "skipped"), [(0.01, "bcd"), (0.25, "bcd"), (0.5, "d"), (0.75, "d"), (1, "")])
def test_keep_top_ranks_by_agreement_and_keeps_ties(fraction, skipped):
    groups = {"d": "wxyz", "b": "xxxy", "a": "xxxx", "c": "yyyx"}
    assert score_groups("majority_vote", groups, keep_top=fraction).skipped == set(skipped)


def test_labelled_and_unlabelled_prompts_share_batch():
    groups, labels = {"labelled": "1123", "free": "1112", "unsure": "1123"}, {"labelled": "2.0", "free": None}
    result = score_groups("majority_vote", groups, labels, use_labels=True, min_agreement=0.6)
    assert result.scores == [[0, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]]
    assert (result.skipped, result.metrics["labelled_rate"]) == ({"unsure"}, 1 / 3)


@pytest.mark.parametrize("options", [{}, {"soft": True, "min_agreement": 0.5, "keep_top": 0.5}])
def test_vote_gets_no_label_without_use_labels(options):
    (part,) = Method("majority_vote", options).parts
    assert not part.needs
    assert not isinstance(part._restrict_group(build_group("g", "112"), {"g": "2"}), LabelledGroup)
    assert score("srt", box_answers(1, 1, 2), label="2", **options) == score("srt", box_answers(1, 1, 2), **options)


def test_co_reward_worked_example():
    original, rephrased = box_answers(4, 4, 4, 6), box_answers(6, 6, 4, None)
    assert score("co_reward", original, columns={"rephrased_responses": rephrased}) == [0, 0, 0, 1]
    assert score("co_reward", rephrased, columns={"rephrased_responses": original}) == [0, 0, 1, 0]
    assert score("rephrased_vote", original, columns={"rephrased_responses": rephrased}) == [1, 1, 1, 1]


def test_views_pair_by_id_and_unpaired_view_is_skipped():
    groups = {"b-rephrased": "--", "a": "xxy", "c": "xxy", "b": "xy", "a-rephrased": "xy-"}
    result = score_groups("rephrased_vote", groups)
    assert result.scores == [[0, 0], [2, 2, 0], [0, 0, 0], [1, 0], [2, 0, 0]]
    assert result.skipped == {"c"}
    assert (result.targets["b"], result.targets["b-rephrased"], result.metrics["view_agreement"]) == (None, "x", 0.4)


def test_single_view_offline_is_rejected():
    with pytest.raises(MissingInputError, match="column rephrased_responses"):
        score("rephrased_vote", box_answers(1, 2))
    with pytest.raises(DataError, match="list of texts"):
        score("rephrased_vote", box_answers(1, 2), columns={"rephrased_responses": "1"})


def rephrase_messages(messages, question, rephrasing):
    prompt = Prompt(messages=messages, question=question, columns={"rephrased": rephrasing})
    return rephrased_views.build_rephrased_prompts(prompt, "rephrased")[0].messages


def test_rephrasing_replaces_question_and_keeps_instructions():
    messages = [{"role": "system", "content": "Why?"}, {"role": "user", "content": r"Why? Use \boxed{}."}]
    assert rephrase_messages(messages, "Why?", r"How \1?") == [
        messages[0],
        {"role": "user", "content": r"How \1? Use \boxed{}."},
    ]
    assert messages[1]["content"].startswith("Why?")
    assert rephrased_views.get_rephrasings({"r": [" a ", None, " "]}, "r") == ["a"]
    with pytest.raises(DataError, match="no user turn"):
        rephrase_messages(messages, "When?", "How?")
    with pytest.raises(DataError, match="Give a rephrased question"):
        rephrased_views.get_rephrasings({"r": {"text": "a"}}, "r")


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("abc-", min_size=1, max_size=6), min_size=4, max_size=4), st.permutations(range(4)))
def test_group_order_changes_nothing(keys, order):
    items = list(zip(["p", "p-rephrased", "q", "q-rephrased"], keys, strict=True))
    for name, options in [("majority_vote", {"keep_top": 0.5, "soft": True}), ("rephrased_vote", {})]:
        first, second = (
            score_groups(name, dict(items), **options),
            score_groups(name, dict(items[i] for i in order), **options),
        )
        assert ([first.scores[i] for i in order], first.skipped) == (second.scores, second.skipped)


def apply_transform(name, advantages, entropies=(0, 0, 0, 0), **options):
    rollouts = [Rollout(index=0, text="", statistics={"entropy": np.array([0, 2 * h])}) for h in entropies]
    transform = Method("format", {"advantage": name, **options}).transform
    return [
        row[0]
        for row in transform.transform_advantages([np.full(2, a) for a in advantages], Group(id="", rollouts=rollouts))
    ]


def test_advantage_transforms():
    advantages = [0.5, 0.5, 0.5, -1.5]
    assert apply_transform("entropy_scale", advantages, [0.2, 0.45, 0.55, 0.8]) == pytest.approx(
        [0.6, 0.55, 0.45, -1.2]
    )
    assert apply_transform("entropy_scale", advantages) == advantages
    assert apply_transform("clip", [5.5, 0.5, -2.5, -2]) == [2, 0.5, -2, -2]
    assert apply_transform("shift", advantages) == pytest.approx([0.6, 0.6, 0.6, -1.4])
    with pytest.raises(ConfigError, match=r"option of urlvr\.advantage=clip"):
        apply_transform("shift", advantages, advantage_limit=1)
