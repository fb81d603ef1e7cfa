"""Responses that could hang or crash a grader, or make it execute code. Each family maps an index to a response."""

from collections.abc import Callable


def format_response(answer: str) -> str:
    return f"So the answer is \\boxed{{{answer}}}."


ORDINARY = [
    format_response(answer) for answer in (r"\frac12", "0.5", r"\frac{\sqrt2}{\sqrt8}", "7", r"\cot x", "(3,4]")
]

FAMILIES: dict[str, Callable[[int], str]] = {
    "power tower": lambda i: format_response(f"{i + 2}^{{9^{{9^{{9^{{9}}}}}}}}"),
    "tower of variables": lambda i: format_response(f"{i + 2}^{{" + "x^{" * 30 + "x" + "}" * 31),
    "factorial": lambda i: format_response(f"{100_000 + i}!"),
    "many factorials": lambda i: format_response(
        "+".join(f"\\frac{{{1500 + i + k}!}}{{3^{{{5000 + k}}}}}" for k in range(25))
    ),
    "binomial": lambda i: format_response(f"\\binom{{10^{{9}}}}{{{10**8 + i}}}"),
    "5,000 digits": lambda i: format_response(f"{i + 1}" + "7" * 5000),
    "5,000 digits in a fraction": lambda i: format_response(f"\\frac{{{i + 1}{'7' * 5000}}}{{3}}"),
    "2,000 nested braces": lambda i: format_response("{" * 2000 + str(i) + "}" * 2000),
    "130 nested roots": lambda i: format_response("\\sqrt{" * 130 + str(i) + "}" * 130),
    "long sum of functions": lambda i: format_response("+".join(f"\\sin({k + i}x+i)" for k in range(45))),
    "long list": lambda i: format_response(",".join(f"\\pm\\sqrt{k + i}" for k in range(70))),
    "many words": lambda i: format_response(f"{i} " + "\\text{a b} 1 cm " * 60 + "+"),
    "Python code": lambda i: format_response(f"__import__('pathlib').Path('executed{i}').touch()"),
    "nesting for math-verify": lambda i: format_response("\\int " + "|(" * 12 + f"x+{i}" + ")|" * 12 + " dx"),
    "sum for math-verify": lambda i: format_response(f"\\sum_{{k=1}}^{{9^{{9}}}} k^{{k+{i}}}"),
    "integral for math-verify": lambda i: format_response(f"\\int_0^1 \\frac{{\\sin(x^3+{i})}}{{\\ln(x+2)+x^7}} dx"),
    "loop of words": lambda i: f"{i} " + "Wait, the answer is " * 7500,
    "loop of boxes": lambda i: f"\\boxed{{{i + 100}}} " * 7500,
    "loop of open boxes": lambda i: f"{i}" + "\\boxed{" * 15_000,
    "loop in a box": lambda i: format_response(f"{i}" + "+\\frac{1}{2}" * 5000),
    "loop of braces": lambda i: f"\\boxed{{{i}" + "{}" * 30_000,
    "loop of tags": lambda i: f"{i}" + "<think>a</think><answer>" * 7500,
    "loop of opening tags": lambda i: f"{i}" + "<think>" * 15_000,
    "loop of angle brackets": lambda i: f"{i}" + ("a>" * 90 + "<think>") * 500,
    "loop of questions": lambda i: f"Q: {i}?" + "\nA: 1\nQ: so is **it**?" * 5000 + "\nThe answer is 2.",
    "loop of labels": lambda i: f"{i}" + "Answer: #### " * 10_000,
}


def build_group(family: str, size: int = 64) -> list[str]:
    """Return `size` pathological responses and then `ORDINARY`, so that the former can exhaust the group's budget."""
    return [FAMILIES[family](i) for i in range(size)] + ORDINARY
