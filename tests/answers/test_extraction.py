import pytest

from verl_urlvr.answers import extract, find
from verl_urlvr.errors import ConfigError


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (r"First \boxed{1}, but really \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"\boxed{ \{1, 2\} }", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"$\boxed 7$", "7"),
        (r"\fbox{7}", "7"),
        ("Work.\nAnswer: $34$.", "34"),
        ("**Answer:** 34", "34"),
        ("Final Answer: The final answer is $x+1$. I hope it is correct.", "x+1"),
        ("So 9 * 2 = 18\n#### 18", "18"),
        ("So 9 * 2 = 18\nA: 18", "18"),
        ("<answer> (1+2)*3 </answer>", "(1+2)*3"),
        (r"<answer>It is \boxed{5}.</answer>", "5"),
        (r"<think>\boxed{3}</think> \boxed{4}", "4"),
        (r"\boxed{4} <think>or \boxed{3}?</think>", "4"),
        ("<think>" + "a > b, " * 500 + r"</think>\boxed{4}" + " c > d" * 500, "4"),
        (r"<|begin_of_thought|>\boxed{3}<|end_of_thought|>\boxed{4}", "4"),
        (r"<think>\boxed{3}</think> I do not know.", None),
        (r"The prompt opened the block. \boxed{3}</think> Hm.", None),
        (r"<think>\boxed{3}" + " a > b" * 500, None),
        (r"\boxed{}", None),
        (r"\boxed{\text{ }}", None),
        (r"\boxed{3} or \boxed{\frac{1}{2}", None),
        ("<answer>5", None),
        ("#### Step 2\nAdd them.", None),
        ("Answer:", None),
        ("", None),
    ],
)
def test_auto_form_extracts_final_answer(response, expected):
    assert extract(response) == expected


@pytest.mark.parametrize(
    ("form", "response", "expected"),
    [
        ("boxed", "Answer: 3", None),
        ("answer_line", "\\boxed{2}\nAnswer: 3\nBye", "3"),
        ("hashes", "#### 1,000\n", "1,000"),
        ("tag", r"<answer>1</answer> \boxed{2}", "1"),
        ("choice", "A is wrong. The answer is (C).", "C"),
        ("choice", r"\boxed{\text{B}}", "B"),
        ("choice", "The answer is A or B", None),
        ("choice", "Answer: I think so", None),
    ],
)
def test_explicit_form_extracts_only_that_form(form, response, expected):
    assert extract(response, form=form) == expected


@pytest.mark.parametrize(
    ("response", "expected"),
    [("Answer: 12", None), ("Answer: 12\nNext", "12"), (r"\boxed{1} and on", "1"), (r"\boxed{1} \boxed{2", "1")],
)
def test_truncated_response_ignores_incomplete_answer(response, expected):
    assert extract(response, truncated=True) == expected


def test_pattern_returns_last_match_outside_reasoning():
    response = "RESULT=1 RESULT=22 <think>RESULT=3</think>"
    assert find(response, pattern=r"RESULT=(\d+)") == ("22", 16, 18)
    assert extract("RESULT=22", pattern=r"RESULT=(\d+)", truncated=True) is None


def test_invalid_form_or_pattern_raises():
    with pytest.raises(ConfigError, match=r"'box'.*boxed"):
        extract("", form="box")
    with pytest.raises(ConfigError, match="pattern"):
        extract("", pattern="(")
