"""The reward manager, built by verl and given rows as verl's agent loop makes them."""

import asyncio
import dataclasses
import random

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from verl_urlvr.errors import RunError
from verl_urlvr.plugin.config import selection
from verl_urlvr.plugin.config.compose import compose_config
from verl_urlvr.plugin.config.settings import set_setting
from verl_urlvr.plugin.rollout.records import TRAINING_COLUMN, Record
from verl_urlvr.rewards import Context, Group, Result, batch_reward, registry
from verl_urlvr.rewards.method import Method

LABEL_FREE = [
    "majority_vote",
    "random",
    "format",
    "self_certainty",
    "token_entropy",
    "trajectory_entropy",
    "probability",
    "probability_disparity",
]


@pytest.fixture(scope="module")
def run_manager(tiny_model):
    from verl import DataProto
    from verl.trainer.ppo.reward import load_reward_manager

    tokenizer, base = AutoTokenizer.from_pretrained(tiny_model), compose_config([])

    def build_row(index, text, label, training, ended):
        ids = tokenizer(text)["input_ids"] + [tokenizer.eos_token_id] * ended
        fields = {
            "uid": "g",
            "session_id": index,
            "global_steps": 1,
            "data_source": "anything",
            "raw_prompt": [{"role": "user", "content": "Which?"}],
            "prompt_len": 1,
            "response_len": len(ids),
            **({} if label is None else {"reward_model": {"ground_truth": label}, "extra_info": {"answer": label}}),
            **({TRAINING_COLUMN: True} if training else {}),
        }
        tensors = {"prompts": [5], "responses": ids, "attention_mask": [1] * (1 + len(ids))}
        return DataProto.from_dict(
            {name: torch.tensor([values]) for name, values in tensors.items()},
            {name: np.array([value]) for name, value in fields.items()},
        )

    def run_manager(name, texts, label=None, *, training=True, ended=True, settings=None):
        config = base.copy()
        limits = {selection.RUN_LIMITS_KEY: {"eos_token_ids": [tokenizer.eos_token_id]}}
        for key, value in {selection.REWARD_NAME_KEY: name, **limits, **(settings or {})}.items():
            set_setting(config, key, value)

        async def run_rows():
            manager = load_reward_manager(config, tokenizer)
            return [
                await manager.run_single(build_row(i, text, label, training, ended)) for i, text in enumerate(texts)
            ]

        return asyncio.run(run_rows())

    return run_manager


@pytest.mark.parametrize("name", [*LABEL_FREE, "ground_truth"])
def test_labels_do_not_change_label_free_rewards(run_manager, name):
    rng = random.Random(0)
    texts = [rng.choice([r"\boxed{1}", r"So \boxed{2}", r"\boxed{3}!", "no idea"]) for _ in range(12)]

    def compute_rewards(label):
        outputs = run_manager(name, texts, label)
        records, values = [Record.from_extra_fields(output) for output in outputs], np.random.default_rng(0)
        rollouts = [
            dataclasses.replace(record.rollout, statistics={n: values.random(20) for n in Method(name).statistics})
            for record in records
        ]
        group = Group.from_prompt(records[0].prompt, id="g", rollouts=rollouts)
        scores = Method(name).score_groups([group], {"g": records[0].label}, Context(step=1)).scores[0]
        return scores, [output["reward_score"] for output in outputs]

    first = compute_rewards("1")
    assert len(set(first[0])) > 1
    if name == "ground_truth":
        assert compute_rewards("2") != first
    else:
        assert compute_rewards("2") == compute_rewards("3") == compute_rewards(None) == first


def test_per_rollout_reward_sees_prompt_and_keeps_whole_result(run_manager, monkeypatch):
    from verl_urlvr.plugin.trainer.group_store import join_results

    monkeypatch.setattr(registry, "_rewards", dict(registry.get_rewards()))

    @batch_reward("per_rollout", scope="rollout")
    def score_rollout(groups, options, context):
        (group,), index = groups, groups[0].rollouts[0].index
        skipped, verdicts = frozenset([group.id] if index else []), {group.id: [True]} if index else {}
        return Result([[sum(group.prompt_ids) + index]], {"index": index}, skipped, {group.id: str(index)}, verdicts)

    records = [Record.from_extra_fields(output) for output in run_manager("per_rollout", ["a", "b"])]
    expected = Result([[5, 6]], {"index": 0.5}, frozenset("g"), {"g": "0"}, {"g": [None, True]})
    assert join_results({"g": [record.part_results["per_rollout"] for record in records]}) == expected


def test_filter_groups_score_is_equal_only_for_equal_answers(run_manager):
    texts = [r"\boxed{0.5}", r"\boxed{\frac{1}{2}}", r"\boxed{2}", "no idea", "I do not know."]
    outputs = run_manager("majority_vote", texts, settings={"algorithm.filter_groups.enable": True})
    half, also_half, two, none, also_none = (output["reward_score"] for output in outputs)
    assert [Record.from_extra_fields(output).stored_score for output in outputs] == [half, half, two, none, none]
    assert (half, none) == (also_half, also_none)
    assert len({np.float32(value) for value in (half, two, none)}) == 3


def test_answer_without_eos_token_is_truncated(run_manager):
    (whole,), (cut,) = (run_manager("format", ["Answer: 12"], ended=ended) for ended in (True, False))
    assert (Record.from_extra_fields(whole).rollout.answer, Record.from_extra_fields(cut).rollout.answer) == (
        "12",
        None,
    )
    assert Record.from_extra_fields(cut).rollout.truncated


def test_reward_error_reaches_trainer(run_manager):
    (output,) = run_manager("ground_truth", [r"\boxed{1}"])
    with pytest.raises(RunError, match="needs a label"):
        Record.from_extra_fields(output)


def test_validation_grades_against_label(run_manager):
    outputs = run_manager("majority_vote", [r"\boxed{27}", r"\boxed{3}", "no idea", "no idea"], "27.0", training=False)
    assert [output["reward_extra_info"]["acc"] for output in outputs] == [1, 0, 0, 0]
    assert len({output["reward_extra_info"]["pred"] for output in outputs}) == 4


def test_custom_scorer_grades_validation_only(run_manager, tmp_path):
    (tmp_path / "scorer.py").write_text("def compute_score(**row):\n    return 0.125\n")
    settings = {"reward.custom_reward_function.path": str(tmp_path / "scorer.py")}
    assert run_manager("format", [r"\boxed{1}"], "1", training=False, settings=settings)[0]["reward_score"] == 0.125
    assert run_manager("format", [r"\boxed{1}"], "1", settings=settings)[0]["reward_score"] == 1
