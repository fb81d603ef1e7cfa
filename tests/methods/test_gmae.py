import random

import numpy as np
import pytest
from methods.group_builders import box_answers, build_group, parse_answers, sample_answers, score_step
from methods.voting_references import compute_gmae_step

from verl_urlvr import score
from verl_urlvr.rewards.method import Method


def test_worked_example():
    groups = [build_group(parse_answers("aabcbb"), 4)]
    unscaled = score_step(Method("expected_vote", {"rescale_advantages": False}), groups)
    assert unscaled.scores[0] == pytest.approx([0.45, 0.45, 0.8, 0])
    assert unscaled.advantages["0"] == pytest.approx([0.0515, 0.0515, 0.8110, -0.9140], abs=1e-4)
    scaled = score_step(Method("expected_vote"), groups)
    assert scaled.advantages["0"] == pytest.approx(1.6339 * np.array(unscaled.advantages["0"]), abs=1e-4)


def test_closed_forms_equal_enumeration():
    rng, method = random.Random(0), Method("expected_vote")
    for _ in range(60):
        size = rng.randint(2, 5)
        pools = [sample_answers(rng, size + rng.randint(0, 4)) for _ in range(3)]
        probabilities, advantages, scale = compute_gmae_step(pools, size)
        result = score_step(method, [build_group(pool, size, id=str(i)) for i, pool in enumerate(pools)])
        assert np.allclose(result.scores, probabilities, atol=1e-12)
        assert np.allclose(list(result.advantages.values()), advantages, atol=1e-9)
        assert result.metrics["advantage_scale"] == pytest.approx(scale)


@pytest.mark.parametrize("pool", ["abcdefgh", "aaaaaaaa", "--------"])
def test_symmetric_pool_has_exactly_zero_advantages_and_unit_scale(pool):
    result = score_step(Method("expected_vote"), [build_group(parse_answers(pool), 4)])
    assert (result.advantages["0"], result.metrics["advantage_scale"]) == ([0] * 4, 1)


def test_largest_pool_is_finite_and_unsupported_settings_are_rejected():
    result = score_step(Method("expected_vote"), [build_group(parse_answers("ab" * 20 + "a" + "-" * 471), 256)])
    assert 1 > result.scores[0][0] > result.scores[0][1] > 0.4
    assert sum(result.advantages["0"]) == pytest.approx(0, abs=1e-9)
    settings = {"urlvr.votes": 513, "algorithm.use_kl_in_reward": True, "urlvr.weights": {"expected_vote": 1}}
    errors = Method("expected_vote").parts[0].options.collect_config_errors(settings.get)
    assert {error.partition("=")[0] for error in errors} == settings.keys()


def test_offline_score_splits_ties():
    assert score("gmae", [*box_answers(1, 2, 1, 2, 3), ""]) == [0.5, 0.5, 0.5, 0.5, 0, 0]
