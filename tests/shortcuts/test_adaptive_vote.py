import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from verl_urlvr.rewards import Rollout
from verl_urlvr.rewards.voting import AdaptiveVote, tally, winner

FAILED = "!"


def run_adaptive_vote(letters, first, confidence=None):
    """Return the winner, the vote count and the round count. A space is a response with no answer."""
    votes = [Rollout(index=index, text="", key=letter.strip() or None) for index, letter in enumerate(letters)]
    adaptive_vote, vote_count = AdaptiveVote(votes[:first], len(votes) - first, confidence), first
    while size := adaptive_vote.get_next_round_size():
        assert 0 < size <= len(votes) - vote_count
        adaptive_vote.add_votes(
            [None if vote.key == FAILED else vote for vote in votes[vote_count : vote_count + size]]
        )
        vote_count += size
    assert adaptive_vote.remaining_count == len(votes) - vote_count
    return winner(tally([*votes[:first], *adaptive_vote.extra_rollouts])), vote_count, adaptive_vote.round_count


@given(st.text("aab c", min_size=1, max_size=8), st.text(f"abbd {FAILED}", max_size=16))
@settings(max_examples=1500, derandomize=True, deadline=None)
def test_winner_equals_that_of_all_votes(first, extra):
    answers = [letter for letter in first + extra if letter.isalpha()]
    actual, _, round_count = run_adaptive_vote(first + extra, len(first))
    assert actual == max(answers, key=answers.count, default=None)
    assert round_count <= 3


@pytest.mark.parametrize(
    ("first", "extra", "sampled_count"),
    [
        ("aaaa", "bbbb", 0),  # A later answer can only tie.
        ("aaab", "bb", 0),
        ("baaa", "bb", 2),  # An earlier one wins the tie.
        ("    ", "abb", 3),
    ],
)
def test_decided_vote_stops(first, extra, sampled_count):
    assert run_adaptive_vote(first + extra, len(first))[1] == len(first) + sampled_count


def test_statistical_rule_stops_at_its_posterior():
    rng = random.Random(0)
    for _ in range(50):
        first, second = sorted(rng.sample(range(12), 2), reverse=True)
        letters, posterior = "a" * first + "b" * second + "c" * 64, stats.beta(first + 1, second + 1).sf(0.5)
        assert run_adaptive_vote(letters, first + second, posterior - 1e-9)[1] == first + second
        assert run_adaptive_vote(letters, first + second, posterior + 1e-9)[1] > first + second
