"""`make_trl_reward`: what it rejects, and its rewards in TRL's GRPOTrainer."""

import json
import math
import shlex
import socket
import sys
from itertools import batched
from pathlib import Path

import harness
import numpy as np
import pytest

from verl_urlvr.errors import ConfigError, MissingInputError, RunError
from verl_urlvr.scoring.trl_adapter import make_trl_reward


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("self_certainty", {}, "reads token statistics"),
        ("self_verify", {}, "calls the policy"),
        ("rephrased_vote", {}, "chooses its prompts"),
        ("ttrl", {}, "samples 64 votes"),
        ("majority_vote", {"fork_points": 2}, "has its own sampler"),
        ("majority_vote", {"advantage": "clip"}, "transforms advantages"),
        ("majority_vote", {"guard": {"action": "stop"}}, "guard is an option of the verl trainer"),
        ("ground_truth", {}, "label_column="),
    ],
)
def test_unsupported_method_is_rejected(method, options, message):
    with pytest.raises(ConfigError, match=message):
        make_trl_reward(method, **options)


def test_reward_requires_its_trainer():
    with pytest.raises(ConfigError, match="set_trainer"):
        make_trl_reward("majority_vote")(prompts=[], completion_ids=[], log_metric=print)


def test_truncated_reasoning_has_no_vote_and_invalid_batches_are_rejected(tiny_model, tmp_path, monkeypatch):
    trl = pytest.importorskip("trl")
    from datasets import Dataset

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # The trainer would send telemetry.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    reward = make_trl_reward("majority_vote", label_column="reward_model")
    config = trl.GRPOConfig(tmp_path, use_cpu=True, bf16=False, num_generations=4, report_to="none")
    dataset = Dataset.from_list([{"prompt": "?"}])
    trainer = trl.GRPOTrainer(str(tiny_model), reward_funcs=reward, args=config, train_dataset=dataset)
    reward.set_trainer(trainer)
    trainer.model.train()
    tokenizer, metrics = trainer.processing_class, {}
    tokenizer.chat_template += "<think>"
    texts = [r"\boxed{1}", r"\boxed{1}", r"</think>\boxed{0.5}<eos>", r"</think>\boxed{\frac12}<eos>"]
    arguments = {"completion_ids": tokenizer(texts)["input_ids"], "log_metric": metrics.__setitem__}
    labels = {"reward_model": [{"ground_truth": "1/2"}] * 4}
    assert reward(prompts=[[{"role": "user", "content": "?"}]] * 4, **arguments, **labels) == [0, 0, 1, 1]
    assert (metrics["urlvr/truncation_rate"], metrics["urlvr/label_accuracy"]) == (0.5, 1)
    # The options are those of the question, and not those of the system prompt's example.
    messages = [{"role": "user", "content": "Which?\nA. 7\nB. 9"}, {"role": "system", "content": "A. 9\nB. 8"}]
    choice_ids = tokenizer([rf"</think>\boxed{{{text}}}<eos>" for text in "AB9A"])["input_ids"]
    choice_labels = {"reward_model": [{"any_of": ["9", "8"]}] * 4}
    choice_reward = make_trl_reward("ground_truth", label_column="reward_model", answer_type="choice")
    choice_reward.set_trainer(trainer)
    choice_arguments = {**arguments, "completion_ids": choice_ids, **choice_labels}
    assert choice_reward(prompts=[messages] * 4, **choice_arguments) == [0, 1, 1, 0]
    with pytest.raises(RunError, match="not groups of 4"):
        reward(prompts=list("aabb"), **arguments, **labels)
    with pytest.raises(MissingInputError, match="label_column='reward_model'"):
        reward(prompts=list("aaaa"), **arguments)


def test_verl_builds_models_beside_trl(tiny_model):
    pytest.importorskip("trl")
    from transformers import AutoModelForCausalLM
    from verl.models.transformers.monkey_patch import apply_monkey_patch

    apply_monkey_patch(AutoModelForCausalLM.from_pretrained(tiny_model), use_remove_padding=False)


@pytest.mark.training
@pytest.mark.extended
def test_groups_that_span_two_processes_get_reference_rewards(tiny_model, tmp_path):
    pytest.importorskip("trl")
    from verl_urlvr.plugin import launcher

    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1]), "WORLD_SIZE": "2"}
    script = Path(__file__).with_name("train_with_trl.py")
    process = shlex.join(map(str, [sys.executable, script, tiny_model, tmp_path, harness.PATTERN]))
    command = f"RANK=1 LOCAL_RANK=1 {process} & RANK=0 LOCAL_RANK=0 {process} && wait $!"
    environment |= {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "2", "HF_HUB_OFFLINE": "1"}
    status = launcher.run(["sh", "-c", command], env=environment, log=tmp_path / "log", local=True)
    assert status == 0, (tmp_path / "log").read_text()

    reference, mean_rewards, local_vote_differs, skipped_count = harness.Reference(tiny_model), [], False, 0

    def compute_votes(rows):
        majority = reference.find_majority(rows)
        return [float(majority is not None and reference.extract_answer(row) == majority) for row in rows]

    ranks = [list(map(json.loads, (tmp_path / f"rank-{rank}.jsonl").read_text().splitlines())) for rank in (0, 1)]
    assert [call["is_training"] for call in ranks[0]] == [True] * 3 + [False] * 2
    for first, second in zip(*ranks, strict=True):
        size, rows = 6 if first["is_training"] else 4, [{"responses": ids} for ids in first["ids"] + second["ids"]]
        assert len(first["ids"]) == 1.5 * size
        votes = [compute_votes(group) for group in batched(rows, size)]
        answer_counts = [sum(bool(reference.extract_answer(row)) for row in group) for group in batched(rows, size)]
        filtered = [
            group if count and sum(group) >= 0.6 * count else [math.nan] * size
            for group, count in zip(votes, answer_counts, strict=True)
        ]
        labels = first["labels"] + second["labels"]
        correct = [float(reference.extract_answer(row) == label) for row, label in zip(rows, labels, strict=True)]
        np.testing.assert_array_equal(first["rewards"], [np.ravel(votes), np.ravel(filtered), correct, [0] * 3 * size])
        halves = [compute_votes(half) for half in batched(rows[size : 2 * size], size // 2)]
        local_vote_differs |= votes[1] != halves[0] + halves[1]
        skipped_count += sum(math.isnan(group[0]) for group in filtered)
        mean_rewards.append(np.mean(votes))
    assert local_vote_differs and 0 < skipped_count < 15
    history = json.loads((tmp_path / "history.json").read_text())[:3]
    assert [entry["rewards/majority_vote/mean"] for entry in history] == pytest.approx(mean_rewards[:3])
    assert all(entry["grad_norm"] > 0 and "urlvr/label_accuracy" in entry for entry in history)
