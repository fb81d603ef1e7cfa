import math

import pytest
import torch

from verl_urlvr.local.token_statistics import compute_token_statistics

VOCABULARY_SIZE, TOKEN_COUNT = 151_936, 700


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("temperature", [0.6, 1.0])
@pytest.mark.parametrize("use_compile", [None, False])
def test_statistics_match_float64_at_full_vocabulary(dtype, temperature, use_compile):
    torch.manual_seed(0)
    logits = (4 * torch.randn(TOKEN_COUNT, VOCABULARY_SIZE, device="cuda")).to(dtype)
    target_ids = torch.randint(VOCABULARY_SIZE, (TOKEN_COUNT,), device="cuda")
    log_probs = (logits.double() / temperature).log_softmax(-1)
    largest = log_probs.exp().topk(2).values
    expected = {
        "log_prob": log_probs.gather(-1, target_ids[:, None])[:, 0],
        "entropy": -(log_probs.exp() * log_probs).sum(-1),
        "self_certainty": -log_probs.mean(-1) - math.log(VOCABULARY_SIZE),
        "disparity": largest[:, 0] - largest[:, 1],
    }
    actual = compute_token_statistics(logits, target_ids, temperature, list(expected), use_compile)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0, check_dtype=False)


def test_fused_statistics_store_no_logits_and_compile_once():
    torch.compiler.reset()
    logits = torch.randn(1, TOKEN_COUNT, VOCABULARY_SIZE, device="cuda", dtype=torch.bfloat16)
    target_ids = torch.zeros(TOKEN_COUNT, dtype=torch.long, device="cuda")
    compute_token_statistics(logits[0], target_ids, 0.6, ["entropy"])
    with torch.compiler.set_stance("fail_on_recompile"):
        for start, name in ((0, "disparity"), (1, "log_prob"), (333, "self_certainty"), (TOKEN_COUNT - 1, "entropy")):
            torch.cuda.reset_peak_memory_stats()
            initial_bytes = torch.cuda.memory_allocated()
            compute_token_statistics(logits[0, start:], target_ids[start:], 1.0, [name])
            assert torch.cuda.max_memory_allocated() - initial_bytes < logits.nbytes / 20
