"""Test models with a head size that vLLM's CPU attention kernels support."""

import math
from pathlib import Path

import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

HEAD_DIM = 32


def make_voting_model(directory: Path, seed: int, tied: bool = False) -> Path:
    """Save a tiny model that answers `harness.PATTERN` in most responses, and return its directory."""
    model = AutoModelForCausalLM.from_pretrained(tiny.make_model(directory, seed, tied))
    answer_ids = AutoTokenizer.from_pretrained(directory).convert_tokens_to_ids(list("abcd"))
    model.lm_head.weight.data[answer_ids] *= 2
    model.save_pretrained(directory)
    return widen_attention_heads(directory, directory / "widened")


def widen_attention_heads(source_directory: Path, output_directory: Path) -> Path:
    """Save a Llama with `head_dim=HEAD_DIM` that computes the same function as the source, and return its directory.

    Dimension i of a head moves to index `i * stride`, which has the same rotary frequency. The others are zero.
    """
    source = AutoModelForCausalLM.from_pretrained(source_directory)
    stride = HEAD_DIM // source.config.head_dim
    source.config.head_dim = HEAD_DIM
    widened = AutoModelForCausalLM.from_config(source.config)
    source_weights = source.state_dict()
    for name, weight in widened.state_dict().items():
        if "self_attn" not in name:
            weight.copy_(source_weights[name])
            continue
        torch.nn.init.zeros_(weight)
        target = weight[:, ::stride] if "o_proj" in name else weight[::stride]
        # Attention divides its scores by sqrt(head_dim).
        target.copy_(source_weights[name] * (math.sqrt(stride) if "q_proj" in name else 1))
    widened.save_pretrained(output_directory)
    AutoTokenizer.from_pretrained(source_directory).save_pretrained(output_directory)
    return output_directory
