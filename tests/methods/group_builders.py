"""Groups from lists of answers, for calling a `Method` directly."""

import numpy as np

from verl_urlvr import Group, Rollout


def parse_answers(text):
    """Return one answer per character. A hyphen is a response without an answer."""
    return [None if character == "-" else character for character in text]


def sample_answers(rng, count):
    weights = [rng.random() ** 2 for _ in range(5)]
    return rng.choices([*"abcd", None], weights, k=count)


def build_group(answers, size=None, *, id="0", question="Question?", entropies=None):
    """Return a group whose first `size` rollouts are trained on."""
    rollouts = []
    for index, answer in enumerate(answers):
        statistics = {"entropy": np.full(2, entropies[index])} if entropies else {}
        rollouts.append(Rollout(index=index, text="", answer=answer, key=answer, statistics=statistics))
    size, messages = size or len(answers), [{"role": "user", "content": question}]
    return Group(id=id, rollouts=rollouts[:size], extra_rollouts=rollouts[size:], question=question, messages=messages)


def score_step(method, groups, labels=None, step=1):
    return method.score_groups(groups, labels or {}, method.build_context(step))


def box_answers(*answers):
    return [rf"\boxed{{{answer}}}" for answer in answers]
