import dataclasses
import itertools
import random
from types import SimpleNamespace

import pytest
from methods.group_builders import box_answers, build_group, parse_answers, sample_answers, score_step
from methods.voting_references import CumulativeVoteReference

from verl_urlvr import Prompt, score
from verl_urlvr.errors import DataError
from verl_urlvr.rewards import Generation
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state


def score_visits(method, *visits):
    return [score_step(method, [build_group(parse_answers(visit))]).scores[0] for visit in visits]


def reload_state(method, directory):
    (part,) = method.parts
    save_state(part.state, method.name, directory)
    part.state = load_state(part.reward.state_cls, method.name, directory)


def test_stored_votes_overrule_current_majority_and_tie_goes_to_earlier_answer():
    method = Method("cumulative_vote")
    assert score_visits(method, "aaa-", "bbba", "bb--") == [[1, 1, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0]]
    result = score_step(method, [build_group(parse_answers("aab-"))])
    assert (result.scores, result.targets) == ([[1, 1, 0, 0]], {"0": "a"})
    assert result.metrics == {"overruled_rate": 0, "stored_votes": 12}


@pytest.mark.parametrize("decay", [0, 0.5, 1])
def test_rewards_equal_recount_of_all_visits_across_reloads(decay, tmp_path):
    rng, method = random.Random(0), Method("cumulative_vote", {"vote_decay": decay})
    reference = CumulativeVoteReference(decay)
    for step in range(30):
        batch = [(f"Question {rng.randrange(6)}", sample_answers(rng, 5), 3) for _ in range(4)]
        groups = [build_group(votes, n, id=str(i), question=text) for i, (text, votes, n) in enumerate(batch)]
        assert score_step(method, groups).scores == reference.score_step(batch)
        streaks = [history.zero_variance_count for history in method.parts[0].state.prompts.values()]
        assert sorted(streaks) == sorted(reference.streaks.values())
        if step % 10 == 0:
            reload_state(method, tmp_path)


def test_state_is_bounded_and_keeps_frequent_answers(tmp_path):
    method = Method("cumulative_vote")
    for visit in range(40):
        result = score_step(method, [build_group([*(str(1000 + 7 * visit + i) for i in range(6)), "5", "5"])])
    assert result.scores == [[0] * 6 + [1, 1]]
    reload_state(method, tmp_path)
    assert [len(history.votes) for history in method.parts[0].state.prompts.values()] == [16]
    assert (tmp_path / "urlvr_state_cumulative_vote.json").stat().st_size < 300


@pytest.mark.parametrize(("first", "second"), [("5", r"5\text{ cm}"), (r"5\text{ cm}", "5")])
def test_omitted_unit_votes_with_unit_of_another_visit(first, second, tmp_path):
    method = Method("cumulative_vote")
    for answers in ([first, first, "7"], [second, second, "7", "7"]):
        rollouts = method.build_parser().parse_responses(list(map(Generation, box_answers(*answers))))
        result = score_step(method, [dataclasses.replace(build_group([]), rollouts=rollouts)])
        reload_state(method, tmp_path)
    assert result.scores == [[1, 1, 0, 0]]


def test_equal_questions_in_different_contexts_have_separate_histories():
    method = Method("cumulative_vote")
    score_visits(method, "aaaa")
    group = build_group(parse_answers("bba"))
    group = dataclasses.replace(group, messages=[{"role": "system", "content": "A passage."}, *group.messages])
    assert score_step(method, [group]).scores == [[1, 1, 0]]
    with pytest.raises(DataError, match="cannot identify the prompt"):
        score_step(method, [dataclasses.replace(group, messages=[{"role": "user", "content": [object()]}])])


def test_offline_rows_accumulate_in_order_only_under_equal_questions():
    responses = [box_answers(1, 1, 2), box_answers(2, 2, 2, 1), box_answers(1, 1, 2)]
    assert score("cumulative_vote", responses[:2], question="Same?") == [[1, 1, 0], [1, 1, 1, 0]]
    responses = [box_answers(1, 1, 1), box_answers(2, 2, 1)]
    assert score("cumulative_vote", responses, question="Same?") == [[1, 1, 1], [0, 0, 1]]
    for question in ("", ["One?", "Two?"]):
        assert score("cumulative_vote", responses, question=question) == [[1, 1, 1], [1, 1, 0]]


def collect_questions(streaks, batch_size, steps, **options):
    """Return each step's questions, for prompts with fixed `streaks` of zero-variance groups, and the fetch counts."""
    method = Method("cumulative_vote", options)
    groups = [build_group(["a", "a"], question=str(index)) for index in range(len(streaks))]
    for group, streak in zip(groups, streaks, strict=True):
        for _ in range(streak):
            score_step(method, [group])
    prompts, fetched = [Prompt(messages=group.messages, question=group.question) for group in groups], []
    loader = itertools.cycle(prompts)

    def fetch_prompts(count):
        fetched.extend(itertools.islice(loader, count))
        return fetched[-count:]

    client = SimpleNamespace(batch_size=batch_size, group_size=2, dataset=prompts, fetch_prompts=fetch_prompts)
    client.generate_groups, client.log_metrics = lambda chosen: [prompt.question for prompt in chosen], dict
    part, contexts = method.collector, map(method.build_context, range(1, steps + 1))
    batches = [part.call_with_client(part.reward.collect_fn, client, context) for context in contexts]
    return batches, [fetched.count(prompt) for prompt in prompts]


def test_visit_frequency_halves_per_zero_variance_group_down_to_minimum():
    batches, fetch_counts = collect_questions([0, 1, 2, 3, 9], 2, 1500)
    visits = list(itertools.chain(*batches))
    for index, probability in enumerate([1, 0.5, 0.25, 0.125, 0.05]):
        standard_error = (probability * (1 - probability) / fetch_counts[index]) ** 0.5
        assert visits.count(str(index)) / fetch_counts[index] == pytest.approx(probability, abs=4 * standard_error)


def test_skipping_is_seeded_optional_and_never_empties_step():
    batches, _ = collect_questions([9] * 4, 4, 40)
    assert min(map(len, batches)) == 1 and set(itertools.chain(*batches)) == set("0123")
    assert batches == collect_questions([9] * 4, 4, 40)[0] != collect_questions([9] * 4, 4, 40, seed=1)[0]
    assert collect_questions([9] * 4, 4, 2, skip_prompts=False)[0] == [list("0123")] * 2
