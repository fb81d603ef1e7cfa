"""Convert scored responses to preference pairs (RLSF, arXiv 2507.21931) for TRL's reward and DPO trainers."""

import itertools
from typing import Any

from verl_urlvr.errors import DataError
from verl_urlvr.scoring.scorer import ScoringResult


def build_preference_pairs(
    scored: ScoringResult, *, conversational: bool, max_pairs: int | None = None
) -> list[dict[str, Any]]:
    """Return every pair of distinct responses whose rewards differ, in descending order of the difference.

    Args:
        conversational: Write chat messages, to which TRL applies the model's template; otherwise plain text.
        most: The maximum number of pairs.

    Raises:
        DataError: The problem has responses but no prompt.
    """
    problem = scored.problem
    prompt = problem.question if conversational else problem.prompt or problem.question
    if problem.responses and not prompt:
        raise DataError(f"A preference pair needs its prompt, and the problem {problem.id} has none. Add its text.")

    def format_turn(role: str, text: str) -> Any:
        return [{"role": role, "content": text}] if conversational else text

    rewards = {} if scored.skipped else dict(zip(problem.responses, scored.rewards, strict=True))
    ranked = sorted(rewards, key=rewards.__getitem__, reverse=True)
    pairs = [pair for pair in itertools.combinations(ranked, 2) if rewards[pair[0]] > rewards[pair[1]]]
    pairs.sort(key=lambda pair: rewards[pair[1]] - rewards[pair[0]])
    return [
        {
            "prompt": format_turn("user", prompt),
            "chosen": format_turn("assistant", chosen),
            "rejected": format_turn("assistant", rejected),
            "score_chosen": rewards[chosen],
            "score_rejected": rewards[rejected],
        }
        for chosen, rejected in pairs[:max_pairs]
    ]
