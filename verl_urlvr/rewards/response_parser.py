"""Convert responses to rollouts: extract each answer and compute its key."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from verl_urlvr import answers
from verl_urlvr.answers.reasoning import find_prompt_opening
from verl_urlvr.answers.vote_keys import select_options
from verl_urlvr.rewards.contract import Rollout
from verl_urlvr.rewards.policy import Generation, Tokens, decode_response
from verl_urlvr.rewards.voting import merge_omitted_units


@dataclass(frozen=True, kw_only=True)
class ResponseParser:
    """Parses responses. With `tokenizer` it also finds each answer's tokens, which costs further decoding."""

    form: answers.Form = "auto"
    pattern: str | None = None
    answer_type: answers.AnswerType = "auto"
    tokenizer: Any = None

    def parse_responses(
        self, responses: Sequence[Generation], *, prompt_end: str = "", question: str = "", first_index: int = 0
    ) -> list[Rollout]:
        """Return a rollout for each response.

        Args:
            responses: The responses to one prompt.
            prompt_end: The rendered prompt, or as much of its end as is known. It may request a format, and some chat
                templates open the reasoning block in it.
            question: The problem, which may list options. By default `prompt_end`.
            first_index: The index of the first rollout.
        """
        opening, question = find_prompt_opening(prompt_end), question or prompt_end
        prompt = f"{question} {prompt_end}"
        spans = [self._find_answer(opening, response, prompt, question) for response in responses]
        keys = iter(
            answers.keys([span.text for span in spans if span], answer_type=self.answer_type, question=question)
        )
        rollouts = []
        for index, (response, span) in enumerate(zip(responses, spans, strict=True), first_index):
            fields: dict[str, Any] = {"repetition": _compute_repetition(response.token_ids)}
            if span:
                key = next(keys)
                fields.update(answer=span.text, key=key.text, fallback=key.fallback)
                if self.tokenizer is not None:
                    start, end = span.start - len(opening), span.end - len(opening)
                    fields["answer_tokens"] = self._find_token_range(response, start, end)
            fields.update(text=response.text, truncated=response.truncated, token_ids=response.token_ids)
            rollouts.append(Rollout(index=index, **fields))
        return merge_omitted_units(rollouts)

    def _find_answer(self, opening: str, response: Generation, prompt: str, question: str) -> answers.Span | None:
        """Return the answer's span in `opening + response.text`. The text of a selected option is its letter."""
        span = answers.find(
            opening + response.text,
            form=self.form,
            pattern=self.pattern,
            truncated=response.truncated,
            answer_type=self.answer_type,
            question=prompt,
        )
        if span and (letters := select_options(span.text, question, self.answer_type)):
            return span._replace(text=letters)
        return None if self.answer_type == "choice" else span

    def _find_token_range(self, response: Generation, start: int, end: int) -> tuple[int, int]:
        """Return the tokens that overlap `text[start:end]`. Encoding the text might give other tokens."""
        ids = response.token_ids

        def measure_prefix(count: int) -> int:
            """Return the length of `count` tokens in half characters, since a token can end inside one."""
            text = decode_response(self.tokenizer, ids[:count])
            return 2 * len(text) if response.text.startswith(text) else 2 * len(text.rstrip("\ufffd")) + 1

        counts = range(len(ids) + 1)
        first = min(bisect.bisect_right(counts, 2 * start, key=measure_prefix), len(ids)) - 1
        return first, max(first + 1, min(bisect.bisect_left(counts, 2 * end, lo=first, key=measure_prefix), len(ids)))


def _compute_repetition(token_ids: Tokens, ngram_size: int = 4) -> float:
    count = len(token_ids) - ngram_size + 1
    if count < 2:
        return 0.0
    ids = np.asarray(token_ids, np.uint64)
    hashes = ids[:count]
    for offset in range(1, ngram_size):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + ids[offset : offset + count]
    hashes.sort()  # Several times faster than np.unique.
    return np.count_nonzero(hashes[1:] == hashes[:-1]) / count
