"""Every reward and preset on scripted responses, against recorded values. A difference changes users' results."""

import json
import random
from pathlib import Path

import pytest

from verl_urlvr import presets, score
from verl_urlvr.rewards import registry

EXPECTED = json.loads(Path(__file__).with_name("recorded_rewards.json").read_text())
ANSWERS = ["6", "6.0", "2*3", "1+2+3", r"\frac{12}{2}", "5", "3+2", "7", None]
COLUMNS = {
    "rephrased_responses": [rf"\boxed{{{answer}}}" for answer in (5, 5, 6)],
    "peer_votes": [[5, 5, 5, 7], [6, 7, 7]],
    "voted_key": "7",
    "continuation": "6 apples",
    "boundaries": [1, 8],
    "challenger_answer": "5",
}
OPTIONS = {
    "challenger_solver": {"role": "solver"},
    "r_zero": {"role": "solver", "formula": "code"},
    # The random model writes no box, so an answer is the last of these digits.
    **{name: {"answer_pattern": r"[5-7]", "teacher_votes": 3} for name in ("teacher_vote", "co_reward_ii")},
    "mixture": {"weights": {"majority_vote": 1, "ground_truth": 0.25, "token_entropy": 0.5}},
}
JUDGED_METHODS = ("self_verify", "next_segment", "rlpt")
EMBEDDING_METHODS = ("novelty_vote", "evol_rl")
CODE_METHODS = ("program_self_play", "absolute_zero", "code_consensus", "erpo", "self_testing", "sqlm_code")
CODE_COLUMNS = {
    "program_task": {"type": "induction", "program": "", "inputs": ["0", "1"], "outputs": ["0", "6"]},
    "example_inputs": ["0", "1"],
    "test_cases": [["0", "0"], ["1", "6"]],
}


def format_answer(method, answer):
    return f"<answer>def f(x): return x * ({answer})</answer>" if method in CODE_METHODS else rf" \boxed{{{answer}}}"


def compute_rewards(method, model, endpoint):
    options, rng, rewards = OPTIONS.get(method, {}), random.Random(0), []
    if method in JUDGED_METHODS:
        options = {"judge_url": endpoint(lambda prompt: rf"\boxed{{{prompt.count('6') % 2 == 0}}}")[0]}
    if method in EMBEDDING_METHODS:
        options = {"embedding_model_path": str(model)}
    columns = {"nums": [1, 2, 3], "target": 6} if method in ("verifier", "rlve") else COLUMNS | CODE_COLUMNS
    if method in ("easier_variants", "ladder"):  # Every constant is an antiderivative.
        columns = {"integrand": "0"}
    question = "Sum?"
    if method in ("dual_recovery", "dupo"):  # The random model's attempt is its last digit.
        question, options = "Sum of 4?", {"answer_pattern": r"(\d)", "dual_samples": 16, "dual_tokens": 16}
    for _ in range(3):
        responses = [
            "".join(rng.choices("efg \n", k=24)) + (format_answer(method, answer) if answer else "")
            for answer in rng.choices(ANSWERS, k=6)
        ]
        rewards += score(method, responses, question=question, label=6, columns=columns, model=str(model), **options)
    return rewards


def test_every_method_is_recorded():
    assert EXPECTED.keys() >= {*presets.list_names(), *registry.list_names()}
    assert all(len(set(rewards)) > 1 for rewards in EXPECTED.values())


@pytest.mark.parametrize("method", EXPECTED)
def test_rewards_equal_recorded_values(method, tiny_model, endpoint):
    assert compute_rewards(method, tiny_model, endpoint) == pytest.approx(EXPECTED[method], rel=1e-3, abs=1e-30)
