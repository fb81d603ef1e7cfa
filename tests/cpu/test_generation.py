"""Generation against plain `transformers`: one unpadded sequence at a time, with no cache."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers
from scipy.stats import chisquare
from tiny import make_model

from verl_urlvr.errors import ConfigError
from verl_urlvr.local import generation
from verl_urlvr.local.generation import Request, generate

PROMPTS = [[5, 6, 7], [9], [20, 21, 22, 23, 24, 25, 26, 27, 28], [5, 6, 7], [40, 3, 3, 3, 8]]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(model_directory):
    return transformers.AutoModelForCausalLM.from_pretrained(model_directory)


@pytest.fixture(scope="module")
def tokenizer(model_directory):
    return transformers.AutoTokenizer.from_pretrained(model_directory)


@pytest.fixture
def calls(model):
    """Record the input shape and the number of positions with logits, for each forward pass."""
    shapes = []
    hook = model.register_forward_hook(
        lambda module, args, kwargs, output: shapes.append((*kwargs["input_ids"].shape, output.logits.shape[1])),
        with_kwargs=True,
    )
    yield shapes
    hook.remove()


@torch.no_grad()
def compute_reference_log_probs(model, ids, processors=()):
    ids = torch.tensor([ids])
    return transformers.LogitsProcessorList(processors)(ids, model(ids).logits[:, -1]).log_softmax(-1)[0]


def assert_log_probs_match(model, requests, processors=()):
    for request, completion in zip(requests, generate(model, requests), strict=True):
        expected = [
            float(
                compute_reference_log_probs(model, [*request.prompt_ids, *completion.token_ids[:position]], processors)[
                    token
                ]
            )
            for position, token in enumerate(completion.token_ids)
        ]
        assert completion.log_probs == pytest.approx(expected, abs=1e-4)


def make_requests(**params):
    return [Request(prompt, max_tokens=3 + 2 * index, seed=index, **params) for index, prompt in enumerate(PROMPTS)]


def test_greedy_equals_transformers_generate(model):
    requests = make_requests(temperature=0)
    for request, completion in zip(requests, generate(model, requests), strict=True):
        expected = model.generate(
            torch.tensor([request.prompt_ids]), max_new_tokens=request.max_tokens, do_sample=False
        )
        assert completion.token_ids == expected[0, len(request.prompt_ids) :].tolist()


@pytest.mark.parametrize(
    ("params", "processors"),
    [
        ({}, []),
        ({"temperature": 0.6}, [transformers.TemperatureLogitsWarper(0.6)]),
        ({"top_k": 4}, [transformers.TopKLogitsWarper(4)]),
        ({"min_p": 0.3}, [transformers.MinPLogitsWarper(0.3)]),
        (
            {"repetition_penalty": 1.7, "temperature": 0.8, "top_k": 30, "top_p": 0.7},
            [
                transformers.RepetitionPenaltyLogitsProcessor(1.7),
                transformers.TemperatureLogitsWarper(0.8),
                transformers.TopKLogitsWarper(30),
                transformers.TopPLogitsWarper(0.7),
            ],
        ),
        ({"logit_bias": {7: 3.0}}, [transformers.SequenceBiasLogitsProcessor([[[7], 3.0]])]),
        ({"temperature": 0.5, "top_k": 3, "raw_logprobs": True}, []),
    ],
)
def test_log_probs_match_sampling_distribution(model, params, processors):
    assert_log_probs_match(model, make_requests(**params), processors)


@pytest.mark.parametrize(
    "config",
    [
        transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2, bos_token_id=1, eos_token_id=1),
        transformers.MistralConfig(
            vocab_size=50,
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=2,
            num_attention_heads=2,
            num_key_value_heads=1,
            sliding_window=4,
        ),
    ],
    ids=["absolute positions", "sliding window"],
)
def test_chunked_prefill_on_other_architectures(config, monkeypatch):
    monkeypatch.setattr(generation, "PREFILL_TOKENS", 8)
    config.initializer_range = 0.3
    assert_log_probs_match(transformers.AutoModelForCausalLM.from_config(config).eval(), make_requests())


def test_samples_follow_distribution(model):
    requests = [Request([5, 6], 1, temperature=0.7, top_k=6, seed=seed) for seed in range(3000)]
    counts = Counter(completion.token_ids[0] for completion in generate(model, requests))
    warpers = [transformers.TemperatureLogitsWarper(0.7), transformers.TopKLogitsWarper(6)]
    probs, tokens = compute_reference_log_probs(model, [5, 6], warpers).double().softmax(0).topk(6)
    assert set(counts) == set(tokens.tolist())
    assert chisquare([counts[token] for token in tokens.tolist()], probs.numpy() * 3000).pvalue > 0.001


def test_seeded_sample_is_independent_of_batch(model):
    requests = make_requests()
    batched = [completion.token_ids for completion in generate(model, requests)]
    assert batched == [generate(model, [request])[0].token_ids for request in requests]


def test_unseeded_copies_differ_and_follow_global_seed(model):
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([tuple(item.token_ids) for item in generate(model, [Request([5], 8, ignore_eos=True)] * 6)])
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 6


def test_equal_prompts_share_prefill_and_finished_rows_are_dropped(model, calls):
    generate(model, [Request([5, 6, 7], max_tokens, ignore_eos=True) for max_tokens in (1, 2, 3, 3)])
    assert calls == [(1, 3, 1), (3, 1, 1), (2, 1, 1)]


@pytest.mark.parametrize("limit", [{"max_batch_size": 2}, {"max_cache_bytes": 2 * 5 * 256}])
def test_batches_respect_limits(model, calls, limit):
    generate(model, [Request([5, 6, 7 + index], 2, ignore_eos=True) for index in range(5)], **limit)
    assert [rows for rows, _, _ in calls] == [2, 2, 2, 2, 1, 1]


def test_stop_conditions(model, tokenizer):
    eos = tokenizer.eos_token_id
    eos_request = Request([5], 6, logit_bias={eos: 50.0}, seed=0)
    unconstrained = Request([5], 12, ignore_eos=True, seed=0)
    immediate, delayed, ignoring, sample = generate(
        model, [eos_request, replace(eos_request, min_tokens=2), replace(eos_request, ignore_eos=True), unconstrained]
    )
    assert (immediate.token_ids, immediate.finish_reason) == ([eos], "stop")
    assert delayed.token_ids.index(eos) == 2
    assert (ignoring.token_ids, ignoring.finish_reason) == ([eos] * 6, "length")
    by_token = replace(unconstrained, stop_token_ids=[sample.token_ids[3]])
    by_string = replace(unconstrained, stop=[tokenizer.decode(sample.token_ids[2:5])])
    stopped = generate(model, [by_token, by_string], tokenizer=tokenizer)
    assert [completion.token_ids for completion in stopped] == [sample.token_ids[:4], sample.token_ids[:5]]


def test_presence_and_frequency_penalties_count_only_response(model):
    request = Request([5, 5], 6, allowed_token_ids=[5, 6], presence_penalty=0.5, frequency_penalty=0.25, seed=0)
    (completion,) = generate(model, [request])
    for position, token in enumerate(completion.token_ids):
        prefix = completion.token_ids[:position]
        penalties = torch.tensor([0.5 * (item in prefix) + 0.25 * prefix.count(item) for item in (5, 6)])
        expected = (compute_reference_log_probs(model, [5, 5, *prefix])[5:7] - penalties).log_softmax(0)[token - 5]
        assert completion.log_probs[position] == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize("count", [0, 3])
def test_prompt_log_probs_ignore_temperature(model, monkeypatch, count):
    monkeypatch.setattr(generation, "SCORED_TOKENS", 8)
    requests = make_requests(prompt_logprobs=count, temperature=0.5)
    for prompt, completion in zip(PROMPTS, generate(model, requests), strict=True):
        assert len(completion.prompt_log_probs) == len(prompt) - 1
        for position, scored in enumerate(completion.prompt_log_probs, start=1):
            expected = compute_reference_log_probs(model, prompt[:position])
            assert list(scored) == (expected.topk(count).indices.tolist() if count else [prompt[position]])
            assert list(scored.values()) == pytest.approx(expected[list(scored)].tolist(), abs=1e-4)


def test_interruption_returns_partial_completions(model, calls):
    requests = [Request([5], 1), Request([6], 50, ignore_eos=True)]
    short, long = generate(model, requests, interrupted=lambda: len(calls) == 3)
    assert short.finish_reason != "abort"
    assert (len(long.token_ids), long.finish_reason) == (3, "abort")


@pytest.mark.parametrize(
    "invalid_params",
    [
        {"prompt_ids": []},
        {"prompt_ids": [10_000]},
        {"max_tokens": 0},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_p": 0},
        {"top_k": -2},
        {"repetition_penalty": 0},
        {"min_tokens": 9},
    ],
)
def test_invalid_parameter_is_named(model, invalid_params):
    with pytest.raises(ConfigError, match=next(iter(invalid_params))):
        generate(model, [Request(**{"prompt_ids": [5], "max_tokens": 2, **invalid_params})])


def test_diverged_weights_raise(model_directory):
    broken = transformers.AutoModelForCausalLM.from_pretrained(model_directory)
    broken.lm_head.weight.data[9] = float("nan")
    with pytest.raises(FloatingPointError, match="diverged"):
        generate(broken, [Request([5], 2)])
