"""Count the tokens that ETTRL's trees generate, against sampling the same number of rollouts independently.

python -m benchmarks.methods.ettrl_tokens PROBLEMS --model MODEL [--problems N] [--rollouts N] [--max-tokens N]

Root rollouts are independent samples, so the baseline's first rollouts are the roots of both kinds of tree.
"""

import argparse
import itertools

import numpy as np

from verl_urlvr import data
from verl_urlvr.local.generation import Completion, Request, generate
from verl_urlvr.local.policy import LocalPolicy
from verl_urlvr.methods import forking

TEMPERATURE, BOOTSTRAP_SAMPLES = 0.6, 2000
COLUMNS = ("independent", "forked by entropy", "forked by surprisal", "prefill for entropy")


def count_generated_tokens(groups: list[list[Completion]]) -> np.ndarray:
    return np.array([sum(len(completion.token_ids) for completion in group) for group in groups])


def compute_response_entropy(prefill: Completion, prompt_length: int) -> np.ndarray:
    top_log_probs = [list(top.values()) for top in prefill.prompt_log_probs[prompt_length - 1 :]]
    return forking.compute_top_k_entropy(top_log_probs, TEMPERATURE)


def measure_tokens(policy: LocalPolicy, prompts: list[list[int]], rollout_count: int, max_tokens: int) -> np.ndarray:
    """Return token counts, with a row for each prompt and a column for each of `COLUMNS`."""
    seeds = itertools.count()

    def generate_groups(request_groups: list[list[Request]]) -> list[list[Completion]]:
        completions = iter(generate(policy.model, list(itertools.chain(*request_groups)), tokenizer=policy.tokenizer))
        return [[next(completions) for _ in requests] for requests in request_groups]

    def build_request(prompt: list[int], prefix: list[int]) -> Request:
        return Request(prompt + prefix, max_tokens - len(prefix), TEMPERATURE, seed=next(seeds))

    options = forking.ForkOptions(fork_points=2, fork_branches=2)
    tree_count = options.count_trees(rollout_count)
    baseline_groups = generate_groups([[build_request(prompt, []) for _ in range(rollout_count)] for prompt in prompts])
    root_groups = [group[:tree_count] for group in baseline_groups]
    prefill_groups = [
        [Request(prompt + root.token_ids, 1, prompt_logprobs=options.fork_top_k) for root in roots]
        for prompt, roots in zip(prompts, root_groups, strict=True)
    ]
    entropies = [
        [compute_response_entropy(prefill, len(prompt)) for prefill in prefills]
        for prompt, prefills in zip(prompts, generate_groups(prefill_groups), strict=True)
    ]
    surprisals = [[-np.array(root.log_probs) for root in roots] for roots in root_groups]
    branches = [options.locate_rollout(index, rollout_count) for index in range(tree_count, rollout_count)]
    columns = [count_generated_tokens(baseline_groups)]
    for uncertainties in (entropies, surprisals):
        branch_groups = [
            [
                build_request(prompt, roots[tree].token_ids[: forking.find_fork_position(uncertainty[tree], rank)])
                for tree, rank in branches
            ]
            for prompt, roots, uncertainty in zip(prompts, root_groups, uncertainties, strict=True)
        ]
        columns.append(count_generated_tokens(root_groups) + count_generated_tokens(generate_groups(branch_groups)))
    columns.append([sum(len(request.prompt_ids) for request in requests) for requests in prefill_groups])
    return np.array(columns).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--model", required=True)
    parser.add_argument("--problems", type=int, default=6)
    parser.add_argument("--rollouts", type=int, default=10)
    parser.add_argument("--max-tokens", type=int, default=128)
    args = parser.parse_args()
    policy = LocalPolicy(args.model)
    problems = data.load_problems(args.source, data.DataOptions(subset=args.problems))
    prompts = [policy.encode_messages(problem.messages) for problem in problems]
    counts = measure_tokens(policy, prompts, args.rollouts, args.max_tokens)
    totals = counts.sum(0)
    resampled = counts[np.random.default_rng(0).integers(len(counts), size=(BOOTSTRAP_SAMPLES, len(counts)))].sum(1)
    for column, name in enumerate(COLUMNS):
        low, high = np.quantile(resampled[:, column] / resampled[:, 0], [0.025, 0.975])
        print(f"{name:24}{totals[column]:9,} tokens  {totals[column] / totals[0]:.2f} (95%: {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
