"""What the models of a collective share: problems by id and answers by key, so that no tokenizer is involved."""

import functools
import random
from dataclasses import dataclass
from pathlib import Path

from verl_urlvr.errors import DataError
from verl_urlvr.utils.json_io import read_json, write_json

# By problem id, the key of each sampled answer; None where a response has no answer.
Votes = dict[str, list[str | None]]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The problems of each step, which are the same for every model."""

    members: int
    problems: list[str]
    batch: int
    steps: int
    seed: int

    def get_problem_ids(self, step: int) -> list[str]:
        """Return the problems of `step`. Each epoch has its own order. The first step is 1."""
        shuffle_epoch = functools.cache(
            lambda epoch: random.Random(f"{self.seed} {epoch}").sample(self.problems, len(self.problems))
        )
        positions = (divmod(index, len(self.problems)) for index in range((step - 1) * self.batch, step * self.batch))
        return [shuffle_epoch(epoch)[position] for epoch, position in positions]


class PeerVoteStore:
    """`votes/` in the top-level run directory. Members count from 1."""

    def __init__(self, run_directory: Path) -> None:
        self.path = run_directory / "votes"

    def write_schedule(self, schedule: Schedule) -> None:
        write_json(self.path / "schedule.json", schedule)

    @functools.cached_property
    def schedule(self) -> Schedule:
        return _read_required(self.path / "schedule.json", Schedule)

    def has_votes(self, member: int, step: int) -> bool:
        return self._get_path(member, step).exists()

    def write_votes(self, member: int, step: int, votes: Votes) -> None:
        write_json(self._get_path(member, step), votes)

    def read_peer_votes(self, member: int, step: int) -> list[Votes]:
        return [_read_required(self._get_path(peer, step), Votes) for peer in self.list_peers(member)]

    def list_peers(self, member: int) -> list[int]:
        return [peer for peer in range(1, self.schedule.members + 1) if peer != member]

    def _get_path(self, member: int, step: int) -> Path:
        return self.path / f"model-{member}" / f"step-{step}.json"


def _read_required[T](path: Path, value_type: type[T]) -> T:
    if (content := read_json(path, value_type)) is None:
        raise DataError(f"{path} is missing. Repeat the `urlvr train` command, which writes it again.")
    return content
