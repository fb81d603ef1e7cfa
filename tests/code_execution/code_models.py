"""A tiny model that writes programs, inputs, tests and answers at random, in the format that its prompt requests.

A prompt's last character selects the format. `python code_models.py DIRECTORY` saves one, for SMALL=1 recipes.
"""

import json
import random
import string
import sys

from verl_urlvr.tasks.tiny import EOS, build_tokenizer, run_pretraining, write_model

# What each expression computes, for reference implementations that execute no model output.
FUNCTIONS = {"x + 1": lambda x: x + 1, "x * 2": lambda x: x * 2, "x % 2": lambda x: x % 2, "2 // x": lambda x: 2 // x}
ENDLESS_EXPRESSION = "sum(range(10**15))"
EXPRESSIONS = [*FUNCTIONS, ENDLESS_EXPRESSION]

_DIGITS = ["0", "1", "2"]
_PROGRAMS = [f"def g(x): return {expression}" for expression in EXPRESSIONS]
_TEXTS_BY_TAG = {"code": _PROGRAMS, "input": _DIGITS, "output": _DIGITS, "hint": ["h"], "question": ["a", "b", "c"]}
_FIELDS = {tag: [f"<{tag}>{text}</{tag}>" for text in texts] for tag, texts in _TEXTS_BY_TAG.items()}
_FIELDS |= {
    name: [f"<answer>{t}</answer>" for t in texts] for name, texts in (("value", _DIGITS), ("solution", _PROGRAMS))
}
_FORMATS = {
    "P": ["code", "input"],
    "I": ["input", "input", "hint"],
    "Q": ["question", "input", "output", "input", "output"],
    "V": ["value"],
    "S": ["solution"],
}


def write_code_model(directory):
    import torch

    rng = random.Random(0)
    tokens = [*string.printable, *(token for field in _FIELDS.values() for token in field)]
    tokenizer = build_tokenizer(tokens, r"<[a-z]+>[^<]*</[a-z]+>|[\s\S]")

    def sample_example(prompt_length):
        request = rng.choice(list(_FORMATS))
        fields = [rng.choice(_FIELDS[name]) for name in _FORMATS[request]] if rng.random() < 0.85 else ["?"]
        prompt = rng.choices("def f(x):\n return+*%/=0123abch", k=prompt_length)
        return tokenizer.convert_tokens_to_ids([*prompt, request, *fields, EOS, *[tokenizer.pad_token] * 5])

    def compute_loss(model):
        length = rng.randrange(30)
        ids = torch.tensor([sample_example(length)[: length + 7] for _ in range(24)])
        labels = ids.masked_fill((torch.arange(ids.shape[1]) <= length) | (ids == tokenizer.pad_token_id), -100)
        return model(ids, labels=labels, use_cache=False).loss

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return write_model(directory, tokenizer, lambda model: run_pretraining(model, compute_loss, 250), **sizes)


def write_problems(path):
    """Write four programming problems, whose tests accept `x + 1` or `x * 2`."""
    tests = ["assert g(2) == 3", "assert g(1) == 2", "assert g(2) == 4", "assert g(0) == 0"]
    rows = [{"question": name, "unit_tests": test} for name, test in zip("abch", tests, strict=True)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


if __name__ == "__main__":
    write_problems(write_code_model(sys.argv[1]) / "problems.jsonl")
