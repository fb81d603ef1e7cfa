"""ERPO, and SQLM for code."""

import random
from types import SimpleNamespace

import pytest
from code_execution.scripted_client import ScriptedClient, run_step

from verl_urlvr import Prompt, score
from verl_urlvr.errors import DataError, EmptyStepError, MissingInputError
from verl_urlvr.methods.code_consensus import GeneratedInputs, compute_masked_advantages
from verl_urlvr.rewards import Generation
from verl_urlvr.rewards.extensions import TokenBatch
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state


def format_programs(*expressions):
    return [f"Here:\n```python\ndef solve(x):\n    return {expression}\n```" for expression in expressions]


def score_consensus(*expressions, inputs=("1", "2")):
    return score("erpo", format_programs(*expressions), columns={"example_inputs": inputs}, program_seconds=0.1)


def test_consensus_scores_and_advantages():
    scores = score_consensus("x * x", "3 * x - 2", "4 * x - 3", "x / 0")
    assert scores == [1, 1, 0.5, 0]
    assert compute_masked_advantages(scores) == pytest.approx([0, 0, -0.261, -1.306], abs=5e-4)


def test_tied_outputs_all_count_and_failures_do_not_vote():
    assert score_consensus("[x]", "{x: 0}", "x / 0", "x / 0", "sum(range(10**15))") == [1, 1, 0, 0, 0]
    assert score_consensus("x / 0", "x / 0") == [0, 0]


def test_better_half_is_masked_with_ties_broken_by_index():
    assert [value != 0 for value in compute_masked_advantages([0, 1, 0, 0, 0])] == [0, 0, 0, 1, 1]
    assert compute_masked_advantages([0.3] * 8) == [0] * 8


def test_consensus_equals_reference_on_random_tables():
    rng = random.Random(0)
    for _ in range(10):
        tables = [[rng.choice([0, 1, 2, None]) for _ in range(3)] for _ in range(5)]
        columns = [[row[x] for row in tables if row[x] is not None] for x in range(3)]
        modes = [{v for v in column if column.count(v) == max(map(column.count, column))} for column in columns]
        expected = [sum(row[x] in modes[x] for x in range(3)) / 3 for row in tables]
        assert score_consensus(*(f"{row}[x] + 0" for row in tables), inputs=[*"012"]) == pytest.approx(expected)


def test_offline_consensus_needs_valid_inputs():
    with pytest.raises(MissingInputError, match="example_inputs"):
        score_consensus("x", "x", inputs=None)
    with pytest.raises(DataError, match="example_inputs"):
        score_consensus("x", "x", inputs=["1 + 1"])


def test_inputs_are_written_once_and_survive_saving(tmp_path):
    replies, requests = {"a": "<input>1</input><input> 1</input><input>x</input><input>2</input>", "b": "None."}, []

    def generate(prompts, sampling):
        requests.extend(prompts)
        return [Generation(replies[prompt]) for prompt in prompts]

    policy = SimpleNamespace(generate=generate, encode_messages=lambda chat: chat[0]["content"], context_length=9)
    client = ScriptedClient(lambda prompt, index: format_programs("x", "x", "1")[index], group_size=3)
    client.sampling, client.fetch_prompts = (
        None,
        lambda count: [
            Prompt(messages=[{"content": name}], question=name, problem_id=name, columns=columns)
            for name, columns in (("a", {"example_inputs": ["2", "3", "4"]}), ("b", {}))
        ],
    )
    method, resumed = (Method("code_consensus", {"input_prompt": "{question}"}) for _ in range(2))
    groups, result = run_step(method, client, policy=policy)
    assert result.scores == [[1, 1, 0.25], [0, 0, 0]] and result.skipped == {groups[1].id}
    save_state(method.collector.state, "code_consensus", tmp_path)
    resumed.collector.state = load_state(GeneratedInputs, "code_consensus", tmp_path)
    assert run_step(resumed, client, step=2, policy=policy)[1].scores == result.scores
    assert requests == ["a", "b", "b"]


def format_proposal(question, outputs):
    tests = "".join(f"<input>{x}</input><output>{output}</output>" for x, output in enumerate(outputs))
    return f"<question>{question}</question>{tests}"


def test_sqlm_code_rewards_and_masking():
    proposals = [
        format_proposal("Mixed, as in <input>9</input>.", range(5)),
        format_proposal("Unparseable.", [0, 1, 2, 3, "two + two"]),
        format_proposal("Unsolved.", [9] * 5),
        format_proposal("Short.", range(4)),
    ]
    solutions = [*format_programs("x", "min(x, 2)", "-1"), "No program."]
    client = ScriptedClient(lambda prompt, i: (proposals if "strings" in prompt else solutions)[i], group_size=4)
    groups, result = run_step(Method("self_testing", {"proposer_every": 1}), client)
    assert result.scores == [[1, 0.6, 0, 0], [0, 0, 0, 0], [1, 0]]
    assert [rollout.index for rollout in groups[-1].rollouts] == [0, 2] and groups[-1].trainable
    assert client.metrics == {"questions/well_formed": 0.5} and "questions/well_formed" not in result.metrics
    assert not any("<output>" in prompt for prompt in client.prompts[1:])


def test_sqlm_code_proposer_earns_nothing_if_all_tests_pass():
    responses = {True: format_proposal("Easy.", range(5)), False: format_programs("x")[0]}
    client = ScriptedClient(lambda prompt, index: responses["strings" in prompt], group_size=2)
    assert run_step(Method("self_testing"), client)[1].scores == [[1, 1], [1, 1], [0, 0]]
    with pytest.raises(EmptyStepError, match="wrote no question"):
        run_step(Method("self_testing", {"test_count": 6}), client)


@pytest.mark.parametrize("target", [0.1, 0.9, 1.5])
def test_entropy_loss_has_value_and_gradient_of_batch_term(target):
    """The first response is above the target of 0.9, and the batch is below it."""
    import torch

    logits = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    logits = (logits * torch.tensor([0.2, 0.2, 9, 9, 9])[:, None]).requires_grad_()
    log_probs, advantages = logits.log_softmax(-1)[:, 0], torch.tensor([-1.0, -1, 2, 2, 2])
    entropies = torch.distributions.Categorical(logits=logits).entropy()
    assert entropies[:2].mean() > 0.9 > entropies.mean() > 0.1
    term = 0.5 * (entropies.mean() - target).clamp(min=0) ** 2
    (expected_gradient,) = torch.autograd.grad(term - (advantages * log_probs).mean(), logits, retain_graph=True)

    loss, losses = Method("code_consensus", {"entropy_target": target}).loss, []
    for rows in (slice(2), slice(2, 5)):
        fields = {"log_probs": log_probs, "old_log_probs": log_probs.detach(), "advantages": advantages}
        fields = {name: value[rows] for name, value in (fields | {"optional_logits": logits}).items()}
        tokens = TokenBatch(token_ids=torch.zeros(5)[rows], old_entropy=entropies.mean().item(), **fields)
        losses.append(loss.compute_token_losses(tokens))
    total = torch.cat(losses).mean()
    assert total.item() == pytest.approx((term - advantages.mean()).item(), abs=1e-6)
    torch.testing.assert_close(torch.autograd.grad(total, logits)[0], expected_gradient)


@pytest.mark.parametrize(
    ("changes", "messages"),
    [
        ({}, []),
        ({"actor_rollout_ref.actor.ppo_mini_batch_size": 8}, ["several updates"]),
        ({"actor_rollout_ref.actor.loss_agg_mode": "seq-mean-token-sum"}, ["sums the entropy"]),
        ({"algorithm.rollout_correction.bypass_mode": True}, ["skips the pass"]),
    ],
)
def test_entropy_loss_rejects_settings_that_change_its_term(changes, messages):
    assert Method("code_consensus").loss is None
    actor_settings = {"ppo_mini_batch_size": 16, "ppo_epochs": 1, "loss_agg_mode": "token-mean"}
    settings = {f"actor_rollout_ref.actor.{name}": value for name, value in actor_settings.items()}
    settings |= {"data.train_batch_size": 16, **changes}
    errors = Method("code_consensus", {"entropy_target": 0.5}).loss.collect_config_errors(settings.get)
    assert all(message in error for message, error in zip(messages, errors, strict=True))
