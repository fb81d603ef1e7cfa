"""The votes, zero-variance groups and verdicts that the shortcuts would save on real rollouts.

python -m benchmarks.speed.rollouts DATA_DIRECTORY

DATA_DIRECTORY/rollouts has JSONL files with a list of `responses` on each line. A vote samples 64 of a problem's
responses, with replacement if there are fewer. Problems with fewer than 16 responses are excluded from the votes.
"""

import random
from collections.abc import Iterator
from itertools import compress, cycle, islice
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.common import print_table, read_jsonl
from verl_urlvr.rewards import Generation, Rollout
from verl_urlvr.rewards.response_parser import ResponseParser
from verl_urlvr.rewards.voting import AdaptiveVote, matches, tally, winner

VOTE_COUNT, TRAINED_COUNT, GROUP_SIZE, MIN_RESPONSES, TRIAL_COUNT = 64, 32, 8, 16, 2000

# By data set, the responses to each problem.
type Datasets = dict[str, list[list[str | None]]]


def parse_responses(responses: list[str | None]) -> list[Rollout]:
    return ResponseParser().parse_responses([Generation(text or "") for text in responses])


def run_adaptive_vote(voters: list[Rollout], confidence: float | None) -> tuple[float, int, bool]:
    """Return the fraction of `voters` sampled, the round count, and whether stopping changed the majority answer."""
    vote = AdaptiveVote(voters[:TRAINED_COUNT], VOTE_COUNT - TRAINED_COUNT, confidence)
    while round_size := vote.get_next_round_size():
        vote.add_votes(voters[VOTE_COUNT - vote.remaining_count :][:round_size])
    is_changed = winner(tally([*voters[:TRAINED_COUNT], *vote.extra_rollouts])) != winner(tally(voters))
    return 1 - vote.remaining_count / VOTE_COUNT, vote.round_count, is_changed


def measure_votes(datasets: Datasets) -> Iterator[list[str]]:
    rng = random.Random(0)
    for name, problems in datasets.items():
        if not (usable_problems := [responses for responses in problems if len(responses) >= MIN_RESPONSES]):
            continue
        trials = []
        for responses in islice(cycle(usable_problems), TRIAL_COUNT):
            sample_responses = rng.sample if len(responses) >= VOTE_COUNT else rng.choices
            trials.append(parse_responses(sample_responses(responses, k=VOTE_COUNT)))
        for confidence in (None, 0.95, 0.75):
            outcomes = [run_adaptive_vote(voters, confidence) for voters in trials]
            fractions, round_counts, changes = zip(*outcomes, strict=True)
            rule = f"`stop_votes_at={confidence}`" if confidence else "exact"
            means = [f"{fmean(fractions):.1%}", f"{fmean(round_counts):.2f}"]
            yield [name, rule, *means, f"{sum(changes)} of {len(changes):,}"]


def measure_groups(datasets: Datasets) -> Iterator[list[str]]:
    for name, problems in datasets.items():
        groups = [parse_responses(responses[:GROUP_SIZE]) for responses in problems if len(responses) >= GROUP_SIZE]
        if not groups:
            continue
        is_zero_variance = [len(set(matches(group, winner(tally(group))))) == 1 for group in groups]
        distinct_fraction = sum(len(tally(group)) for group in groups) / sum(tally(group).total() for group in groups)
        text_lengths = [sum(len(rollout.text) for rollout in group) for group in groups]
        text_fraction = sum(compress(text_lengths, is_zero_variance)) / sum(text_lengths)
        text_cell = "" if "answers_only" in name else f"{text_fraction:.0%}"
        yield [name, f"{fmean(is_zero_variance):.0%}", text_cell, f"{1 - distinct_fraction:.0%}"]


def main(data_directory: Path) -> None:
    paths = sorted(data_directory.glob("rollouts/*.jsonl*"))
    datasets = {path.name.partition(".")[0]: [row["responses"] for row in read_jsonl(path)] for path in paths}
    header = ["Rollouts", "Rule", "Votes sampled", "Rounds per prompt", "Changed majorities"]
    print_table(header, measure_votes(datasets))
    header = ["Rollouts, in groups of 8", "Zero-variance groups", "Their share of the text", "Verdicts saved"]
    print_table(header, measure_groups(datasets))


if __name__ == "__main__":
    typer.run(main)
