"""`samples.json` in a run directory: a few rollouts of one prompt, at about ten steps and at the latest step."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from verl_urlvr.errors import DataError
from verl_urlvr.rewards.contract import Group
from verl_urlvr.utils import atomic_write
from verl_urlvr.utils.json_io import read_json

SAMPLES_FILE = "samples.json"
MAX_ROLLOUTS, MAX_CHARS, STEP_COUNT = 4, 2000, 10


class SampleRollout(BaseModel):
    """Store one rollout. `correct` is None for a problem that cannot be graded."""

    text: str
    answer: str | None
    reward: float
    correct: bool | None


class Sample(BaseModel):
    """Store some rollouts of one prompt at one step."""

    step: int
    question: str
    label: str | None
    rollouts: list[SampleRollout]


def take_sample(
    step: int,
    groups: Sequence[Group],
    scores: Sequence[Sequence[float]],
    labels: Mapping[str, str | None],
    correctness: Mapping[str, Sequence[bool]],
) -> Sample:
    """Select rollouts of one group at evenly spaced ranks, from the highest reward to the lowest.

    The group is selected by the hash of its question, so a small dataset shows the same prompt at every step.
    """
    pairs = zip(groups, scores, strict=True)
    group, rewards = min(pairs, key=lambda pair: hashlib.sha256(pair[0].question.encode()).digest())
    ranked = sorted(range(len(rewards)), key=lambda index: -rewards[index])
    ranks = sorted({round(rank * (len(ranked) - 1) / (MAX_ROLLOUTS - 1)) for rank in range(MAX_ROLLOUTS)})
    rollouts = [
        SampleRollout(
            text=_truncate_middle(group.rollouts[index].text),
            answer=(answer := group.rollouts[index].answer) and _truncate_middle(answer, MAX_CHARS // 10),
            reward=rewards[index],
            correct=correctness[group.id][index] if group.id in correctness else None,
        )
        for index in (ranked[rank] for rank in ranks)
    ]
    label = labels.get(group.id)
    question = _truncate_middle(group.question)
    return Sample(step=step, question=question, label=label and _truncate_middle(label), rollouts=rollouts)


def save_sample(directory: Path, sample: Sample, total_steps: int) -> None:
    """Append `sample`, keeping about `STEP_COUNT` earlier steps and dropping those that a resumed run repeats."""
    kept: list[Sample] = []
    with suppress(DataError):  # A damaged file must not stop training.
        for stored in read_samples(directory):
            if stored.step < sample.step and (not kept or stored.step - kept[-1].step >= total_steps / STEP_COUNT):
                kept.append(stored)
    atomic_write.write_file(directory / SAMPLES_FILE, TypeAdapter(list[Sample]).dump_json([*kept, sample], indent=1))


def read_samples(directory: Path) -> list[Sample]:
    """Return the samples in `directory`, or an empty list without the file. Raise DataError if it is damaged."""
    return read_json(directory / SAMPLES_FILE, list[Sample]) or []


def _truncate_middle(text: str, max_chars: int = MAX_CHARS) -> str:
    """Keep both ends of `text`, since the answer comes last."""
    if len(text) <= max_chars:
        return text
    return f"{text[: max_chars // 2]}\n[… {len(text) - max_chars:,} characters …]\n{text[-max_chars // 2 :]}"
