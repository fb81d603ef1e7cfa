import itertools
import random

import pytest

from verl_urlvr import score
from verl_urlvr.errors import ConfigError, MissingInputError
from verl_urlvr.methods import entailment
from verl_urlvr.methods.semantic_cluster import cluster_answers
from verl_urlvr.rewards import Group, Rollout


def box_answers(*answers):
    return ["no idea" if answer is None else rf"\boxed{{{answer}}}" for answer in answers]


@pytest.mark.parametrize("method", ["semantic_cluster", "empo"])
def test_worked_example(method):
    assert score(method, box_answers(2, 2, "2.0", 5)) == [0.75, 0.75, 0.75, 0.25]


def test_no_answer_reward_and_min_top_share():
    responses = box_answers(2, 2, 5, None, None)
    assert score("empo", responses) == [0.4, 0.4, 0.2, 0.2, 0.2]
    assert score("empo", responses, no_answer_reward=-0.5, min_top_share=0.4) == [0.4, 0.4, 0.2, -0.5, -0.5]
    assert score("empo", responses, no_answer_reward=-0.5, min_top_share=0.5) == [0, 0, 0, -0.5, -0.5]
    assert score("empo", responses, min_top_share=0.5) == [0] * 5


def test_echoed_question_gets_zero():
    responses = box_answers("Largest Planet", "which is the planet", "Jupiter", "the planet Jupiter")
    question = "Which is the largest planet?"
    assert score("empo", responses, question=question, reject_echo=True) == [0, 0, 0.25, 0.25]


def test_batched_clustering_equals_sequential_clustering():
    rng = random.Random(0)
    for _ in range(50):
        related = {pair for pair in itertools.permutations("abcdef", 2) if rng.random() < 0.3}
        answers = [rng.choices("abcdef", k=rng.randrange(9)) for _ in range(3)]
        expected = []
        for group_answers in answers:
            representatives, names = [], {}
            for answer in group_answers:
                names[answer] = next((f for f in representatives if f == answer or (f, answer) in related), answer)
                representatives += [answer] * (names[answer] == answer)
            expected.append(names)
        groups = [
            Group(id="", rollouts=[Rollout(index=0, text="", answer=a, key=a) for a in group_answers])
            for group_answers in answers
        ]
        assert (
            cluster_answers(groups, lambda cases, related=related: [case[1:] in related for case in cases]) == expected
        )


def test_judge_merges_answers_and_missing_verdict_does_not(endpoint):
    def judge_prompt(prompt):
        assert "Which city?" in prompt
        return "Hm." if "Lyon" in prompt else rf"\boxed{{{prompt.count('Paris') == 2}}}"

    url, prompts = endpoint(judge_prompt)
    responses = box_answers("Paris", "Rome", "the city of Paris", "Paris", "Lyon")
    options = {"equivalence": "judge", "judge_url": url, "judge_retries": 0}
    assert score("empo", responses, question="Which city?", **options) == [0.6, 0.2, 0.6, 0.6, 0.2]
    assert len(prompts) == 4, "Paris against the three others, then Rome against Lyon"


def test_entailment_must_hold_both_ways(classifier):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(classifier)
    model = AutoModelForSequenceClassification.from_pretrained(classifier).eval()

    @torch.no_grad()
    def is_entailed(first, second):
        return model(**tokenizer(f"Who? {first}", f"Who? {second}", return_tensors="pt")).logits.argmax().item() == 1

    names = ["Ann", "Bob Lee", "Cy", "Dee Dee", "Eve", "Flo Ray", "Gus"]
    pairs = list(itertools.permutations(names, 2))
    ways = {pair: is_entailed(*pair) + is_entailed(*pair[::-1]) for pair in pairs}
    assert set(ways.values()) == {0, 1, 2}
    assert entailment.check_mutual_entailment(str(classifier), "cpu", [("Who?", *p) for p in pairs]) == [
        ways[p] == 2 for p in pairs
    ]
    for count, share in ((2, 1.0), (1, 0.5)):
        responses = box_answers(*next(pair for pair in pairs if ways[pair] == count))
        options = {"equivalence": "entailment", "entailment_model": str(classifier)}
        assert score("empo", responses, question="Who?", **options) == [share, share]


def test_unused_or_invalid_options_are_rejected(tiny_model):
    for options, hint in [
        ({"judge_url": "http://127.0.0.1:9/v1"}, "equivalence=judge"),
        ({"entailment_model": "x"}, "equivalence=entailment"),
        ({"equivalence": "judge", "judge_soft": True}, "one round"),
        ({"equivalence": "entailment", "entailment_model": str(tiny_model)}, "none is entailment"),
    ]:
        with pytest.raises(ConfigError, match=hint):
            score("empo", box_answers(1, 2), **options)
    with pytest.raises(MissingInputError, match="--model"):
        score("empo", box_answers(1, 2), equivalence="judge")
