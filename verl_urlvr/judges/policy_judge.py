"""Use the policy, or its teacher, as the judge."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from verl_urlvr.answers.reasoning import find_prompt_opening
from verl_urlvr.judges.options import JudgeOptions
from verl_urlvr.judges.verdicts import VERDICT_STOPS, Verdict, parse_verdict
from verl_urlvr.rewards import Generation, Policy, Sampling


class PolicyJudge:
    """Generates each verdict in a new conversation. Its completions never enter the training batch."""

    def __init__(self, options: JudgeOptions, policy: Policy, *, stop_at_verdict: bool = False) -> None:
        self.options, self.policy, self.tokenizer = options, policy, policy.tokenizer
        # A verdict inside reasoning does not count, and a model that reasons first ends soon after its verdict.
        self._should_stop = stop_at_verdict and not self.find_reasoning_opening()
        self.last_error = ""
        self.non_retryable_prompts: set[str] = set()

    def complete_prompts(self, prompts: Sequence[str], attempt: int, max_tokens: int) -> list[Generation | None]:
        """Return one completion per prompt, or None if the request fails or the prompt fills the context."""
        encoded = {prompt: self._encode_prompt(prompt) for prompt in set(prompts)}
        # Never truncate a prompt: the verdict would apply to a different response.
        valid_indices = [i for i, prompt in enumerate(prompts) if len(encoded[prompt]) < self.policy.context_length]
        self.non_retryable_prompts = set(prompts) - {prompts[i] for i in valid_indices}
        self.last_error = "a prompt fills the context" if self.non_retryable_prompts else "the engine gave no reply"
        sampling = Sampling(max_tokens=max_tokens, temperature=self.options.judge_temperature)
        replies = (
            self._generate_replies([encoded[prompts[i]] for i in valid_indices], sampling) if valid_indices else []
        )
        by_position = dict(zip(valid_indices, replies, strict=True))
        return [by_position.get(position) for position in range(len(prompts))]

    def find_reasoning_opening(self) -> str:
        """Return the marker with which the chat template opens a reasoning block, or an empty string."""
        return (
            find_prompt_opening(self.tokenizer.decode(self._encode_prompt("?"))) if self.tokenizer is not None else ""
        )

    def compute_yes_probabilities(self, verdicts: Sequence[tuple[tuple[str, int], str, Verdict]]) -> list[float]:
        """Return P(yes) / (P(yes) + P(no)) at the verdict's position, for each ((prompt, index), reply, verdict)."""
        pairs = []
        for (prompt, _), reply, verdict in verdicts:
            # Encode each word with its prefix, because its first token may include a space or a brace.
            texts = [reply[: verdict.start] + word for word in verdict.words]
            word_ids = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
            prefix_length = next(i for i, pair in enumerate(zip(*word_ids, strict=False)) if pair[0] != pair[1])
            context = (*self._encode_prompt(prompt), *word_ids[0][:prefix_length])
            remaining_tokens = self.policy.context_length - max(map(len, word_ids)) + prefix_length
            pairs += [(context[-remaining_tokens:], tuple(ids[prefix_length:])) for ids in word_ids]
        unique_pairs = list(dict.fromkeys(pairs))
        log_probs = dict(zip(unique_pairs, self.policy.log_probs(unique_pairs), strict=True))
        yes, no = np.array([log_probs[pair].sum(dtype=float) for pair in pairs]).reshape(-1, 2).T
        return np.exp(yes - np.logaddexp(yes, no)).tolist()

    def _generate_replies(self, prompts: Sequence[list[int]], sampling: Sampling) -> list[Generation | None]:
        if not self._should_stop:
            return self.policy.generate(prompts, sampling)
        replies = self.policy.generate(prompts, dataclasses.replace(sampling, stop=VERDICT_STOPS))
        unfinished: dict[int, Generation] = {}
        for index, reply in enumerate(replies):
            if reply and reply.truncated and any(stop in reply.text for stop in VERDICT_STOPS):
                length = len(reply.token_ids)
                if parse_verdict(reply.text):
                    replies[index] = dataclasses.replace(reply, truncated=False)
                elif length < min(sampling.max_tokens, self.policy.context_length - len(prompts[index])):
                    unfinished[index] = reply  # It stopped inside its reasoning, or at text that is no verdict.
        if unfinished:
            remaining_tokens = sampling.max_tokens - min(len(reply.token_ids) for reply in unfinished.values())
            contexts = [[*prompts[index], *reply.token_ids] for index, reply in unfinished.items()]
            endings = self.policy.generate(contexts, dataclasses.replace(sampling, max_tokens=remaining_tokens))
            for (index, start), end in zip(unfinished.items(), endings, strict=True):
                replies[index] = end and Generation(
                    start.text + end.text, end.truncated, [*start.token_ids, *end.token_ids]
                )
        return replies

    def _encode_prompt(self, prompt: str) -> list[int]:
        return self.policy.encode_messages([{"role": "user", "content": prompt}])
