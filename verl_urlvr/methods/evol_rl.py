"""EVOL-RL (arXiv 2509.15194): the majority sets the reward's sign, and the response's novelty its size."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt

from verl_urlvr.answers.reasoning import strip_reasoning
from verl_urlvr.methods import embeddings
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, RunLimits, batch_reward
from verl_urlvr.rewards.voting import matches, tally, winner

_INVALID_REWARD = -1.0
# Min-max normalization would stretch a smaller range of novelties, which is rounding error, to the whole band.
_MIN_NOVELTY_RANGE = 1e-6


class NoveltyOptions(Options):
    embedding_model_path: str = "Qwen/Qwen3-Embedding-4B"
    """A sentence-transformers model, as a directory or a Hugging Face name."""
    embedding_device: str = "cpu"
    """The device of that model, in the trainer's process."""
    embedding_batch_size: PositiveInt = 8
    """The number of responses per forward pass of that model."""

    def check_limits(self, limits: RunLimits) -> None:
        embeddings.require_sentence_transformers()

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        # This hook runs in the process that scores, so the model stays loaded.
        embeddings.load_embedding_model(self.embedding_model_path, self.embedding_device)


def compute_band_rewards(vectors: np.ndarray, is_majority: np.ndarray) -> np.ndarray:
    """Return rewards in [0.5, 1] for the majority and in [-1, -0.5] for the others, from two or more unit `vectors`."""
    similarities = np.clip(vectors @ vectors.T, 0, 1)
    np.fill_diagonal(similarities, 0)
    normalized = np.ones(len(vectors))
    for side in (is_majority, ~is_majority):
        if (size := side.sum()) > 1:
            rows = similarities[side]
            novelty = 1 - (rows[:, side].sum(1) / (size - 1) + rows.max(1)) / 2
            span = np.ptp(novelty)
            normalized[side] = (novelty - novelty.min()) / span if span > _MIN_NOVELTY_RANGE else 0.5
    return np.where(is_majority, 0.5, -1.0) + normalized / 2


def _score_group(group: Group, majority_key: str | None, options: NoveltyOptions) -> list[float]:
    voters = [voter for voter in group.voters if voter.key is not None]
    if len(voters) < 2:
        return [_INVALID_REWARD] * len(group.rollouts)
    texts = [voter.text[slice(*next(strip_reasoning(voter.text), (0, None)))] for voter in voters]
    model, device = options.embedding_model_path, options.embedding_device
    vectors = embeddings.embed_texts(model, device, texts, options.embedding_batch_size)
    values = compute_band_rewards(vectors, np.array(matches(voters, majority_key), bool))
    rewards = dict(zip((voter.index for voter in voters), values.tolist(), strict=True))
    return [rewards.get(rollout.index, _INVALID_REWARD) for rollout in group.rollouts]


@batch_reward("novelty_vote", needs=["votes"], options=NoveltyOptions, family="Ensemble")
def compute_novelty_rewards(groups: Sequence[Group], options: NoveltyOptions, context: Context) -> Result:
    """0.5 to 1 for the majority answer and -1 to -0.5 otherwise, higher for a response unlike the group's others."""
    scores = [_score_group(group, winner(tally(group.voters)), options) for group in groups]
    verdicts = {group.id: [score > 0 for score in row] for group, row in zip(groups, scores, strict=True)}
    return Result(scores, verdicts=verdicts)
