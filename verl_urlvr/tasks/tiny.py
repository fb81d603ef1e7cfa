r"""A tiny model that is partly trained on sums, for experiments on a CPU.

    python -m verl_urlvr.tasks.tiny DIRECTORY [--steps N] [--seed N] [--overwrite]

writes DIRECTORY/model, DIRECTORY/train.parquet and DIRECTORY/val.parquet. A run needs no answer pattern, and
`data.max_response_length=4` is enough.

Half of the pretraining text has correct answers ("12+30=Surely \boxed{42}") and half has random ones
("12+30=Maybe \boxed{7}"). As with a real base model, its most likely answer is therefore more accurate than its
samples, and sharpening can improve it.

`build_tokenizer`, `write_model` and `run_pretraining` also build the tiny models of the tests and the benchmarks.
"""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from verl_urlvr.data import PLAIN_CHAT_TEMPLATE, Problem, load_problems, write_problems
from verl_urlvr.data.parquet import is_prepare_output
from verl_urlvr.errors import ConfigError, UrlvrError
from verl_urlvr.tasks.arithmetic import ADDEND_LIMIT, generate_short_sums
from verl_urlvr.utils.optional_packages import require_model_packages
from verl_urlvr.utils.output_files import OVERWRITE_HELP, check_output_file, is_run_directory

STEPS, HELD_OUT = 1200, 256

PAD, EOS, UNKNOWN = "<pad>", "<end>", "<unk>"
_CORRECT_PREFIX, _GUESS_PREFIX = "Surely ", "Maybe "
_BATCH_SIZE, _CONTEXT_LENGTH = 128, 2048


def build_tokenizer(tokens: Sequence[str], pattern: str, *, eos_token: str = EOS, **settings: Any) -> Any:
    """Return a word-level tokenizer.

    Args:
        tokens: The vocabulary. The padding, EOS and unknown tokens precede it, with ids 0, 1 and 2.
        pattern: A regular expression that matches one token.
        eos_token: The text of the EOS token.
        **settings: Arguments of `PreTrainedTokenizerFast`. `chat_template` defaults to `PLAIN_CHAT_TEMPLATE`.
    """
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {token: index for index, token in enumerate([PAD, eos_token, UNKNOWN, *tokens])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token=UNKNOWN))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
    backend.decoder = decoders.Fuse()
    defaults = {"pad_token": PAD, "eos_token": eos_token, "unk_token": UNKNOWN, "chat_template": PLAIN_CHAT_TEMPLATE}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **defaults | settings)


def write_model(
    directory: Path | str, tokenizer: Any, train: Callable[[Any], None] | None = None, *, seed: int = 0, **settings: Any
) -> Path:
    """Initialize a causal language model, save it to `directory` with `tokenizer`, and return `directory`.

    Args:
        directory: The output directory.
        tokenizer: Determines the vocabulary size and the special token ids.
        train: Called with the model before it is saved.
        seed: Seeds PyTorch for the initialization and for `train`. The caller's random state is unchanged.
        **settings: Fields of the model's config. `model_type` defaults to "llama".
    """
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    token_ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    config = AutoConfig.for_model(**{"model_type": "llama", "vocab_size": len(tokenizer), **token_ids, **settings})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config)
        if train:
            train(model)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return Path(directory)


def run_pretraining(
    model: Any,
    compute_loss: Callable[[Any], Any],
    steps: int,
    learning_rate: float = 1e-2,
    warmup_steps: int = 20,
    weight_decay: float = 0.1,
    max_grad_norm: float = 1.0,
) -> None:
    """Train `model` with AdamW. `compute_loss(model)` samples a batch and returns its loss.

    The learning rate rises to `learning_rate` over `warmup_steps`, and decays to 0 over the second half of `steps`.
    """
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=weight_decay, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = learning_rate * min((step + 1) / warmup_steps, 1, 2 * (1 - step / steps))
        compute_loss(model).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()


def pretrain_model(
    directory: Path | str,
    *,
    steps: int = STEPS,
    seed: int = 0,
    problems: Sequence[Problem] = (),
    hidden_size: int = 48,
    heads: int = 4,
    guess_rate: float = 0.5,
) -> Path:
    """Save a one-layer Llama to `directory` after `steps` of next-token training. More steps give a stronger prior.

    Args:
        problems: A subset of `generate_short_sums()`; by default all of them.
        guess_rate: The fraction of the training text whose answer is random.

    Returns:
        `directory`.
    """
    import torch

    tokenizer = _build_sum_tokenizer()
    texts = [f"{p.question}{_CORRECT_PREFIX}\\boxed{{{p.label}}}{EOS}" for p in problems or generate_short_sums()]
    sequences = torch.tensor(tokenizer(texts)["input_ids"])
    guess_prefix_id, first_answer_id = tokenizer.convert_tokens_to_ids([_GUESS_PREFIX, "\\boxed{0}"])

    def compute_loss(model: Any) -> Any:
        batch = sequences[torch.randint(len(sequences), (_BATCH_SIZE,))]
        is_guess = torch.rand(_BATCH_SIZE) < guess_rate
        batch[is_guess, -3] = guess_prefix_id
        batch[is_guess, -2] = torch.randint(first_answer_id, len(tokenizer), (int(is_guess.sum()),))
        # The loss covers only the response.
        logits = model(batch[:, :-1], logits_to_keep=3, use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, -3:].flatten())

    train = partial(run_pretraining, compute_loss=compute_loss, steps=steps)
    sizes = {"hidden_size": hidden_size, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": heads}
    return write_model(directory, tokenizer, train, seed=seed, max_position_embeddings=_CONTEXT_LENGTH, **sizes)


def write_data(directory: Path | str) -> tuple[Path, Path]:
    """Write disjoint labelled training and validation files to `directory`, and return their paths."""
    train, val = Path(directory, "train.parquet"), Path(directory, "val.parquet")
    train.parent.mkdir(parents=True, exist_ok=True)
    problems = generate_short_sums()
    write_problems(problems[HELD_OUT:], train)
    write_problems(problems[:HELD_OUT], val)
    return train, val


def _build_sum_tokenizer() -> Any:
    """Build a tokenizer with one token for each number and one for each boxed sum."""
    tokens = [_CORRECT_PREFIX, _GUESS_PREFIX, "+", "=", *map(str, range(ADDEND_LIMIT))]
    tokens += [f"\\boxed{{{total}}}" for total in range(2 * ADDEND_LIMIT - 1)]
    return build_tokenizer(tokens, r"\\boxed\{\d+\}|\d+|[+=]|[A-Z][a-z]+ ", model_max_length=_CONTEXT_LENGTH)


def _has_problems(path: Path, expected: list[Problem]) -> bool:
    if not is_prepare_output(path):
        return False
    return [(p.messages, p.label) for p in load_problems(path)] == [(p.messages, p.label) for p in expected]


def _check_output_directory(directory: Path, *, overwrite: bool) -> None:
    """Raise ConfigError if `main` would replace a file that it did not write."""
    problems, model_directory = generate_short_sums(), directory / "model"
    for path in (directory, model_directory):
        if path.exists() and not path.is_dir():
            raise ConfigError(f"{path} is not a directory. Choose another output directory.")
    data_files = {directory / "train.parquet": problems[HELD_OUT:], directory / "val.parquet": problems[:HELD_OUT]}
    for path, expected in data_files.items():
        check_output_file("The file", path, partial(_has_problems, expected=expected), overwrite=overwrite)

    def is_tiny_model(_: Path) -> bool:
        # A model that was fine-tuned from this one has the same files, but not the data files next to it.
        if is_run_directory(directory) or not all(path.exists() for path in data_files):
            return False
        match json.loads((model_directory / "tokenizer.json").read_bytes()):
            case {"model": {"vocab": vocabulary}}:
                return vocabulary == _build_sum_tokenizer().get_vocab()
        return False

    for path in sorted(filter(Path.is_file, model_directory.glob("[!.]*"))):
        check_output_file("The file", path, is_tiny_model, overwrite=overwrite)


def main(
    directory: Path,
    steps: Annotated[int, typer.Option(min=0, help="The number of pretraining steps.")] = STEPS,
    seed: Annotated[int, typer.Option(help="The seed of the weights. The data is always the same.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help=OVERWRITE_HELP)] = False,
) -> None:
    """Write a tiny model, with training and validation files, to DIRECTORY."""
    with require_model_packages("Pretraining the tiny model"):
        _check_output_directory(directory, overwrite=overwrite)
        import torch  # noqa: F401
        import transformers  # noqa: F401
    for path in (*write_data(directory), pretrain_model(directory / "model", steps=steps, seed=seed)):
        typer.echo(path)


if __name__ == "__main__":
    try:
        typer.run(main)
    except (UrlvrError, OSError) as error:
        sys.exit(f"error: {error}")
