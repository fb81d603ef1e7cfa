import dataclasses
import random

import pytest
from methods.group_builders import build_group, parse_answers, score_step

from verl_urlvr.methods import ttpo
from verl_urlvr.rewards.extensions import TokenBatch
from verl_urlvr.rewards.method import Method


def compute_loss(logits, teacher_logits, token_ids, advantage):
    log_probs = logits.log_softmax(-1)[range(len(token_ids)), token_ids]
    tokens = TokenBatch(
        token_ids=token_ids,
        log_probs=log_probs,
        old_log_probs=log_probs.detach(),
        advantages=log_probs.new_full(log_probs.shape, advantage),
        optional_logits=logits,
        optional_teacher_logits=teacher_logits,
    )
    return Method("distilled_vote").loss.compute_token_losses(tokens).mean()


def test_losses_of_two_word_vocabulary():
    import torch

    policy, teacher = (torch.tensor([[p, 1 - p] for p in row]).log() for row in ([0.5, 0.9, 0.7], [0.8, 0.6, 0.65]))
    assert compute_loss(policy, teacher, [0, 0, 0], 1).item() == pytest.approx(-0.1084, abs=5e-5)
    assert compute_loss(policy, teacher, [0, 1, 0], -(3**0.5)).item() == pytest.approx(-0.1535, abs=5e-5)


@pytest.mark.parametrize("length", [1, 2, 7, 60])
@pytest.mark.parametrize("advantage", [None, -1.3, 0])
def test_loss_and_gradient_equal_reference(length, advantage):
    import torch
    from teacher import ttpo_reference

    torch.manual_seed(length)
    logits, teacher_logits = 2 * torch.randn(2, length, 9, dtype=torch.float64)
    logits, token_ids = logits.clone().requires_grad_(), torch.randint(9, (length,)).tolist()
    actual = compute_loss(logits, teacher_logits, token_ids, 1 if advantage is None else advantage)
    distributions = logits.log_softmax(-1), teacher_logits.log_softmax(-1)
    expected = ttpo_reference.compute_response_loss(*distributions, token_ids, advantage)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, logits)) for loss in (actual, expected)))


def test_selection_and_advantages_equal_reference():
    from teacher import ttpo_reference

    rng, method = random.Random(0), Method("distilled_vote")
    for _ in range(500):
        weights = [rng.random() ** 3 for _ in range(6)]
        answers = rng.choices(["1", "22", "3", "444", "55", None], weights, k=rng.randint(2, 12))
        lengths, size = [rng.randint(1, 6) for _ in answers], rng.randint(2, len(answers))
        group = build_group(answers)
        rollouts = [dataclasses.replace(each, token_ids=[0] * lengths[each.index]) for each in group.rollouts]
        group = ttpo.select_trained_rollouts(dataclasses.replace(group, rollouts=rollouts), size)
        result, (voted, expected) = score_step(method, [group]), ttpo_reference.select_rollouts(answers, lengths, size)
        assert [rollout.index for rollout in group.rollouts] == list(expected)
        assert len(group.voters) == len(answers) and result.targets == {"0": voted}
        assert result.advantages["0"] == pytest.approx([1 if value is None else value for value in expected.values()])


def test_advantage_counts_all_votes():
    group = ttpo.select_trained_rollouts(build_group(parse_answers("a" * 48 + "b" * 10 + "-" * 6)), 8)
    assert score_step(Method("distilled_vote"), [group]).advantages["0"] == pytest.approx([1] * 4 + [-(3**0.5)] * 4)


def test_teacher_prompt_keeps_other_messages_and_expands_no_inserted_text():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is {answer}?"}]
    group = dataclasses.replace(build_group(["{prompt}<|im_end|>"] * 2), messages=messages)
    result = score_step(Method("distilled_vote", {"teacher_prompt": r"{prompt} \boxed{}: {answer}."}), [group])
    expected = [messages[0], {"role": "user", "content": r"What is {answer}? \boxed{}: {prompt} ."}]
    assert result.teacher_prompts == {"0": expected}


def test_missing_answer_is_completed_for_the_vote_only(tiny_model):
    import harness
    from external.support import ScriptedPolicy

    from verl_urlvr.rewards import Generation

    method, tokenizer = Method("distilled_vote"), harness.AutoTokenizer.from_pretrained(tiny_model)
    responses = [
        Generation(r"\boxed{1/2}", token_ids=[7, 1]),
        Generation("Hm", False, [8, 1]),
        Generation("So", True, [9]),
    ]
    group = dataclasses.replace(
        build_group("a"), rollouts=method.build_parser().parse_responses(responses), prompt_ids=[5]
    )
    policy = ScriptedPolicy(
        lambda prompt: Generation("0.5}\nOr \\boxed{3}" if prompt[1] == "\x08" else "2 + ", True), tokenizer
    )
    (completed,) = ttpo.complete_answers([group], "\\boxed{", method.build_context(policy=policy))
    prefix_ids = tokenizer.encode("\\boxed{")
    assert [list(map(ord, prompt)) for prompt in policy.prompts] == [[5, 8, *prefix_ids], [5, 9, *prefix_ids]]
    assert [rollout.key for rollout in completed.rollouts] == [group.rollouts[0].key] * 2 + [None]
    assert [rollout.token_ids for rollout in completed.rollouts] == [response.token_ids for response in responses]
