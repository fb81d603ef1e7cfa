"""Cut documents into passages whose prompts are within a token limit."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator

from verl_urlvr.data import DataOptions, Problem, get_chat_template, problem_id, text
from verl_urlvr.data.chat import count_tokens, load_tokenizer
from verl_urlvr.data.problem import Messages
from verl_urlvr.errors import ConfigError
from verl_urlvr.tasks.corpus import build_separator

_MIN_PASSAGE_TOKENS = 16
# Below the ratio of English text, so that few passages have to be cut again.
_CHARS_PER_TOKEN = 3


def iterate_passage_problems(
    documents: Iterable[Iterable[str]], build_messages: Callable[[str], Messages], options: DataOptions
) -> Iterator[Problem]:
    """Yield a problem for each passage, whose `question` is the passage. No text is dropped for its length.

    Args:
        build_messages: Returns the prompt for a passage.
        options: They give the model, its prompt style and `max_prompt_tokens`.

    Raises:
        ConfigError: The prompt leaves no tokens for a passage.
    """
    assert options.model and options.max_prompt_tokens
    tokenizer, max_length = load_tokenizer(os.fspath(options.model)), options.max_prompt_tokens
    template_kwargs = {"chat_template": get_chat_template(tokenizer, options.style), **options.chat_template_kwargs}
    separator = build_separator(options.model)

    def measure_prompt(passage: str) -> int:
        return next(count_tokens(tokenizer, iter([build_messages(passage)]), **template_kwargs))

    def split_to_fit(passage: str) -> Iterable[str]:
        if len(passage) < 2 or (length := measure_prompt(passage)) <= max_length:
            return [passage]
        max_chars = max(1, len(passage) * passage_tokens * 9 // (10 * (length - template_length)))
        return itertools.chain.from_iterable(map(split_to_fit, text.split_passages([passage], max_chars, separator)))

    template_length = measure_prompt("")
    if (passage_tokens := max_length - template_length) < _MIN_PASSAGE_TOKENS:
        raise ConfigError(
            f"data.max_prompt_length={max_length} leaves {passage_tokens} tokens for a passage beside "
            f"urlvr.proposer_prompt. Set it to {template_length + _MIN_PASSAGE_TOKENS} or more."
        )
    for document in documents:
        for piece in text.split_passages(document, _CHARS_PER_TOKEN * passage_tokens, separator):
            for passage in split_to_fit(piece):
                yield Problem(problem_id(passage), passage, build_messages(passage), source="documents")
