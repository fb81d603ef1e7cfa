"""Tiny models, pretrained for seconds to write sums and to answer them, not always correctly or in the right format.

`python proposer_models.py DIRECTORY` saves one there with `seeds.jsonl`, for the recipes' SMALL=1.
"""

import json
import math
import random
import re
import sys

import torch

from verl_urlvr.tasks.tiny import EOS, build_tokenizer, run_pretraining, write_model

TOKEN_PATTERNS = {
    # The words are listed, so that a generated question in which two of them touch still encodes without <unk>.
    "llama": r"</?question>|\\boxed\{\d+\}| ?(?:What|is|plus|Write|sums|\d)|[\s\S]",
    # Another family and another vocabulary, in which an answer takes three tokens.
    "qwen3": r"</?question>|\\boxed\{|\w+|[\s\S]",
}
# What a run on these models needs in place of the defaults.
PROMPT_SETTINGS = [
    *("--template", "{question}=", "data.max_prompt_length=48", "data.max_response_length=12"),
    "++urlvr.answer_form=boxed",  # The template requests no format, so a single word would be a free-form answer.
]
FROM_TOPIC = ["--topic", "sums", "++urlvr.proposer_prompt='Write {topic}:'"]
FROM_EXAMPLES = ["++urlvr.proposer_prompt='{examples}:'", "++urlvr.examples=2", "++urlvr.own_examples=1"]


def format_question(a, b):
    return f"What is {a} plus {b}"


def extract_answer(text):
    matches = re.findall(r"\\boxed\{(\d+)\}", text)
    return matches[-1] if matches else None


def extract_question(text):
    matches = re.findall(r"<question>([^<]*)</question>", text)
    return (matches[-1].strip() or None) if matches else None


def _generate_example(rng):
    a, b = rng.randrange(6), rng.randrange(6)
    boxed = f"\\boxed{{{a + b + rng.choice([0, 0, 0, 0, 1, 1, 2])}}}"
    if rng.random() < 0.6:
        return f"{format_question(a, b)}=", boxed if rng.random() < 0.9 else "What"
    examples = "\n".join(
        f"<question>{format_question(rng.randrange(6), rng.randrange(6))}</question>" for _ in range(2)
    )
    proposal = f"<question>{format_question(a, b)}</question>{boxed}" if rng.random() < 0.85 else boxed
    return rng.choice(["Write sums:", "Write sums:", f"{examples}:"]), proposal


def pretrain_model(directory, family="llama", steps=400):
    rng = random.Random(family)
    examples = [_generate_example(rng) for _ in range(4000)]
    return pretrain_on_examples(directory, examples, TOKEN_PATTERNS[family], family, steps)


def pretrain_on_examples(directory, examples, pattern, family="llama", steps=400):
    """Save a model trained on (prompt, response) pairs, with a token for each of their matches of `pattern`."""
    tokens = sorted({token for pair in examples for text in pair for token in re.findall(pattern, text)})
    tokenizer = build_tokenizer(tokens, pattern)
    texts = [prompt + response + EOS for prompt, response in examples]
    ids = tokenizer(texts, padding=True, return_tensors="pt")["input_ids"]
    prompt_lengths = torch.tensor([len(tokenizer(prompt)["input_ids"]) for prompt, _ in examples])
    is_prompt = torch.arange(ids.shape[1]) < prompt_lengths[:, None]
    labels = ids.masked_fill(is_prompt | (ids == tokenizer.pad_token_id), -100)

    def compute_loss(model):
        rows = torch.randint(len(ids), (32,))
        return model(ids[rows], labels=labels[rows], use_cache=False).loss

    def train_model(model):
        run_pretraining(model, compute_loss, steps, learning_rate=6e-3, weight_decay=0.01, max_grad_norm=math.inf)

    return write_model(
        directory,
        tokenizer,
        train_model,
        model_type=family,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=256,
        initializer_range=0.1,
        tie_word_embeddings=True,
    )


def write_seeds(path):
    seeds = [format_question(a, 5 - a) for a in range(4)]
    path.write_text("".join(json.dumps({"question": seed, "answer": "5"}) + "\n" for seed in seeds))
    return seeds


if __name__ == "__main__":
    write_seeds(pretrain_model(sys.argv[1]) / "seeds.jsonl")
