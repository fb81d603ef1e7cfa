import random

import numpy as np

from verl_urlvr import Group
from verl_urlvr.rewards import Generation
from verl_urlvr.rewards.method import Method


def test_only_tokens_of_final_answer_are_masked(tiny_model):
    from transformers import AutoTokenizer

    tokenizer, rng = AutoTokenizer.from_pretrained(tiny_model), random.Random(0)  # One token per character.
    method = Method("majority_vote", {"advantage": "mask_answer"})
    for _ in range(20):
        answer = str(rng.randrange(10 ** rng.randint(1, 4)))
        before, after = f"{'so ' * rng.randrange(4)}{answer}: \\boxed{{", "}" + "." * rng.randrange(3)
        texts = [before + answer + after, "no idea"]
        responses = [Generation(text, token_ids=tokenizer.encode(text, add_special_tokens=False)) for text in texts]
        group = Group(id="0", rollouts=method.build_parser(tokenizer).parse_responses(responses))
        masked, unanswered = method.transform.transform_advantages([np.full(len(text), 2.0) for text in texts], group)
        assert masked.tolist() == [2] * len(before) + [0] * len(answer) + [2] * len(after)
        assert unanswered.tolist() == [2] * 7
