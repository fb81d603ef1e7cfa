"""TraPO (arXiv 2512.13106): train on the unlabelled prompts whose pass rates develop like the labelled prompts' do."""

import dataclasses
import math
import random
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel, Field, PositiveInt

from verl_urlvr.errors import ConfigError, DataError, MissingInputError
from verl_urlvr.rewards import Context, LabelledGroup, Result, batch_reward
from verl_urlvr.rewards.answer_options import GradingOptions
from verl_urlvr.rewards.contract import DataUsage
from verl_urlvr.rewards.state import compute_prompt_key
from verl_urlvr.rewards.voting import matches, tally, winner
from verl_urlvr.utils.logs import warn_once

# Correlations are rounded to this many digits, so that rounding errors decide no tie and no threshold.
_CORRELATION_DIGITS = 9


class TrapoOptions(GradingOptions):
    warmup_epochs: PositiveInt = 8
    """An unlabelled prompt is not trained on in this many of its first visits."""
    min_correlation: float = Field(0.4, ge=-1, le=1)
    """Select each unlabelled prompt whose mean correlation with the references is at least this."""
    top_fraction: float = Field(0.1, ge=0, le=1)
    """Also select this fraction of a step's unlabelled prompts, and at least one, by highest correlation."""
    label_fraction: float = Field(1.0, gt=0, le=1)
    """Train on the labels of about this fraction of the labelled prompts, and treat the others as unlabelled."""

    def check_data_usage(self, usage: DataUsage) -> None:
        if usage.labelled_count * self.label_fraction < 1:
            raise DataError(
                f"pass_rate_matching needs labelled prompts, and {usage.labelled_count} of the {usage.prompt_count} "
                f"have a label, with urlvr.label_fraction={self.label_fraction}. Add labels, or use majority_vote."
            )
        if usage.labelled_count == usage.prompt_count and self.label_fraction == 1:
            raise DataError(
                f"All {usage.prompt_count} prompts have a label, so pass_rate_matching would equal ground_truth. Leave "
                "the answer empty in some rows, or set ++urlvr.label_fraction=0.25."
            )
        if usage.epochs <= self.warmup_epochs:
            raise ConfigError(
                f"The run's {usage.epochs:g} epochs end within urlvr.warmup_epochs={self.warmup_epochs}, so no "
                "unlabelled prompt would be trained on. Increase --epochs or trainer.total_epochs; the paper uses 15."
            )


@dataclasses.dataclass(slots=True)
class PassRates:
    """One prompt's history. Field names are stored in checkpoints.

    Attributes:
        rates: The pass rate at each visit.
        reference_length: How many of the first `rates` form a reference; 0 if the prompt is not one.
    """

    rates: list[float] = dataclasses.field(default_factory=list)
    reference_length: int = 0


class PassRateHistory(BaseModel):
    prompts: dict[str, PassRates] = {}


def compute_mean_correlations(
    histories: Sequence[Sequence[float]], references: Sequence[Sequence[float]]
) -> list[float]:
    """Return each history's mean Pearson correlation with `references`, over the first visits that all of them have."""
    max_length = min(map(len, references))
    lengths = [min(max_length, len(history)) for history in histories]
    centroids = {n: _standardize_rows([reference[:n] for reference in references]).mean(0) for n in set(lengths)}
    return [
        round(float(_standardize_rows([history[:length]])[0] @ centroids[length]), _CORRELATION_DIGITS)
        for history, length in zip(histories, lengths, strict=True)
    ]


def _standardize_rows(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Center each row and scale it to unit norm. A constant row becomes 0, and so has correlation 0."""
    values = np.array(rows, np.float64)
    centered = values - values.mean(1, keepdims=True)
    norms, has_variance = np.linalg.norm(centered, axis=1, keepdims=True), np.ptp(values, axis=1, keepdims=True) > 0
    return np.divide(centered, norms, out=np.zeros_like(centered), where=has_variance)


def _select_candidates(candidates: dict[str, PassRates], state: PassRateHistory, options: TrapoOptions) -> set[str]:
    """Return the ids of the `candidates` to train on, and make their histories references."""
    if not candidates:
        return set()
    if not (references := [h.rates[: h.reference_length] for h in state.prompts.values() if h.reference_length]):
        warn_once("No labelled prompt has been sampled, so no prompt is trained on. Increase urlvr.label_fraction.")
        return set()
    values = compute_mean_correlations([history.rates for history in candidates.values()], references)
    correlations = dict(zip(candidates, values, strict=True))
    top_count = max(1, math.floor(round(options.top_fraction * len(candidates), 9)))
    selected = set(sorted(correlations, key=correlations.__getitem__, reverse=True)[:top_count])
    selected |= {group_id for group_id, value in correlations.items() if value >= options.min_correlation}
    for group_id in selected:
        candidates[group_id].reference_length = len(candidates[group_id].rates)
    return selected


@batch_reward("pass_rate_matching", needs=["label"], options=TrapoOptions, family="Ensemble", state_cls=PassRateHistory)
def compute_matching_rewards(groups: Sequence[LabelledGroup], options: TrapoOptions, context: Context) -> Result:
    """The label where there is one, and the majority on prompts whose pass rates develop like the labelled ones'."""
    scores, unlabelled = [], {}
    for group in groups:
        key = compute_prompt_key(group.messages)
        history = context.state.prompts.setdefault(key, PassRates())
        if group.label is not None and random.Random(f"{context.seed} {key}").random() < options.label_fraction:
            scores.append(list(map(float, options.grade_rollouts(group.rollouts, group.label, group.question))))
            history.rates.append(fmean(scores[-1]))
            history.reference_length = len(history.rates)
        elif not context.step:
            raise MissingInputError(
                f"pass_rate_matching selects the unlabelled problem {group.question[:80]!r} by its pass rates during "
                "training. Offline, use majority_vote with ++urlvr.use_labels=true."
            )
        else:
            votes = tally(group.rollouts)
            scores.append(matches(group.rollouts, winner(votes)))
            is_tied = list(votes.values()).count(max(votes.values(), default=0)) > 1
            history.rates.append(0.0 if is_tied else fmean(scores[-1]))
            unlabelled[group.id] = history
    candidates = {group_id: h for group_id, h in unlabelled.items() if len(h.rates) > options.warmup_epochs}
    skipped = frozenset(unlabelled.keys() - _select_candidates(candidates, context.state, options))
    metrics = {"labelled_rate": 1 - len(unlabelled) / len(groups), "skipped_rate": len(skipped) / len(groups)}
    return Result(scores, metrics, skipped)
