"""Workarounds for verl: Qwen architectures without ChatML tokens, and flash-attn on the CPU platform."""

import os
import subprocess
import sys

import pytest
import tiny

from verl_urlvr.tasks.tiny import write_model

pytest.importorskip("verl")

import harness
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from verl.utils.tokenizer import continuous_token, continuous_token_wiring

from verl_urlvr.plugin.cpu import settings

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, ASSISTANT = "<｜User｜>", "<｜Assistant｜>"
REASONING_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'assistant' %}" + ASSISTANT + "{{ message.content }}{{ eos_token }}"
    "{% else %}" + USER + "{{ message.content }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}" + ASSISTANT + "<think>{{ '\\n' }}{% endif %}"
)
CHATML_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer(added_tokens, **options):
    """Return a byte-level BPE tokenizer, as Qwen's is, with one token for each printable ASCII character."""
    characters = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    backend = Tokenizer(models.BPE({character: index for index, character in enumerate(characters)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens(added_tokens)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **options)


def make_distill_tokenizer():
    # The reasoning tags are not single tokens: a random model would sample them, and harness.Reference ignores tags.
    return make_tokenizer(
        [USER, ASSISTANT],
        bos_token=BOS,
        eos_token=EOS,
        pad_token=EOS,
        chat_template=REASONING_TEMPLATE,
    )


def make_distill_model(directory):
    """Save a tiny imitation of DeepSeek-R1-Distill-Qwen, and return its directory."""
    tokenizer = make_distill_tokenizer()
    token_ids = {"bos_token_id": tokenizer.bos_token_id, "pad_token_id": None}
    return write_model(directory, tokenizer, model_type="qwen2", **token_ids, **tiny.MODEL_SETTINGS)


# The architectures of R1-Distill-Qwen, R1-0528-Qwen3 and R1-Distill-Llama.
@pytest.mark.parametrize("model_type", ["qwen2", "qwen3", "llama"])
def test_tokenizer_without_chatml_gets_default_builder(model_type):
    tokenizer = make_distill_tokenizer()
    builder = continuous_token_wiring.create_continuous_token_builder(tokenizer, hf_model_type=model_type)
    assert type(builder) is continuous_token.ContinuousTokenBuilder


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3"])
def test_chatml_tokenizer_keeps_qwen_builder(model_type):
    tokenizer = make_tokenizer(["<|im_start|>"], eos_token="<|im_end|>", chat_template=CHATML_TEMPLATE)
    builder = continuous_token_wiring.create_continuous_token_builder(tokenizer, hf_model_type=model_type)
    assert type(builder) is continuous_token.QwenContinuousTokenBuilder


def test_cpu_platform_computes_log_probs_without_installed_flash_attn(fake_flash_attn):
    code = """
import torch
from verl.utils.experimental.torch_functional import FusedLinearForPPO
from verl.utils.torch_functional import logprobs_from_logits

hidden_states, weights, token_ids = torch.randn(5, 4), torch.randn(7, 4), torch.arange(5)
logits = hidden_states @ weights.T
expected = logits.log_softmax(-1)[range(5), token_ids]
torch.testing.assert_close(logprobs_from_logits(logits, token_ids), expected)
torch.testing.assert_close(FusedLinearForPPO(impl_backend="torch")(hidden_states, weights, token_ids)[0], expected)
"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | harness.ENVIRONMENT | settings.environment(), check=True
    )
    assert (fake_flash_attn / "ops/triton/cross_entropy.imported").exists()


@pytest.mark.training
@pytest.mark.extended
def test_r1_distill_qwen_trains_on_cpu_with_flash_attn_installed(fake_flash_attn, tmp_path):
    model = make_distill_model(tmp_path / "model")
    _, metrics = harness.run_training(
        tmp_path,
        *("--method", "majority_vote", "--model", model, "--steps", 2, "--template", "none"),
        *("--data", harness.write_questions(tmp_path / "problems.jsonl", 8)),
    )
    assert (fake_flash_attn / "ops/triton/cross_entropy.imported").exists()
    assert metrics[2]["training/rollout_probs_diff_max"] < 1e-4

    reference = harness.Reference(model)
    prompts, rewards = set(), []
    for rows in harness.read_recorded_rows(tmp_path).values():
        majority = reference.find_majority(rows)
        expected = [float(majority is not None and reference.extract_answer(row) == majority) for row in rows]
        assert [harness.get_reward(row) for row in rows] == expected
        rewards += expected
        prompts |= {reference.tokenizer.decode(row["prompts"]) for row in rows}
    assert set(rewards) == {0, 1}
    assert prompts == {f"{BOS}{USER}Pick {'one ' * (i % 4)}letter, {i}.{ASSISTANT}<think>\n" for i in range(8)}
    assert harness.Reference(tmp_path / "run" / "model").has_other_weights(reference)
