import random
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_urlvr import score
from verl_urlvr.errors import ConfigError, DataError, MissingInputError
from verl_urlvr.rewards import Context, Group, Rollout
from verl_urlvr.rewards.method import Method


def box_answers(*answers):
    return ["I give up." if answer is None else rf"So \boxed{{{answer}}}." for answer in answers]


@pytest.mark.parametrize(
    ("answers", "rewards"),
    [
        ((3, 3, 3, 5, 8, None), [1, 1, 1, 0, 0, 0]),
        ((7, 2, 2, 7), [1, 0, 0, 1]),
        ((None, None, None, 4), [0, 0, 0, 1]),
        ((None, None), [0, 0]),
        (("", "", 1), [0, 0, 1]),
        ((2, "0.5", r"\frac{1}{2}"), [0, 1, 1]),
        ((), []),
    ],
)
def test_majority_vote(answers, rewards):
    assert score("majority_vote", box_answers(*answers)) == rewards


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([None, "a", "b", "c"]), min_size=2, max_size=12), st.integers(0, 99))
def test_extra_votes_count_in_any_order(keys, seed):
    rollouts = [Rollout(index=index, text="", answer=key, key=key) for index, key in enumerate(keys)]
    counts = Counter(filter(None, keys))
    majority = next((key for key in keys if key and counts[key] == max(counts.values())), None)
    random.Random(seed).shuffle(rollouts)
    group = Group(id="g", rollouts=rollouts[:2], extra_rollouts=rollouts[2:])
    (rewards,) = Method("majority_vote").score_groups([group], {}, Context()).scores
    assert rewards == [majority is not None and rollout.key == majority for rollout in rollouts[:2]]


def test_controls():
    responses = box_answers(3, 3, "5.0", None)
    assert score("format", responses) == [1, 1, 1, 0]
    assert score("ground_truth", responses, label=5) == [0, 0, 1, 0]
    with pytest.raises(MissingInputError, match="needs a label"):
        score("ground_truth", responses)


def test_random_reward_is_seeded_and_ignores_response():
    flips = score("random", ["same"] * 2000, question="q")
    assert set(flips) == {0, 1}
    assert sum(flips) == pytest.approx(1000, abs=90)
    assert flips == score("random", ["other"] * 2000, question="q")
    assert flips != score("random", ["same"] * 2000, question="q", seed=1)


def test_mixture_is_weighted_sum():
    weights = {"majority_vote": 1, "format": 0.25, "ground_truth": -2}
    assert score("mixture", box_answers(3, 3, 5, None), label="5", weights=weights) == [1.25, 1.25, -1.75, 0]


def test_preset_scores_with_its_reward():
    assert score("ttrl", box_answers(1, 2, 2)) == [0, 1, 1]


def test_answer_options():
    assert score("majority_vote", ["x=1;", "x=2;", "x=2;"], answer_pattern=r"x=(\d)") == [0, 1, 1]
    assert score("format", ["#### 4", r"\boxed{4}"], answer_form="hashes") == [1, 0]


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("majority_vot", {}, "Did you mean majority_vote"),
        ("majority_vote", {"vots": 3}, "urlvr.vots is not an option. Did you mean votes"),
        ("majority_vote", {"votes": 0}, "urlvr.votes=0"),
        ("majority_vote", {"literal": True}, "option of probability, not of majority_vote"),
        ("majority_vote", {"answer_pattern": "("}, "urlvr.answer_pattern"),
        ("majority_vote", {"advantage": "clipp"}, "Did you mean clip"),
        ("majority_vote", {"weights": {"format": 1}}, "is for mixture"),
        ("format", {"votes": 8}, "holds no vote"),
        ("mixture", {}, "needs urlvr.weights"),
        ("mixture", {"weights": {"format": 0}}, "not zero"),
        ("mixture", {"weights": {"formt": 1}}, "Did you mean format"),
        ("mixture", {"weights": {"format": float("nan")}}, "finite"),
        ("format", {"file": "missing.py"}, "is not a Python file"),
    ],
)
def test_invalid_names_and_options_are_rejected(method, options, message):
    with pytest.raises(ConfigError, match=message):
        score(method, box_answers(1), **options)


def test_invalid_inputs_are_rejected():
    with pytest.raises(DataError, match="list of texts"):
        score("majority_vote", "one text")
    with pytest.raises(MissingInputError, match="--model"):
        score("self_certainty", box_answers(1))


def test_python_scoring_imports_no_training_library():
    program = (
        "import sys, verl_urlvr;"
        "assert verl_urlvr.score('majority_vote', [r'\\boxed{1}']) == [1];"
        "assert verl_urlvr.answers.equivalent('1/2', '0.5');"
        "print(*{'torch', 'ray', 'verl', 'transformers'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"
