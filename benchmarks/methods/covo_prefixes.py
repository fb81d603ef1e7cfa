"""Count CoVo's forward tokens with shared prefixes, against scoring each state and answer separately.

python -m benchmarks.methods.covo_prefixes ROLLOUTS... --model MODEL [--run N]

Tokens are counted over each whole file, which needs only the tokenizer. With --run, the model also scores the first N
problems that have distinct answers, with and without sharing, and the tokens are counted at its embedding layer.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from verl_urlvr.local import prefix_tree
from verl_urlvr.scoring.rollout_files import read_rollouts
from verl_urlvr.scoring.scorer import Scorer, ScoringInput


class Measurement(NamedTuple):
    token_count: int
    cpu_seconds: float
    rewards: np.ndarray
    log_probs: np.ndarray


def count_tokens(scorer: Scorer, problems: list[ScoringInput]) -> list[ScoringInput]:
    """Print the token counts with and without sharing, and return the problems that have distinct answers."""
    totals = np.zeros(2, int)

    def count_pair_tokens(pairs: list) -> tuple[list, int]:
        packed_count = sum(len(pack.tokens) for pack in prefix_tree.build_packs(pairs))
        totals[:] += prefix_tree.count_unshared_tokens(pairs), packed_count
        return [np.zeros(len(continuation)) for _, continuation in pairs], packed_count

    with patch.object(scorer.policy, "compute_shared_log_probs", count_pair_tokens):
        mixed_problems = [
            result.problem
            for result in scorer.score_problems(problems)
            if len({rollout.key for rollout in result.group.rollouts} - {None}) > 1
        ]
    separate_count, shared_count = totals
    reduction = separate_count / max(1, shared_count)
    print(f"  {len(mixed_problems)} of {len(problems)} problems have distinct answers")
    print(f"  tokens: {separate_count:,} separate, {shared_count:,} shared, {reduction:.1f}x fewer")
    return mixed_problems


def measure_scoring(scorer: Scorer, problems: list[ScoringInput], compute_log_probs: Callable) -> Measurement:
    """Score `problems` with `compute_log_probs` as the policy's `compute_shared_log_probs`."""
    token_counts, log_probs = [], []

    def record_log_probs(pairs: list) -> tuple[list, int]:
        values, token_count = compute_log_probs(pairs)
        log_probs.extend(values)
        return values, token_count

    embeddings = scorer.policy.model.get_input_embeddings()
    with (
        embeddings.register_forward_pre_hook(lambda _, inputs: token_counts.append(inputs[0].numel())),
        patch.object(scorer.policy, "compute_shared_log_probs", record_log_probs),
    ):
        start = time.process_time()
        rewards = np.concatenate([result.rewards for result in scorer.score_problems(problems)])
        return Measurement(sum(token_counts), time.process_time() - start, rewards, np.concatenate(log_probs))


def compare_scoring(scorer: Scorer, problems: list[ScoringInput]) -> None:
    separate = measure_scoring(scorer, problems, lambda pairs: (scorer.policy.log_probs(pairs), 0))
    shared = measure_scoring(scorer, problems, scorer.policy.compute_shared_log_probs)
    token_ratio, time_ratio = separate.token_count / shared.token_count, separate.cpu_seconds / shared.cpu_seconds
    reward_error = np.abs(separate.rewards - shared.rewards).max()
    log_prob_error = np.abs(separate.log_probs - shared.log_probs).max()
    print(
        f"  {len(problems)} problems: {separate.token_count:,} and {shared.token_count:,} tokens, "
        f"{token_ratio:.1f}x fewer\n"
        f"  CPU time: {separate.cpu_seconds:.1f} s and {shared.cpu_seconds:.1f} s, {time_ratio:.1f}x less\n"
        f"  {len(separate.rewards)} rewards ({len(set(separate.rewards))} distinct) differ by {reward_error:.1e}\n"
        f"  {len(separate.log_probs):,} log-probs differ by {log_prob_error:.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rollouts", type=Path, nargs="+")
    parser.add_argument("--model", required=True)
    parser.add_argument("--run", type=int, default=0)
    args = parser.parse_args()
    # The curiosity term is excluded: it reuses a forward pass that training always runs.
    scorer = Scorer("trajectory_consistency", {"curiosity": "none"}, args.model)
    for path in args.rollouts:
        print(path.name)
        mixed_problems = count_tokens(scorer, read_rollouts(path))
        if args.run:
            compare_scoring(scorer, mixed_problems[: args.run])


if __name__ == "__main__":
    main()
