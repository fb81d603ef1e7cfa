import itertools
from collections import Counter

import pytest
from external.scripted import ScriptedClient, ScriptedPolicy, run_step

from verl_urlvr import Prompt
from verl_urlvr.errors import EmptyStepError
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state


def build_prompts(*integrands):
    return [
        Prompt(
            messages=[{"role": "user", "content": text}], question=text, problem_id=text, columns={"integrand": text}
        )
        for text in integrands
    ]


def build_client(write_variants, roots=("x^9",), held_out=()):
    def respond(text):
        if not text.startswith("Easier "):
            return r"\boxed{x^2}"
        return "".join(f"<integrand>{variant}</integrand>" for variant in write_variants(text.removeprefix("Easier ")))

    return ScriptedClient(ScriptedPolicy(respond), build_prompts(*roots), build_prompts(*held_out), group_size=2)


def build_method(**options):
    return Method("easier_variants", {"proposer_prompt": "Easier {integrand}", **options})


def test_tree_omits_unparseable_duplicate_and_validation_integrands():
    written = ["2x", "$x+x$", r"\sin x", "x^{9}", "3x^2", r"\int x dx", "x dx", "simpler", "7", r"\frac{x}{", "x y"]
    client, method = build_client(lambda _: written, held_out=[r"x \cdot 3x"]), build_method(variant_count=20)
    client.batch_size = 3
    groups, result = run_step(method, client)
    assert [variant.integrand for variant in method.collector.state.variants] == ["2x", r"\sin x"]
    rewards = {group.column("integrand"): scores for group, scores in zip(groups, result.scores, strict=True)}
    assert rewards == {"x^9": [0, 0], "2x": [1, 1], r"\sin x": [0, 0]}


@pytest.mark.parametrize(("max_variants", "expected"), [(100, {1: 2, 2: 4, 3: 8}), (7, {1: 2, 2: 4, 3: 1})])
def test_tree_grows_breadth_first_within_its_limits(max_variants, expected):
    counter, method = itertools.count(2), build_method(variant_count=2, max_variants=max_variants)
    run_step(method, build_client(lambda _: [f"{next(counter)}x" for _ in range(3)]))
    assert Counter(variant.depth for variant in method.collector.state.variants) == expected


def test_restored_tree_is_not_written_again_and_continues_its_epoch(tmp_path):
    method, resumed = build_method(), build_method()
    first_groups, _ = run_step(method, build_client(lambda _: ["2x", "4x", "6x"]))
    save_state(method.collector.state, method.name, tmp_path)
    resumed.collector.state = load_state(type(method.collector.state), method.name, tmp_path)
    second_groups, _ = run_step(resumed, build_client(lambda _: ["8x"]), step=2)
    assert sorted(group.column("integrand") for group in first_groups + second_groups) == ["2x", "4x", "6x", "x^9"]


def test_request_names_count_and_three_to_five_transformations():
    client, method = build_client(lambda _: []), Method("easier_variants", {})
    with pytest.raises(EmptyStepError, match="wrote no new formula"):
        run_step(method, client)
    (request,) = client.policy.prompts
    assert "x^9" in request and "Write 10 " in request
    assert 3 <= sum(text in request for text in method.collector.options.variant_transformations) <= 5
