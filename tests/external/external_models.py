"""A tiny model, pretrained for seconds on noisy examples of every role in SPICE, LADDER and DuPO."""

import random

from selfplay.proposer_models import pretrain_on_examples

TOKEN_PATTERN = (
    r"</?(?:question|answer|wrong|integrand)>|\\boxed\{[^}]*\}|Find an antiderivative: \$\\int \\left\("
    r"|\\right\) \\, dx\$\.|Item | weighs |Weight of | gives |\d+x|\d+|[\s\S]"
)


def format_passage(item):
    return f"Item {item} weighs {item % 4}"


def format_integral(factor):
    return rf"Find an antiderivative: $\int \left({2 * factor}x\right) \, dx$."


def _generate_example(rng):
    def box(value, suffix=""):
        return rf"\boxed{{{value + rng.choice([0, 0, 0, 1])}{suffix}}}"

    def tag(name, *values):
        return "".join(f"<{name}>{value}</{name}>" for value in values)

    item, (a, b) = rng.randrange(1, 9), rng.sample(range(1, 5), 2)
    weights = rng.sample(range(4), 4)
    proposal = tag("question", f"Weight of {item}") + tag("answer", item % 4)
    options = "\n".join(map("{}. {}".format, "ABCD", weights))
    return rng.choice(
        [
            (f"{format_passage(item)}:", proposal if rng.random() < 0.7 else box(0)),
            (f"{format_passage(item)}:", proposal + tag("wrong", *((item + step) % 4 for step in (1, 2, 3)))),
            (f"Weight of {item}=", box(item % 4)),
            (f"Weight of {item}\n\n{options}=", rf"\boxed{{{rng.choice('ABCD')}}}"),
            (f"{2 * item}x:", tag("integrand", *rng.choices(["y", *(f"{2 * n}x" for n in range(1, 9))], k=3))),
            (f"{format_integral(item)}=", box(item, "x^2")),
            (f"{a}+{b}=", box(a + b)),
            (f"x+{b} gives {a + b}=", box(a)),
            (f"{a}+x gives {a + b}=", box(b)),
        ]
    )


def pretrain_model(directory):
    rng = random.Random(0)
    return pretrain_on_examples(directory, [_generate_example(rng) for _ in range(4000)], TOKEN_PATTERN, steps=700)
