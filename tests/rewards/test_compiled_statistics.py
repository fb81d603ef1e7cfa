"""The code that CUDA compiles, compiled for the CPU."""

import math
import shutil

import pytest
import torch

from verl_urlvr.local.token_statistics import compute_token_statistics

# Compiling C++ takes about half a minute.
pytestmark = [pytest.mark.extended, pytest.mark.skipif(not shutil.which("g++"), reason="requires a C++ compiler")]


def check_statistics(logits, temperature, names):
    target_ids = logits.argsort(-1)[:, -3]
    log_probs = (logits.double() / torch.as_tensor(temperature).reshape(-1, 1)).log_softmax(-1)
    largest = log_probs.exp().topk(2).values
    expected = {
        "log_prob": log_probs.gather(-1, target_ids[:, None])[:, 0],
        "entropy": torch.special.entr(log_probs.exp()).sum(-1),
        "self_certainty": -log_probs.mean(-1) - math.log(logits.shape[1]),
        "disparity": largest[:, 0] - largest[:, 1],
    }
    actual = compute_token_statistics(logits, target_ids, temperature, names, use_compile=True)
    torch.testing.assert_close(actual, {name: expected[name] for name in names}, atol=2e-5, rtol=0, check_dtype=False)


def test_one_compilation_serves_every_shape_view_and_request():
    torch.manual_seed(0)
    torch.compiler.reset()
    logits = (4 * torch.randn(2, 300, 301)).bfloat16()
    logits[1, 7, :2], logits[1, 8, 5] = 30, -math.inf  # A tie, and a masked token.
    check_statistics(logits[0], 0.6, ["entropy"])
    with torch.compiler.set_stance("fail_on_recompile"):
        check_statistics(logits[1], 1.0, ["log_prob", "entropy", "self_certainty", "disparity"])
        check_statistics(logits[0, 1:3], torch.tensor([0.5, 2.0]), ["disparity", "self_certainty"])
        check_statistics(logits.flatten(0, 1)[:301].clone(), 0.7, ["log_prob"])
        check_statistics(logits[0, :1], 1.0, ["entropy"])
