"""Sample tokens from logits, with separate parameters and a random generator per sequence, in vLLM's order."""

import random
from collections.abc import Callable, Collection, Sequence

import torch

from verl_urlvr.local.request import Completion, FinishReason, Request

Decoder = Callable[[list[int]], str]
_MASKED_LOGIT = float("-inf")


class SequenceState:
    """Track one request during generation."""

    def __init__(self, request: Request, eos_token_ids: Collection[int], decode: Decoder | None) -> None:
        self.request = request
        self.token_ids: list[int] = []
        self.log_probs: list[float] = []
        self.prompt_log_probs: list[dict[int, float]] | None = None
        self.finish_reason: FinishReason | None = None
        # A separate generator makes a sample independent of the rest of its batch.
        self.rng = random.Random(int(torch.randint(2**62, ())) if request.seed is None else request.seed)
        self.end_token_ids = {*request.stop_token_ids, *eos_token_ids}
        self._stop_token_ids = set(request.stop_token_ids) if request.ignore_eos else self.end_token_ids
        self._decode = decode

    def append_token(self, token: int, log_prob: float) -> None:
        """Append `token`, and set `finish_reason` if it ends the sequence."""
        self.token_ids.append(token)
        self.log_probs.append(log_prob)
        if token in self._stop_token_ids or self._has_stop_string():
            self.finish_reason = "stop"
        elif len(self.token_ids) == self.request.max_tokens:
            self.finish_reason = "length"

    def build_completion(self) -> Completion:
        """Return the tokens so far. An unfinished sequence has the finish reason "abort"."""
        return Completion(self.token_ids, self.log_probs, self.finish_reason or "abort", self.prompt_log_probs)

    def _has_stop_string(self) -> bool:
        stop_strings = self.request.stop
        if not stop_strings or self._decode is None or len(self.token_ids) <= self.request.min_tokens:
            return False
        # A token is at least one byte long, so this suffix contains any match that the last token completes.
        tail = self.token_ids[-max(len(stop.encode()) for stop in stop_strings) - 1 :]
        before, after = self._decode(tail[:-1]), self._decode(tail)
        return any(after.count(stop) > before.count(stop) for stop in stop_strings)


def sample_next_tokens(logits: torch.Tensor, sequences: Sequence[SequenceState]) -> None:
    """Append one token to each of `sequences`, given its row of `logits`.

    Raises:
        FloatingPointError: A next-token distribution is not finite.
    """
    scores = logits.to(torch.float32, copy=True)
    for sequence_scores, sequence in zip(scores, sequences, strict=True):
        _apply_penalties(sequence_scores, sequence)
        if sequence.request.temperature > 0:
            _apply_logits_processors(sequence_scores, sequence.request)
    log_probs = scores.log_softmax(-1)
    if log_probs[:, 0].isnan().any():
        raise FloatingPointError(
            "The next-token distribution is not finite: either the weights have diverged (lower the learning rate) "
            "or allowed_token_ids and min_tokens together leave no token."
        )
    for sequence_logits, sequence_log_probs, sequence in zip(logits, log_probs, sequences, strict=True):
        is_greedy = sequence.request.temperature == 0
        token = int(sequence_log_probs.argmax()) if is_greedy else _sample_token(sequence_log_probs, sequence.rng)
        reported = sequence_logits.float().log_softmax(-1) if sequence.request.raw_logprobs else sequence_log_probs
        sequence.append_token(token, float(reported[token]))


def _sample_token(log_probs: torch.Tensor, rng: random.Random) -> int:
    cumulative = log_probs.exp().cumsum(0, dtype=torch.float64)
    # Take the first entry strictly above the random value, so that a token of probability zero is never sampled.
    return int(torch.searchsorted(cumulative, cumulative[-1] * rng.random(), right=True))


def _apply_penalties(scores: torch.Tensor, sequence: SequenceState) -> None:
    request = sequence.request
    if request.allowed_token_ids is not None:
        allowed_ids = list(request.allowed_token_ids)
        kept_scores = scores[allowed_ids]
        scores.fill_(_MASKED_LOGIT)[allowed_ids] = kept_scores
    if len(sequence.token_ids) < request.min_tokens:
        scores[list(sequence.end_token_ids)] = _MASKED_LOGIT
    if request.logit_bias:
        scores[list(request.logit_bias)] += scores.new_tensor(list(request.logit_bias.values()))
    if request.repetition_penalty != 1:
        seen_ids = list({*request.prompt_ids, *sequence.token_ids})
        seen_scores, penalty = scores[seen_ids], request.repetition_penalty
        scores[seen_ids] = torch.where(seen_scores > 0, seen_scores / penalty, seen_scores * penalty)
    if sequence.token_ids and (request.presence_penalty or request.frequency_penalty):
        generated_ids, counts = torch.tensor(sequence.token_ids, device=scores.device).unique(return_counts=True)
        scores[generated_ids] -= request.presence_penalty + request.frequency_penalty * counts


def _apply_logits_processors(scores: torch.Tensor, request: Request) -> None:
    if request.temperature != 1:
        scores /= request.temperature
    if request.min_p > 0:
        scores.masked_fill_((scores - scores.max()).exp() < request.min_p, _MASKED_LOGIT)
    if 0 < request.top_k < len(scores):
        scores.masked_fill_(scores < scores.topk(request.top_k).values[-1], _MASKED_LOGIT)
    if request.top_p < 1:
        probs = scores.softmax(0)
        # Tokens below this bound have a total probability below 1 - top_p, so they need no sorting.
        candidates = (probs >= (1 - request.top_p) / len(probs)).nonzero()[:, 0]
        sorted_probs, order = probs[candidates].sort(descending=True)
        nucleus = candidates[order[sorted_probs.cumsum(0) - sorted_probs < request.top_p]]
        kept_scores = scores[nucleus]
        scores.fill_(_MASKED_LOGIT)[nucleus] = kept_scores
