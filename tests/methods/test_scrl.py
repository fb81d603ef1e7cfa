import random

import pytest
from methods.group_builders import box_answers, build_group, parse_answers, sample_answers, score_step
from methods.voting_references import compute_scrl_rewards

from verl_urlvr import score
from verl_urlvr.errors import MissingInputError
from verl_urlvr.rewards.method import Method


def test_worked_example_counts_entropy_of_untrained_rollouts():
    pool = parse_answers("abcd-" + "a" * 7 + "b" * 4)
    entropies = [{"a": 0.4, "b": 0.6, "c": 0.9, "d": 0.3, None: 1.0}[answer] for answer in pool]
    result = score_step(Method("selective_vote"), [build_group(pool, 5, entropies=entropies)])
    assert result.scores[0] == pytest.approx([0.5125, -0.0075, -0.1, 0.0225, -1])
    assert result.metrics == {"positive_label_rate": 1, "negative_label_rate": 1}


@pytest.mark.parametrize(
    ("pool", "expected"), [("aaab----", "a"), ("aaabb---", None), ("aa------", None), ("--------", None)]
)
def test_share_threshold_is_inclusive_and_margin_is_strict(pool, expected):
    result = score_step(Method("selective_vote"), [build_group(parse_answers(pool), entropies=[0.1] * 8)])
    assert result.targets == {"0": expected}


def test_rewards_equal_exact_arithmetic():
    rng, method = random.Random(0), Method("selective_vote")
    for trial in range(200):
        pool = sample_answers(rng, rng.choice([8, 11, 16, 24]))
        entropies = [rng.random() if trial % 4 else 0.1 for _ in pool]
        result = score_step(method, [build_group(pool, 6, entropies=entropies)])
        assert result.scores[0] == pytest.approx(compute_scrl_rewards(pool, entropies)[:6], abs=1e-12)


def test_offline_score_requires_model():
    with pytest.raises(MissingInputError, match="--model"):
        score("scrl", box_answers(1, 2))
