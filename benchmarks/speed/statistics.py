"""Time the token statistics at the study's size, against reference implementations of their formulas.

python -m benchmarks.speed.statistics [--device cuda] [--use-compile]

Logits exist for one micro-batch at a time, so a statistic of the logits is timed on one response and multiplied by the
response count. Self-certainty from the output head is timed on the whole step, including the head's mean row.
On CUDA the statistics are always compiled. Compilation is not timed.
"""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import typer

from benchmarks.common import measure_seconds, print_table
from verl_urlvr.local import self_certainty
from verl_urlvr.local.token_statistics import compute_token_statistics

# The study's batch, and Qwen3-1.7B.
RESPONSE_COUNT, RESPONSE_LENGTH, VOCABULARY_SIZE, HIDDEN_SIZE = 512, 7168, 151_936, 2048


class Measurement(NamedTuple):
    seconds: float
    extra_mebibytes: float
    values: torch.Tensor


def compute_reference_statistic(name: str, logits: torch.Tensor, target_ids: torch.Tensor) -> torch.Tensor:
    if name == "self_certainty":
        return logits.logsumexp(-1) - logits.mean(-1) - math.log(VOCABULARY_SIZE)
    if name == "entropy":
        return logits.logsumexp(-1) - (logits.softmax(-1) * logits).sum(-1)
    if name == "log_prob":
        return logits.log_softmax(-1).gather(-1, target_ids[:, None])[:, 0]
    top_probabilities = logits.softmax(-1).topk(2).values
    return top_probabilities[:, 0] - top_probabilities[:, 1]


def read_memory_mebibytes(device: str, *, peak: bool) -> float:
    if device != "cpu":
        return (torch.cuda.max_memory_allocated if peak else torch.cuda.memory_allocated)() / 2**20
    field = "VmHWM" if peak else "VmRSS"
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_function(function: Callable[[], torch.Tensor], device: str) -> Measurement:
    if device == "cpu":
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident set size.
    else:
        torch.cuda.reset_peak_memory_stats()
    initial_mebibytes, results = read_memory_mebibytes(device, peak=False), []
    seconds = measure_seconds(lambda: results.append(function().cpu()), repeats=2)
    return Measurement(seconds, read_memory_mebibytes(device, peak=True) - initial_mebibytes, results[0])


def measure_statistics(device: str, use_compile: bool) -> Iterator[list[str]]:
    torch.manual_seed(0)
    weight = torch.empty(VOCABULARY_SIZE, HIDDEN_SIZE, dtype=torch.bfloat16, device=device).normal_(0, 0.06)
    hidden_states = torch.empty(RESPONSE_LENGTH, HIDDEN_SIZE, dtype=torch.bfloat16, device=device).normal_()
    logits = hidden_states @ weight.T
    target_ids = torch.randint(VOCABULARY_SIZE, (RESPONSE_LENGTH,), device=device)

    def compute_statistic(name: str) -> torch.Tensor:
        return compute_token_statistics(logits, target_ids, 1.0, [name], use_compile or None)[name]

    log_probs = compute_statistic("log_prob")

    def compute_self_certainty_from_head() -> torch.Tensor:
        mean_row = self_certainty.compute_mean_row(weight)
        for _ in range(RESPONSE_COUNT):
            centered_logits = self_certainty.compute_centered_logits(hidden_states, target_ids, weight, None, mean_row)
            values = self_certainty.compute_self_certainty(centered_logits, log_probs, VOCABULARY_SIZE)
        return values

    def measure_statistic(name: str) -> Iterator[list[str]]:
        float32 = measure_function(lambda: compute_reference_statistic(name, logits.float(), target_ids), device)
        bfloat16 = measure_function(lambda: compute_reference_statistic(name, logits, target_ids), device)
        measurements = {name: measure_function(lambda: compute_statistic(name), device)}
        if name == "self_certainty":
            whole_step = measure_function(compute_self_certainty_from_head, device)
            measurements = {
                f"{name}, from the head": whole_step._replace(seconds=whole_step.seconds / RESPONSE_COUNT),
                f"{name}, from logits": measurements[name],
            }
        for title, plugin in measurements.items():
            speed_ups = [f"{reference.seconds / plugin.seconds:,.1f}×" for reference in (float32, bfloat16)]
            memory = " / ".join(f"{each.extra_mebibytes:,.0f}" for each in (plugin, float32, bfloat16))
            errors = [f"{(each.values.float() - float32.values).abs().mean():.0e}" for each in (plugin, bfloat16)]
            yield [title, f"{plugin.seconds * RESPONSE_COUNT:,.1f}", *speed_ups, memory, " / ".join(errors)]

    for name in ("self_certainty", "entropy", "log_prob", "disparity"):
        yield from measure_statistic(name)


def main(device: str = "cpu", use_compile: bool = False) -> None:
    header = ["Statistic", "Seconds per step", "Speed-up over float32", "Speed-up over bfloat16"]
    header += ["Extra MiB: plugin / float32 / bfloat16", "Error: plugin / bfloat16"]
    print_table(header, measure_statistics(device, use_compile))


if __name__ == "__main__":
    typer.run(main)
