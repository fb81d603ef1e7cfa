"""Check answers to Countdown: reach a target from given numbers, each used once, with + - * / and parentheses."""

import re
from collections.abc import Sequence

from verl_urlvr.judges.verdicts import VERDICT_INSTRUCTION

MAX_LENGTH = 1000

JUDGE_PROMPT = f"""Someone has attempted a number puzzle. Decide whether their final expression solves it.

<problem>
{{question}}
</problem>

<response>
{{response}}
</response>

Their final expression is: {{answer}}

Do not take their word for anything. Go through these points yourself:
1. It is a bare expression, with no equals sign.
2. The numbers in it are exactly the puzzle's: none added, none left out, none used twice.
3. Worked out step by step, it comes to the target.

It solves the puzzle only if all three hold. {VERDICT_INSTRUCTION}"""

_SYMBOL_REPLACEMENTS = {
    **dict.fromkeys([r"\times", r"\cdot", "×", "·"], "*"),
    **dict.fromkeys([r"\div", "÷"], "/"),
    **dict.fromkeys([r"\left", r"\right", r"\,", r"\;", r"\!", "\\ "], " "),
    **dict.fromkeys([r"\frac{", r"\dfrac{", r"\tfrac{"], "(("),
    "}{": ")/(",
    "}": "))",
    "−": "-",
}
_SYMBOL = re.compile("|".join(map(re.escape, _SYMBOL_REPLACEMENTS)))
_TOKEN = re.compile(r"[0-9]+|\S")
_PRECEDENCE = {"(": 0, "+": 1, "-": 1, "*": 2, "/": 2, "negate": 3}

# A numerator and a denominator. It is never reduced, which makes it several times faster than `Fraction`.
Ratio = tuple[int, int]


def check_countdown(answer: str, nums: Sequence[int], target: int) -> bool:
    """Return whether `answer` uses each of `nums` once and equals `target` exactly, in time linear in its length."""
    if len(answer) > MAX_LENGTH:
        return False
    tokens = _TOKEN.findall(_SYMBOL.sub(lambda match: _SYMBOL_REPLACEMENTS[match[0]], answer))
    if sorted(filter(str.isdigit, tokens)) != sorted(str(abs(int(number))) for number in nums):
        return False
    try:
        value = _evaluate_tokens(tokens)
    except ZeroDivisionError:
        return False
    return value is not None and value[0] == int(target) * value[1]


def _evaluate_tokens(tokens: list[str]) -> Ratio | None:
    """Evaluate `tokens` with the shunting-yard algorithm. Return None if they are not a valid expression."""
    values: list[Ratio] = []
    operators = ["("]
    expects_operand = True
    for token in [*tokens, ")"]:
        if not operators:
            return None
        if expects_operand:
            if token.isdigit():
                values.append((int(token), 1))
                expects_operand = False
            elif token in "(-":
                operators.append("negate" if token == "-" else token)
            elif token != "+":
                return None
        elif token in "+-*/)":
            while _PRECEDENCE[operators[-1]] >= _PRECEDENCE.get(token, 1):
                operator, right = operators.pop(), values.pop()
                value = (-right[0], right[1]) if operator == "negate" else apply_operator(operator, values.pop(), right)
                values.append(value)
            if expects_operand := token != ")":
                operators.append(token)
            else:
                operators.pop()
        else:
            return None
    return None if operators else values[0]


def apply_operator(operator: str, left: Ratio, right: Ratio) -> Ratio:
    """Return `left operator right` for one of + - * /. Raise ZeroDivisionError on division by zero."""
    (a, b), (c, d) = left, right
    if operator == "*":
        return a * c, b * d
    if operator == "/":
        if not c:
            raise ZeroDivisionError
        return a * d, b * c
    return (a * d + c * b if operator == "+" else a * d - c * b), b * d
