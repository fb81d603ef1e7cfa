"""EVOL-RL's formula on given vectors. test_recorded_rewards.py and test_votes_in_verl.py load a real model."""

import math
import random
import sys

import numpy as np
import pytest
from methods.group_builders import box_answers, sample_answers
from methods.voting_references import compute_evol_rewards, find_majority

from verl_urlvr import score
from verl_urlvr.errors import ConfigError
from verl_urlvr.methods.evol_rl import compute_band_rewards


def build_unit_vectors(*degrees):
    return np.array([[math.cos(math.radians(angle)), math.sin(math.radians(angle))] for angle in degrees])


def test_worked_example():
    rewards = compute_band_rewards(build_unit_vectors(0, 20, 90, 40), np.array([True, True, True, False]))
    assert rewards == pytest.approx([0.6115, 0.5, 1, -0.5], abs=1e-4)


def test_equal_novelties_get_middle_of_band():
    assert compute_band_rewards(build_unit_vectors(10, 10, 70, 70), np.ones(4, bool)).tolist() == [0.75] * 4


def test_rewards_equal_reference():
    rng = random.Random(0)
    for _ in range(100):
        pool = [answer or "e" for answer in sample_answers(rng, rng.randint(2, 9))]
        vectors = build_unit_vectors(*(rng.randrange(0, 360, 15) for _ in pool))
        rewards = compute_band_rewards(vectors, np.array(pool) == find_majority(pool))
        assert rewards == pytest.approx(compute_evol_rewards(pool, vectors.tolist()))


def test_fewer_than_two_answers_get_minimum_without_model():
    assert score("evol_rl", [*box_answers(4), "", ""], embedding_model_path="/absent") == [-1, -1, -1]


def test_reasoning_is_not_embedded(tiny_model):
    replies = [r"Thus \boxed{4}", r"We find, after all, \boxed{4}", r"\boxed{4}!!!", r"Or \boxed{B}"]
    responses = [f"<think>{'z' * 9 * index}</think>{reply}" for index, reply in enumerate(replies)]
    rewards = score("evol_rl", responses, embedding_model_path=str(tiny_model))
    assert rewards == score("evol_rl", replies, embedding_model_path=str(tiny_model))
    assert (min(rewards[:3]), max(rewards[:3]), rewards[3]) == (0.5, 1, -0.5)


def test_unloadable_model_is_named(tiny_model, tmp_path):
    with pytest.raises(ConfigError, match="embedding_device=nowhere"):
        score("evol_rl", box_answers(4, 4), embedding_model_path=str(tiny_model), embedding_device="nowhere")
    with pytest.raises(ConfigError, match="cannot be loaded"):
        score("evol_rl", box_answers(4, 4), embedding_model_path=str(tmp_path))


def test_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ConfigError, match="pip install sentence-transformers"):
        score("evol_rl", box_answers(4, 4), embedding_model_path="/absent")
