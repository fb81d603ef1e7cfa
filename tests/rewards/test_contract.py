"""What a reward can see, and what it must return."""

import numpy as np
import pytest

from verl_urlvr import Group, Result, Rollout, batch_reward, reward, score
from verl_urlvr.errors import ConfigError, RunError
from verl_urlvr.rewards import registry
from verl_urlvr.rewards.method import Method


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_rewards", dict(registry.get_rewards()))


def test_label_free_reward_sees_only_declared_columns_in_supervised_mixture():
    seen = []

    @reward("peek", columns=["topic"])
    def record_group(group):
        seen.append(group)
        return [0]

    columns = {"topic": "sums", "answer": "SECRET"}
    score("mixture", ["text"], label="SECRET", columns=columns, weights={"ground_truth": 1, "peek": 1})
    assert seen[0].columns == {"topic": "sums"}
    assert not hasattr(seen[0], "label")
    assert "SECRET" not in repr(seen[0])


@pytest.mark.parametrize(("scores", "message"), [([1], "one score for each"), ([1, float("nan")], r"gave \[1, nan\]")])
def test_invalid_scores_raise(scores, message):
    reward("wrong")(lambda group: scores)
    with pytest.raises(RunError, match=message):
        score("wrong", ["a", "b"])


def test_invalid_declarations_raise():
    with pytest.raises(ConfigError, match="exists already"):
        reward("majority_vote")(lambda group: [])
    with pytest.raises(ConfigError, match="Did you mean entropy"):
        reward("new", needs=["entropies"])(lambda group: [])


def test_mixture_keeps_verdicts():
    for name, verdicts in {"first": [True, True, False, None], "second": [True, False, None, True]}.items():
        batch_reward(name)(lambda groups, options, context, v=verdicts: Result([[0] * 4], verdicts={"g": v}))
    group = Group(id="g", rollouts=[Rollout(index=index, text="") for index in range(4)])
    method = Method("mixture", {"weights": {"first": 1, "second": 1, "format": 1}})
    assert method.score_groups([group], {}, method.build_context()).verdicts == {"g": [True, False, None, None]}


def test_options_apply_to_one_mixture_part():
    statistics = {"self_certainty": np.array([1.0, 3.0]), "entropy": np.array([0.25, 0.5])}
    group = Group(id="g", rollouts=[Rollout(index=0, text="", statistics=statistics)])
    options = {"weights": {"self_certainty": 1, "token_entropy": 1}, "aggregate": "sum"}
    method = Method("mixture", options | {"parts": {"self_certainty": {"aggregate": "mean"}}})
    assert method.score_groups([group], {}, method.build_context()).scores == [[2 - 0.75]]
    for parts, message in [
        ({"format": {}}, "not in the urlvr.weights"),
        ({"token_entropy": {"agregate": 1}}, "aggregate"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Method("mixture", options | {"parts": parts})


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("majority_vote", {}, False),
        ("ground_truth", {}, True),
        ("verifier", {}, True),
        ("self_verify", {}, False),
        ("self_verify", {"judge_url": "http://judge.invalid/v1"}, True),
    ],
)
def test_is_grounded(name, options, expected):
    assert Method(name, options).parts[0].is_grounded == expected


def test_repeated_calls_past_time_limit_give_equal_rewards():
    responses = [rf"\boxed{{\sum_{{k=1}}^{{3}} (k+80)+{i}-{i}}}" for i in range(48)] + [r"\boxed{246}"]
    first = score("majority_vote", responses)
    assert 1 < sum(first) < len(responses)
    assert [score("majority_vote", responses) for _ in range(3)] == [first] * 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scores": [[np.zeros(3), np.zeros(3)]]}, "one score for each rollout"),
        ({"group_weights": {"other": 1}}, "no group's id"),
        ({"group_weights": {"g": float("inf")}}, "finite number"),
        ({"advantages": {"g": [1]}}, "one per token"),
        ({"advantages": {"g": [1, [1, 2]]}}, "one per token"),
        ({"advantages": {"g": [1, [1, 2, float("nan")]]}}, "one per token"),
    ],
)
def test_result_of_wrong_shape_names_reward(fields, message):
    batch_reward("token_credit")(lambda groups, options, context: Result(**{"scores": [[0, 1]]} | fields))
    group = Group(id="g", rollouts=[Rollout(index=index, text="", token_ids=[7] * 3) for index in range(2)])
    method = Method("token_credit")
    with pytest.raises(RunError, match=f"The reward token_credit .*{message}"):
        method.score_groups([group], {}, method.build_context())


def test_problem_id_depends_only_on_question():
    problem_ids = []
    reward("record_id")(lambda group: [problem_ids.append(group.problem_id) or 0])
    for question, response in [("One?", "a"), ("One?", "b"), ("Two?", "a")]:
        score("record_id", [response], question=question)
    assert problem_ids[0] == problem_ids[1] != problem_ids[2]
