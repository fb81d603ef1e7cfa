import math

import numpy as np
import pytest

from verl_urlvr import Group, Result, Rollout
from verl_urlvr.errors import RunError
from verl_urlvr.rewards.validation import validate_result


def make_group(token_count=1):
    return Group(id="g", rollouts=[Rollout(index=index, text="", token_ids=[0] * token_count) for index in range(2)])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "must return a Result"),
        ([[1.0, 0.0]], "must return a Result"),
        (Result(None), "one score for each rollout"),
        (Result([None]), "one score for each rollout"),
        (Result([1.0]), "one score for each rollout"),
        (Result([[1.0]]), "one score for each rollout"),
        (Result([[1.0, None]]), "one score for each rollout"),
        (Result([["1", "0"]]), "one score for each rollout"),
        (Result([{0: 1.0, 1: 0.0}]), "one score for each rollout"),
        (Result([np.zeros((2, 3))]), "one score for each rollout"),
        (Result([[math.nan, 0.0]]), "finite in float32"),
        (Result([[-math.inf, 0.0]]), "finite in float32"),
        (Result([[3.5e38, 0.0]]), "finite in float32"),
        (Result([[10**400, 0]]), "finite in float32"),
        (Result([[3e19, 0.0]]), "overflows float32"),
        (Result([[3e38, 3e38]]), "overflows float32"),
    ],
)
def test_invalid_result_error_names_reward(result, message):
    with pytest.raises(RunError, match=f"The reward mine .*{message}"):
        validate_result("mine", [make_group()], result)


@pytest.mark.parametrize("seed", range(20))
def test_accepted_scores_have_finite_float32_variance(seed):
    generator = np.random.default_rng(seed)
    token_count = int(generator.integers(1, 10_000))
    scores = generator.normal(size=2) * 10 ** generator.uniform(15, 20)
    with np.errstate(over="ignore"):
        is_finite = np.isfinite(np.repeat(scores, token_count).astype(np.float32).var())
    if is_finite:
        validate_result("mine", [make_group(token_count)], Result([scores]))
    else:
        with pytest.raises(RunError, match="overflows float32"):
            validate_result("mine", [make_group(token_count)], Result([scores]))
