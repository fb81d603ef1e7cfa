"""Compute per-token statistics from logits, in float32 and in chunks of rows."""

import functools
import math
from collections.abc import Callable, Collection

import torch

from verl_urlvr.rewards.contract import STATISTICS

# Elements per chunk. On a CPU it should stay in cache, and on a GPU amortize the kernel launches. Compiled code
# stores no chunk, and would compile again for one that needs 64-bit indexes.
_CPU_CHUNK_SIZE, _GPU_CHUNK_SIZE, _COMPILED_CHUNK_SIZE = 1 << 19, 1 << 25, 1 << 30


@torch.no_grad()
def compute_token_statistics(
    logits: torch.Tensor,
    target_ids: torch.Tensor,
    temperature: torch.Tensor | float,
    names: Collection[str],
    use_compile: bool | None = None,
) -> dict[str, torch.Tensor]:
    """Compute one float32 value per row of `logits`, for each of `names`.

    Args:
        logits: (tokens, vocabulary), not yet divided by the temperature, of any float type. They are left unchanged.
        target_ids: (tokens,), the token that followed each row.
        temperature: One for all rows, or one per row.
        names: Any of log_prob, entropy, self_certainty (the KL divergence from uniform) and disparity.
        use_compile: Whether to fuse the work into two passes over the logits. By default true on CUDA.
    """
    token_count, vocabulary_size = logits.shape
    device, use_compile = logits.device, logits.is_cuda if use_compile is None else use_compile
    temperatures = torch.as_tensor(temperature, dtype=torch.float32, device=device).expand(token_count)
    results = {name: torch.empty(token_count, dtype=torch.float32, device=device) for name in names}
    chunk_size = _COMPILED_CHUNK_SIZE if use_compile else _CPU_CHUNK_SIZE if logits.is_cpu else _GPU_CHUNK_SIZE
    chunk_rows = max(1, chunk_size // vocabulary_size)
    with torch.autocast(device.type, enabled=False):
        for start in range(0, token_count, chunk_rows):
            rows = slice(start, min(start + chunk_rows, token_count))
            if use_compile and rows.stop - start > 1:  # A single row would compile its own kernel.
                values = _reduce_rows_compiled(logits[rows], temperatures[rows])
            else:
                values = _reduce_rows(logits[rows], temperatures[rows], names)
            target_logits = logits[rows].gather(-1, target_ids[rows, None]).squeeze(-1).float()
            values["log_prob"] = (target_logits - values["max_logit"]) / temperatures[rows] - values["log_total"]
            for name, result in results.items():
                result[rows] = values[name]
    return results


def _reduce_rows(logits: torch.Tensor, temperatures: torch.Tensor, names: Collection[str]) -> dict[str, torch.Tensor]:
    """Return each row's largest logit, the log of its shifted normalizer, and those of `names` that need all logits.

    Every reduction after the maximum depends on that alone, so that they fuse into one pass.
    """
    shifted = logits.to(torch.float32, copy=True)
    max_logits = shifted.amax(-1)
    weights = shifted.sub_(max_logits[:, None]).div_(temperatures[:, None]).exp()
    total = weights.sum(-1)
    values = {"max_logit": max_logits, "log_total": total.log()}
    if "self_certainty" in names:
        values["self_certainty"] = values["log_total"] - shifted.mean(-1) - math.log(logits.shape[-1])
    if "entropy" in names:
        # A masked token has the logit -inf, and 0 × -inf is NaN.
        values["entropy"] = values["log_total"] - shifted.clamp_(min=-1e4).mul_(weights).sum(-1) / total
    if "disparity" in names:
        # The largest weight is exactly 1, so this removes it and any that tie with it. topk is slower.
        is_max = shifted.copy_(weights).floor_()
        values["disparity"] = (is_max.sum(-1) == 1) * (1 - weights.sub_(is_max).amax(-1)) / total
    return values


def _reduce_rows_compiled(logits: torch.Tensor, temperatures: torch.Tensor) -> dict[str, torch.Tensor]:
    # Dynamo would specialize on a view's base, and on the stride of an expanded temperature.
    arguments = logits.detach(), temperatures.clone(memory_format=torch.contiguous_format)
    for tensor in arguments:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    # All statistics, so that one kernel serves every request. Reading the logits dominates its time.
    return _compile_reduction()(*arguments, STATISTICS)


@functools.cache
def _compile_reduction() -> Callable[..., dict[str, torch.Tensor]]:
    return torch.compile(_reduce_rows, fullgraph=True)
