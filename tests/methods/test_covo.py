"""CoVo's formula, and that sharing prefixes changes no log-prob."""

import math
import random

import harness
import numpy as np
import pytest
import torch
import transformers
from methods import reference_implementations

from verl_urlvr import score
from verl_urlvr.errors import ConfigError
from verl_urlvr.local import prefix_tree, tree_attention
from verl_urlvr.local.policy import LocalPolicy
from verl_urlvr.methods import trajectory_consistency as covo
from verl_urlvr.methods.reasoning_steps import find_step_ends
from verl_urlvr.rewards import Context, Generation, Group, Rollout
from verl_urlvr.rewards.method import Method

HITS = [[0, 1, 1, 1], [1, 0, 0, 1], [0, 0, 1, 0]]
RELEASED = {"score_cue": True, "volatility_origin": 1, "binary_threshold": 0.5, "skip_uninformative": True}


@pytest.mark.parametrize(("origin", "volatilities"), [(0, [0, 0.5, 0.75]), (1, [0.25, 0.75, 1])])
def test_worked_example(origin, volatilities):
    features = [covo.compute_consistency_and_volatility(hits, origin) for hits in HITS]
    assert features == list(zip([0.75, 0.5, 0.25], volatilities, strict=True))

    def combine_answers(**options):
        return [
            covo.combine_features(values, covo.ConsistencyOptions(**options)) for values in (features[:2], features[2:])
        ]

    assert combine_answers() == pytest.approx([0.6064, 0.25], abs=5e-5)
    assert combine_answers(binary_threshold=0.5) == [1, 0]
    assert combine_answers(combine="linear") == [0.375 - origin / 4, -0.5 - origin / 4]
    assert covo.compute_consistency_and_volatility([1, 1], origin) == (1, 0)


@pytest.mark.parametrize(
    "steps",
    [
        ["one\n", "\n \ntwo\n", "three"],
        ["so\n", "\\[\na\nb\n\\]\n", "$$\nc\n$$ d\n", "end\n"],
        ["\\begin{a}\n\\begin{b}\n\\end{b}\n\\end{a}\n", "a \\\\[2pt]\n", "b \\]"],
        ["it costs $$\n", "and never closes\n", "so"],
    ],
)
def test_steps_are_lines_with_display_mathematics_whole(steps):
    assert find_step_ends([*"".join(steps), ""], 15) == np.cumsum([len(step) for step in steps]).tolist()


def test_steps_end_at_token_boundaries_and_merge_evenly():
    assert find_step_ends(["a", ".\n\n", "b", "\nc\nd", "e", ""], 15) == [2, 4, 5]
    assert find_step_ends(["line\n"] * 10, 4) == [3, 5, 8, 10]


@pytest.fixture(scope="module")
def policy(model_with_lines):
    return LocalPolicy(str(model_with_lines))


@pytest.mark.parametrize("method", ["trajectory_consistency", "covo"])
def test_rewards_match_reference_implementation(model_with_lines, method):
    reference, rng, seen = harness.Reference(model_with_lines), random.Random(0), set()
    prompt = reference.tokenizer.encode("user: Why?\nassistant: ")
    for answers in (["a", "b", "a", None, "c", "b"], ["a", "b", "b"], ["d", "d", None]):
        lines = ["".join(rng.choices("efghijk\n", k=20)) for _ in answers]
        texts = [line + (rf" \boxed{{{a}}}" if a else "") for line, a in zip(lines, answers, strict=True)]
        ids = [[*reference.tokenizer.encode(text), reference.tokenizer.eos_token_id] for text in texts]
        expected, _ = reference_implementations.compute_covo_rewards(
            reference, prompt, ids, answers, released=method == "covo"
        )
        assert score(method, texts, question="Why?", model=str(model_with_lines)) == pytest.approx(expected, abs=1e-5)
        seen.update(expected)
    assert len(seen) > 1


def score_texts(policy, texts, **options):
    method = Method("trajectory_consistency", {"curiosity": "none", **options})
    responses = [Generation(text, token_ids=policy.tokenizer.encode(text)) for text in texts]
    group = Group(id="g", rollouts=method.build_parser().parse_responses(responses), prompt_ids=[5] * 30)
    return method.score_groups([group], {}, Context(optional_policy=policy))


def test_forward_tokens_match_model_input(policy):
    token_counts = []
    hook = policy.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: token_counts.append(ids[0].numel())
    )
    metrics = score_texts(policy, [f"step {i} of some length\n" * 6 + rf"\boxed{{{i % 3}}}" for i in range(6)]).metrics
    hook.remove()
    assert metrics["forward_tokens"] == sum(token_counts) < metrics["separate_tokens"] / 3


def test_unanimous_group_needs_no_scoring(policy):
    texts = ["a\n\\boxed{1}", "b\n\\boxed{1.0}", "no idea"]
    plain, released = score_texts(policy, texts), score_texts(policy, texts, **RELEASED)
    assert (plain.scores, plain.skipped, plain.metrics["forward_tokens"]) == ([[1, 1, 0]], set(), 0)
    assert (released.scores, released.skipped) == ([[0, 0, 0]], {"g"})


def test_long_response_and_answer_fit_context(policy, monkeypatch):
    lengths, score_pairs = [], policy.compute_shared_log_probs
    monkeypatch.setattr(policy, "context_length", 150)
    monkeypatch.setattr(
        policy,
        "compute_shared_log_probs",
        lambda p: lengths.append(prefix_tree.get_max_sequence_length(p)) or score_pairs(p),
    )
    score_texts(policy, ["line\n" * 20 + r"\boxed{1}", r"\boxed{" + "7" * 100 + "}"])
    assert lengths == [150]
    with pytest.raises(ConfigError, match="must contain"):
        score_texts(policy, [], probe="Answer:")


@pytest.mark.parametrize(("chances", "bonus"), [([0.5, 0.125], 0.4), ([0.6, 0.35], 0), ([1, 1], 0)])
def test_curiosity_bonus(policy, chances, bonus):
    # Perplexities of 4, 2.18 and 1, less ln(1 + KL^(1/3)) of 0.41, 0.33 and 0, against a threshold of 2.
    statistics = {"log_prob": np.array([math.log(chance) for chance in chances])}
    rollout = Rollout(index=0, text="", answer="1", key="1", token_ids=[20, 21], statistics=statistics)
    method = Method("trajectory_consistency", {"curiosity": "bonus"})
    assert method.score_groups([Group(id="", rollouts=[rollout])], {}, Context(optional_policy=policy)).scores == [
        [1 + bonus]
    ]


def generate_pairs(seed):
    """Pairs that repeat, extend, cut and leave one another, in no useful order."""
    rng, sequences = random.Random(seed), [[1, 2]]
    for _ in range(14):
        start = rng.choice(sequences[-3:])
        sequences.append((start[: rng.randrange(len(start) + 1)] + rng.choices(range(3), k=rng.randrange(6))) or [1])
    cuts = [rng.randrange(1, len(ids) + 1) for ids in sequences]
    return [(ids[:cut], ids[cut:] or [0]) for ids, cut in zip(sequences, cuts, strict=True)]


def test_scored_tokens_see_only_their_prefix():
    for seed in range(200):
        pairs, slack = generate_pairs(seed), 1 + seed % 20
        expected = [(context + rest[:i], rest[i]) for context, rest in pairs for i in range(len(rest))]
        actual = []
        for pack in prefix_tree.build_packs(pairs, slack):
            assert len(pack.tokens) <= pack.positions.max() + 1 + slack
            for reader, target in zip(pack.logit_indexes, pack.targets, strict=True):
                seen = [j for j in range(reader + 1) if reader < pack.ends[j]]
                assert pack.positions[seen].tolist() == list(range(len(seen)))
                actual.append((pack.tokens[seen].tolist(), target))
        assert actual == expected


def build_config(model_type, **settings):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    if "moe" in model_type:
        sizes |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    ends = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
    return transformers.AutoConfig.for_model(
        model_type, vocab_size=8, num_hidden_layers=2, initializer_range=0.4, **sizes, **ends, **settings
    )


@pytest.mark.parametrize("model_type", sorted(prefix_tree.MODEL_TYPES))
def test_packed_log_probs_match_separate_sequences(model_type):
    torch.manual_seed(0)
    # Eager attention would add a mask of booleans to its scores, so this fails unless the kernel is switched.
    model = transformers.AutoModelForCausalLM.from_config(build_config(model_type), attn_implementation="eager").eval()
    pairs = generate_pairs(0)
    assert prefix_tree.get_unsupported_reason(model.config, prefix_tree.get_max_sequence_length(pairs)) is None
    values = [tree_attention.compute_pack_log_probs(model, pack, "cpu") for pack in prefix_tree.build_packs(pairs, 16)]
    assert model.config._attn_implementation == "eager"
    for (context, rest), actual in zip(pairs, prefix_tree.split_by_pair(values, pairs), strict=True):
        log_p = model(torch.tensor([context + rest])).logits[0, len(context) - 1 : -1].log_softmax(-1)
        assert actual == pytest.approx(log_p[range(len(rest)), rest].tolist(), abs=1e-4)


def test_unsupported_models_score_each_pair_separately(policy, monkeypatch):
    assert "window of 4" in prefix_tree.get_unsupported_reason(build_config("mistral", sliding_window=4), 5)
    assert "position" in prefix_tree.get_unsupported_reason(
        build_config("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0}), 5
    )
    pairs = generate_pairs(1)
    shared, token_counts = policy.compute_shared_log_probs(pairs)
    monkeypatch.setattr(prefix_tree, "MODEL_TYPES", frozenset({"qwen3"}))
    alone, unshared_count = policy.compute_shared_log_probs(pairs)
    assert token_counts < unshared_count == sum(len(context + rest) - 1 for context, rest in pairs)
    assert np.concatenate(alone) == pytest.approx(np.concatenate(shared), abs=1e-5)
