import random

import pytest
from external.scripted import ScriptedPolicy

from verl_urlvr import Group, Prompt
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.methods.hidden_numbers import find_hideable_numbers, hide_number
from verl_urlvr.rewards import Generation, RunLimits
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.response_parser import ResponseParser

# Only 5 can be hidden, since 3 occurs twice.
QUESTION = "3 + 5, for 3 days"


def score_answers(answers, recovered, question=QUESTION, **options):
    """`recovered` has, for each answer that the dual question states, what the policy's attempts return."""
    attempts = {answer: iter(values) for answer, values in recovered.items()}
    policy = ScriptedPolicy(lambda text: rf"\boxed{{{next(attempts[text.split(' is ')[1].removesuffix('?')])}}}")
    responses = [
        Generation("Unsure, so nothing follows here at all" if a is None else rf"\boxed{{{a}}}") for a in answers
    ]
    rollouts = ResponseParser(form="boxed").parse_responses(responses)
    group = Group(
        id="a", rollouts=rollouts, question=question, messages=[{"role": "user", "content": f"Q {question}?"}]
    )
    method = Method("dual_recovery", {"dual_prompt": "{question} is {answer}", **options})
    return method.score_groups([group], {}, method.build_context(1, policy)), policy.prompts


def test_reward_is_the_recovery_rate_shared_by_equal_answers():
    result, prompts = score_answers(["3+5", "9", "8", None], {"8": [5, "x = 5", "5.0", 4], "9": [6, 6, 5, 6]})
    assert (result.scores, result.skipped) == ([[0.75, 0.25, 0.75, 0]], set())
    assert prompts == ["Q 3 + x, for 3 days is 9?"] * 4 + ["Q 3 + x, for 3 days is 8?"] * 4


@pytest.mark.parametrize("recovered", [{"8": [5] * 4, "9": [5, 5, 5, 6]}, {"8": [5, 5, 4, 4], "9": [6] * 4}])
def test_group_is_skipped_unless_exactly_one_answer_leads_back(recovered):
    assert score_answers(["8", "9"], recovered)[0].skipped == {"a"}
    assert score_answers(["8", "9"], recovered, require_unique_recovery=False)[0].skipped == set()


@pytest.mark.parametrize("answer", ["5", "4+5", r"9 \text{ (from 5.0)}"])
def test_answer_cannot_reveal_the_hidden_number(answer):
    result, prompts = score_answers(["8", answer], {})
    assert (result.scores, result.skipped, prompts) == ([[0, 0]], {"a"}, [])
    _, prompts = score_answers(["8", answer], {"8": [7] * 4, answer: [7] * 4}, question="7 + 5")
    assert [prompt[:7] for prompt in prompts] == ["Q x + 5"] * 8


@pytest.mark.parametrize("answer", ["<eos>", "a" * 101])
def test_overlong_answer_or_special_token_is_not_tested(answer):
    assert score_answers(["8", answer], {"8": [5] * 4})[0].scores == [[1, 0]]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Ana has 12 pens and buys 1,500 more at $0.25.", ["12", "1,500", "0.25"]),
        ("Add 4, 4.0 and 6.", ["6"]),
        ("If $a_1 = 7$ and $a_{n+2} = 9$", ["7", "9"]),
        (r"For $3 < x \le 8$ and $y \geq -2$, add 5", ["5"]),
        ("Compute 2^{10} + (3)^x + 7²", ["10"]),
        (r"With f(3) = 8, g(1, 2) and \sin 30 or \log{6}", ["8"]),
        (r"The 3rd H2O tank fills at 10:45, at 60^\circ", ["60"]),
        ("1. Solve 5x = 20", ["5", "20"]),
        (r"\frac12 of \frac{9}{4}", ["9", "4"]),
    ],
)
def test_hideable_numbers(question, expected):
    assert [question[number.start : number.end] for number in find_hideable_numbers(question)] == expected


def test_variable_is_unused_and_restores_the_question():
    rng = random.Random(0)
    for _ in range(200):
        letters = rng.sample("xyzkm", 3)
        question = " + ".join(
            f"{value}{letter}" for value, letter in zip(rng.sample(range(99), 3), letters, strict=True)
        )
        number = rng.choice(find_hideable_numbers(question))
        hidden, variable = hide_number(question, number)
        assert variable not in letters and hidden.replace(f"({variable})", str(number.value)) == question


def test_unusable_data_and_prompt_are_rejected():
    with pytest.raises(DataError, match="no question of the data"):
        Method("dual_recovery").parts[0].options.check_dataset([Prompt(messages=[], question="Add 2 and 2.")])
    with pytest.raises(ConfigError, match=r"has no \{answer\}"):
        Method("dual_recovery", {"dual_prompt": "{question}"})


@pytest.mark.parametrize(
    ("reward", "option"), [("dual_recovery", "dual_tokens"), ("easier_variants", "variant_tokens")]
)
def test_generation_must_fit_the_context(reward, option):
    limits = RunLimits(rollouts=8, prompt_length=60, response_length=8, context_length=100)
    Method(reward, {option: 40}).parts[0].options.check_limits(limits)
    with pytest.raises(ConfigError, match=f"{option}=41"):
        Method(reward, {option: 41}).parts[0].options.check_limits(limits)
