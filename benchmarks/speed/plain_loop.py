"""Print the seconds of each of the demo's steps in plain PyTorch: sampling, voting, old log-probs and one PPO update.

python -m benchmarks.speed.plain_loop STEPS SEED [--tuned]

--tuned adds the allocator settings of the plugin's CPU platform.
"""

import os
import re
import sys
from collections import Counter

import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.plain_grpo import Batch, run_grpo
from verl_urlvr.cli.demo import MODEL
from verl_urlvr.plugin.cpu import settings
from verl_urlvr.tasks import arithmetic, demo

PROMPT_COUNT, GROUP_SIZE, MICRO_BATCH_SIZE = demo.SETTINGS["data.train_batch_size"], 8, 32
LEARNING_RATE = demo.SETTINGS["actor_rollout_ref.actor.optim.lr"]


def compute_majority_rewards(texts: list[str]) -> torch.Tensor:
    """Return a row per group, with 1 for each response that has the group's majority answer."""
    answers = [match and match[1] for match in (re.match(arithmetic.ANSWER_PATTERN, text) for text in texts)]
    rewards = torch.zeros(len(texts) // GROUP_SIZE, GROUP_SIZE)
    for group_index, group_rewards in enumerate(rewards):
        group_answers = answers[group_index * GROUP_SIZE : (group_index + 1) * GROUP_SIZE]
        for majority_answer, _ in Counter(filter(None, group_answers)).most_common(1):
            group_rewards[:] = torch.tensor([answer == majority_answer for answer in group_answers])
    return rewards


def generate_batch(model, tokenizer, questions: list[str]) -> Batch:
    prompts = tokenizer(questions, return_tensors="pt", padding=True, padding_side="left")
    sampling = {"do_sample": True, "top_k": 0, "num_return_sequences": GROUP_SIZE}
    token_ids = model.generate(**prompts, max_new_tokens=arithmetic.RESPONSE_TOKENS, **sampling)
    responses = token_ids[:, prompts.input_ids.shape[1] :]
    is_eos = responses == tokenizer.eos_token_id
    response_mask = is_eos.cumsum(1) - is_eos.int() == 0
    return Batch(
        token_ids=token_ids,
        attention_mask=torch.cat([prompts.attention_mask.repeat_interleave(GROUP_SIZE, 0), response_mask], 1),
        response_length=responses.shape[1],
        compute_rewards=lambda _: compute_majority_rewards(tokenizer.batch_decode(responses)),
    )


def main(steps: int, seed: int, tuned: bool = False) -> None:
    if tuned and "MALLOC_MMAP_MAX_" not in os.environ:  # The allocator reads its settings when the process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | settings.environment())
    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    questions = [problem.question for problem in demo.generate_demo_sums(seed)[demo.HELD_OUT :]]

    def sample_batch(step: int) -> Batch:
        return generate_batch(model, tokenizer, questions[(step - 1) * PROMPT_COUNT : step * PROMPT_COUNT])

    durations = run_grpo(
        model, sample_batch, steps=steps, learning_rate=LEARNING_RATE, micro_batch_size=MICRO_BATCH_SIZE
    )
    print(*durations, sep="\n")


if __name__ == "__main__":
    typer.run(main)
