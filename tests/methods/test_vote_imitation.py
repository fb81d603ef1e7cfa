import random
from collections import defaultdict

import pytest
from methods.group_builders import build_group, parse_answers, sample_answers, score_step
from methods.voting_references import compute_imitation_advantages

from verl_urlvr.errors import ConfigError
from verl_urlvr.rewards.method import Method


def score_visit(method, answers, size=None):
    return score_step(method, [build_group(parse_answers(answers), size)])


def test_agreeing_responses_get_margin_of_all_visits():
    method = Method("vote_imitation")
    assert score_visit(method, "aaab").advantages == {"0": [0.5, 0.5, 0.5, 0]}
    # 5 votes for a and 3 for b, although b ties within this visit.
    result = score_visit(method, "bbaa")
    assert (result.scores, result.advantages) == ([[0, 0, 1, 1]], {"0": [0, 0, 0.25, 0.25]})
    assert result.metrics["vote_margin"] == 0.25


@pytest.mark.parametrize(
    ("answers", "expected"), [("aaaa", [1, 1, 1, 1]), ("aabb", [0] * 4), ("----", [0] * 4), ("-a--", [0, 1, 0, 0])]
)
def test_unanimous_tied_and_answerless_groups(answers, expected):
    assert score_visit(Method("vote_imitation"), answers).advantages == {"0": expected}


@pytest.mark.parametrize(("exponent", "expected"), [(0, 1), (2, 0.25)])
def test_margin_exponent_with_extra_votes(exponent, expected):
    method = Method("vote_imitation", {"margin_exponent": exponent})
    assert score_visit(method, "baaa", size=2).advantages == {"0": [0, expected]}


def test_advantages_equal_recount_of_all_visits():
    rng, method, earlier_votes = random.Random(0), Method("vote_imitation"), defaultdict(list)
    for _ in range(30):
        batch = [(f"Question {rng.randrange(6)}", sample_answers(rng, 5)) for _ in range(4)]
        groups = [build_group(votes, 3, id=str(i), question=text) for i, (text, votes) in enumerate(batch)]
        advantages = score_step(method, groups).advantages
        for text, votes in batch:
            earlier_votes[text] += votes
        for index, (text, votes) in enumerate(batch):
            expected = compute_imitation_advantages(votes[:3], earlier_votes[text])
            assert advantages[str(index)] == pytest.approx(expected)


def test_negative_exponent_is_rejected():
    with pytest.raises(ConfigError, match="margin_exponent"):
        Method("vote_imitation", {"margin_exponent": -1})
