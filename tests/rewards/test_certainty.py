import math

import harness
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_urlvr import score
from verl_urlvr.errors import MissingInputError
from verl_urlvr.local import token_statistics
from verl_urlvr.rewards import Context, Generation, Group, Rollout
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.response_parser import ResponseParser

NAMES = ["log_prob", "entropy", "self_certainty", "disparity"]


def compute_rewards(name, rollouts, **options):
    result = Method(name, options).score_groups([Group(id="g", rollouts=rollouts)], {}, Context())
    return result.scores[0], result.metrics


def build_rollout(answer="1", answer_tokens=None, **statistics):
    arrays = {name: np.array(values, np.float32) for name, values in statistics.items()}
    return Rollout(index=0, text="", answer=answer, answer_tokens=answer_tokens, statistics=arrays)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("self_certainty", {}, 0.4743),
        ("token_entropy", {}, -0.6656),
        ("trajectory_entropy", {}, -0.2395),
        ("probability", {"literal": True}, math.exp(-0.2395)),
        ("probability_disparity", {}, 0.6805),
    ],
)
def test_one_token_with_logits_2_0_0(name, options, expected):
    actual = token_statistics.compute_token_statistics(torch.tensor([[2.0, 0, 0]]), torch.tensor([0]), 1.0, NAMES)
    one = build_rollout(answer_tokens=(0, 1), **{key: value.numpy() for key, value in actual.items()})
    assert compute_rewards(name, [one], **options)[0] == pytest.approx([expected], abs=1e-4)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([torch.float32, torch.bfloat16]))
def test_statistics_match_float64_formulas(seed, tokens, dtype):
    generator, vocabulary = torch.Generator().manual_seed(seed), 50_000
    logits = (4 * torch.randn(tokens, vocabulary, generator=generator) + 20).to(dtype)
    sampled = torch.randint(vocabulary, (tokens,), generator=generator)
    temperature, before = 0.3 + torch.rand(tokens, generator=generator), logits.clone()
    with torch.autocast("cpu", torch.bfloat16):
        actual = token_statistics.compute_token_statistics(logits, sampled, temperature, NAMES)
    log_p = (logits.double() / temperature.double()[:, None]).log_softmax(-1)
    best = log_p.exp().topk(2).values
    expected = {
        "log_prob": log_p[range(tokens), sampled],
        "entropy": -(log_p.exp() * log_p).sum(-1),
        "self_certainty": (-math.log(vocabulary) - log_p).mean(-1),
        "disparity": best[:, 0] - best[:, 1],
    }
    for name in NAMES:
        assert actual[name].dtype == torch.float32
        assert actual[name].tolist() == pytest.approx(expected[name].tolist(), abs=1e-4)
    assert torch.equal(logits, before)


def test_statistics_allocate_no_tokens_by_vocabulary_tensor():
    logits = torch.zeros(400, 50_000, dtype=torch.bfloat16)
    with torch.profiler.profile(profile_memory=True) as profile:
        token_statistics.compute_token_statistics(logits, torch.zeros(400, dtype=torch.long), 0.6, NAMES)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < logits.nbytes / 8


def test_banned_token_adds_no_entropy():
    actual = token_statistics.compute_token_statistics(
        torch.tensor([[0, 0, -math.inf]]), torch.tensor([0]), 1.0, ["entropy"]
    )
    assert actual["entropy"].item() == pytest.approx(math.log(2))


def test_probability_underflows_only_in_literal_form():
    long = [build_rollout(log_prob=[-0.5] * 4000), build_rollout(log_prob=[-0.5] * 4002)]
    assert compute_rewards("probability", long)[0] == pytest.approx([1, math.exp(-1)])
    assert compute_rewards("probability", long, literal=True) == ([0, 0], {"underflow_rate": 1})


def test_sum_aggregate_and_no_answer_reward():
    group = [build_rollout(entropy=[1, 2]), build_rollout(answer=None, entropy=[3, 5])]
    assert compute_rewards("token_entropy", group)[0] == [-1.5, -4]
    assert compute_rewards("token_entropy", group, aggregate="sum")[0] == [-3, -8]
    assert compute_rewards("token_entropy", group, no_answer_reward=-7)[0] == [-1.5, -7]


def test_disparity_covers_only_answer_tokens():
    group = [build_rollout(answer_tokens=(1, 3), disparity=[0, 0.5, 1, 0]), build_rollout(answer=None, disparity=[1])]
    assert compute_rewards("probability_disparity", group)[0] == [0.75, 0]


def test_missing_statistic_raises():
    with pytest.raises(MissingInputError, match="entropy"):
        compute_rewards("token_entropy", [build_rollout(log_prob=[-1])])


class ByteTokenizer:
    """A byte-level tokenizer whose tokens are given."""

    def __init__(self, pieces):
        self.all_special_tokens, self.added_tokens_decoder = [], {}
        self.pieces = pieces

    def decode(self, ids, skip_special_tokens):
        return b"".join(self.pieces[i] for i in ids).decode(errors="replace")


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([rb"So \boxed", b"{", b"1", b"2", b"}", b""], (2, 4)),
        ([rb"So \boxed", b"{-", b"1}."], (1, 3)),
        ([b"\xc3", b"\xa9", rb"\boxed{", b"\xcf", b"\x80", b"}"], (3, 5)),
    ],
)
def test_answer_token_range(pieces, expected):
    tokenizer, ids = ByteTokenizer(pieces), list(range(len(pieces)))
    (rollout,) = ResponseParser(tokenizer=tokenizer).parse_responses(
        [Generation(tokenizer.decode(ids, True), token_ids=ids)]
    )
    assert rollout.answer_tokens == expected


def test_reasoning_opened_by_prompt_has_no_answer():
    responses = [Generation(r"Perhaps \boxed{1}, but", truncated=True), Generation(r"\boxed{1}?</think>\boxed{2}")]
    assert [r.answer for r in ResponseParser().parse_responses(responses, prompt_end="assistant\n<think>\n")] == [
        None,
        "2",
    ]


def test_offline_scores_match_plain_transformers_across_windows(tiny_model):
    reference, responses = harness.Reference(tiny_model), ["It is 4.", "no, " * 300, ""]
    prompt = reference.tokenizer("user: 2+2?\nassistant: ")["input_ids"]
    expected = [
        reference.log_probs(prompt, [*reference.tokenizer(text)["input_ids"], reference.tokenizer.eos_token_id], 0.6)
        for text in responses
    ]
    actual = score("trajectory_entropy", responses, question="2+2?", model=str(tiny_model), temperature=0.6)
    assert actual == pytest.approx([values.mean().item() for values in expected], abs=1e-4)
