import random

import pytest
from methods.group_builders import box_answers, build_group, parse_answers, sample_answers, score_step
from methods.voting_references import find_harmonic_label, score_matches

from verl_urlvr import Prompt, score
from verl_urlvr.errors import MissingInputError
from verl_urlvr.methods.self_harmony import build_restating_prompt
from verl_urlvr.rewards.method import Method


def score_views(original, restated):
    groups = [build_group(restated, id="0-rephrased"), build_group(original)]
    return score_step(Method("harmonic_vote"), groups)


@pytest.mark.parametrize(
    ("original", "restated", "expected"),
    [("aaaaabbb", "abbbcccc", "b"), ("aaaabbb", "aaaabbbbbb", "b"), ("ab", "ba", "a"), ("aa-", "bb-", None)],
)
def test_worked_examples(original, restated, expected):
    assert set(score_views(parse_answers(original), parse_answers(restated)).targets.values()) == {expected}


def test_rewards_equal_reference():
    rng = random.Random(0)
    for _ in range(200):
        original, restated = (sample_answers(rng, rng.randint(2, 10)) for _ in range(2))
        label = find_harmonic_label(original, restated)
        assert score_views(original, restated).scores == [score_matches(view, label) for view in (restated, original)]


@pytest.mark.parametrize("group_id", ["0", "0-rephrased"])
def test_view_without_its_pair_is_skipped(group_id):
    result = score_step(Method("harmonic_vote"), [build_group(parse_answers("aab"), id=group_id)])
    assert (result.scores, result.skipped) == ([[0, 0, 0]], {group_id})


def test_instruction_extends_existing_system_message():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    prompt = build_restating_prompt(Prompt(messages=messages), "Restate.")
    assert [message["content"] for message in prompt.messages] == ["Be brief.\n\nRestate.", "Why?"]
    assert messages[0]["content"] == "Be brief."


def test_offline_score_needs_both_views_and_merges_omitted_units():
    columns = {"rephrased_responses": box_answers(r"5\text{ kg}", r"5\text{ kg}", 9)}
    assert score("self_harmony", box_answers(9, 5, 5), columns=columns) == [0, 1, 1]
    with pytest.raises(MissingInputError, match="rephrased_responses"):
        score("self_harmony", box_answers(9, 5, 5))
