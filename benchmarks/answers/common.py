"""Timing, and majority voting with this package and with math-verify."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import psutil

from verl_urlvr import answers


@dataclass
class Timing:
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process, of the `answers` worker, and of the worker's terminated children."""
    server = answers.worker._server
    return time.process_time() + (sum(psutil.Process(server.process.pid).cpu_times()[:4]) if server else 0)


@contextmanager
def measure_time() -> Iterator[Timing]:
    """Yield a `Timing`, which is filled in when the block exits."""
    timing, cpu_start, wall_start = Timing(), _get_cpu_seconds(), time.perf_counter()
    yield timing
    timing.wall_seconds = time.perf_counter() - wall_start
    timing.cpu_seconds = _get_cpu_seconds() - cpu_start


def compute_vote_rewards(responses: list[str]) -> list[float]:
    """Return majority-vote rewards, computed with this package."""
    extracted_answers = [answers.extract(response) for response in responses]
    keys = iter(answers.keys(answer for answer in extracted_answers if answer is not None))
    return _compute_majority_rewards([None if answer is None else next(keys).text for answer in extracted_answers])


def _compute_majority_rewards(keys: list[str | None]) -> list[float]:
    counts = Counter(key for key in keys if key is not None)
    majority_key = max(counts, key=counts.__getitem__, default="")
    return [float(key == majority_key) for key in keys]


def _extract_last_box(response: str) -> str | None:
    if (start := response.rfind("\\boxed{")) < 0:
        return None
    start, depth = start + len("\\boxed{"), 1
    for index in range(start, len(response)):
        if response[index] in "{}" and (depth := depth + (1 if response[index] == "{" else -1)) == 0:
            return response[start:index].strip() or None
    return None


def build_math_verify_scorer() -> Callable[[list[str]], list[float]]:
    """Return a function that computes majority-vote rewards with math-verify.

    It reads the last box, deduplicates the answers, and caches parses and comparisons.
    """
    from math_verify import parse, verify

    logging.disable(logging.WARNING)
    parse_answer = cache(lambda answer: parse(f"\\boxed{{{answer}}}"))
    is_equivalent = cache(lambda first, second: verify(parse_answer(first), parse_answer(second)))

    def compute_rewards(responses: list[str]) -> list[float]:
        extracted_answers = [_extract_last_box(response) for response in responses]
        representatives: list[str] = []
        representative_by_answer: dict[str | None, str] = {}
        for answer in dict.fromkeys(extracted_answers):
            if answer is not None:
                representative = next((other for other in representatives if is_equivalent(other, answer)), answer)
                representative_by_answer[answer] = representative
                if representative == answer:
                    representatives.append(answer)
        return _compute_majority_rewards([representative_by_answer.get(answer) for answer in extracted_answers])

    return compute_rewards
