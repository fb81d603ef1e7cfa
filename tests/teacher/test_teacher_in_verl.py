"""The teacher and custom losses through verl, against float64 models."""

import json
import math
from collections import defaultdict

import harness
import numpy as np
import pytest
import torch
from external import test_in_verl as external
from external.test_in_verl import flags_and_reference  # noqa: F401
from methods.test_votes_in_verl import answering_model, assert_rows, read_step  # noqa: F401
from teacher import ttpo_reference

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = pytest.mark.training

ACTOR, MODEL = "actor_rollout_ref.actor", "actor_rollout_ref.model"
SPY = "trainer.checkpoint_callback_class=teacher.recorders.Spy"


def train_preset(directory, model, preset, steps, *overrides):
    output, _ = harness.run_training(
        directory,
        *("--method", preset, "--model", model, "--steps", steps, "--template", "none"),
        *("--data", harness.write_questions(directory / "problems.jsonl", 4, answer=lambda index: "a")),
        *("actor_rollout_ref.rollout.n=4", "++urlvr.guard.action=off", SPY, *overrides),
    )
    return output, read_metrics(directory / "run" / "metrics.jsonl")


def read_records(directory, name, step):
    records = map(json.loads, (directory / f"{name}.jsonl").read_text().splitlines())
    return [record for record in records if record["step"] == step]


def is_greedy(model, context, continuation):
    return model.compute_log_distributions(context, continuation).argmax(-1).tolist() == continuation


@pytest.mark.extended
def test_co_reward_ii_on_two_ranks_across_resume(answering_model, tmp_path):  # noqa: F811
    overrides = ["trainer.n_gpus_per_node=2", "trainer.checkpoint_callback_class=teacher.recorders.ProbingSpy"]
    overrides += ["++urlvr.teacher.update_rate=0.6", "++urlvr.teacher.final_update_rate=0.2", "++urlvr.teacher_votes=5"]
    overrides += [f"{ACTOR}.optim.lr=2e-2", f"{ACTOR}.optim.lr_scheduler_type=constant", "trainer.save_freq=100"]
    # The root module then keeps its gathered weights after a forward pass.
    overrides += ["actor_rollout_ref.ref.fsdp_config.reshard_after_forward=false"]
    for steps in (2, 4):
        output, metrics = train_preset(tmp_path, answering_model, "co_reward_ii", steps, *overrides)
    assert "Resuming from step 2" in output
    teacher, differing_count, overruled_count = harness.Reference(answering_model), 0, 0
    for step, total_steps in zip((1, 2, 3, 4), (2, 2, 4, 4), strict=True):
        policy, rate = (
            harness.Reference(tmp_path / f"policy-{step}"),
            0.4 + 0.2 * math.cos(math.pi * (step - 1) / total_steps),
        )
        assert metrics[step]["urlvr/teacher_update_rate"] == pytest.approx(rate)
        for average, weight in zip(teacher.model.parameters(), policy.model.parameters(), strict=True):
            average.data = (1 - rate) * average.data + rate * weight.data

        (probe,) = read_records(tmp_path, "probes", step)
        assert probe["teacher"] == probe["teacher_again"]
        for index, context in enumerate(probe["contexts"]):
            assert is_greedy(teacher, context, probe["teacher"][index])
            assert is_greedy(policy, context, probe["policy"][index])
            expected = teacher.log_probs(context, probe["policy"][index]).tolist()
            assert probe["log_probs"][index] == pytest.approx(expected, abs=1e-4)
        differing_count += probe["teacher"] != probe["policy"]
        for row in read_records(tmp_path, "reference", step):
            expected = teacher.log_probs(row["prompts"], row["responses"]).tolist()
            assert row["ref_log_prob"] == pytest.approx(expected, abs=1e-4), "the teacher is the KL reference"

        votes, groups = read_records(tmp_path, "generations", step), harness.read_recorded_rows(tmp_path, step=step)
        assert len(votes) == 4 * 5 and len(groups) == 4
        for rows in groups.values():
            label = teacher.find_majority([vote for vote in votes if vote["prompts"] == rows[0]["prompts"]])
            assert_rows(rows, [float(label is not None and policy.extract_answer(row) == label) for row in rows])
            overruled_count += label != policy.find_majority(rows)
        responses = [row["responses"] for rows in (votes, *groups.values()) for row in rows]
        assert metrics[step]["urlvr/total_sampled_tokens"] == sum(map(len, responses))
    assert differing_count and overruled_count


@pytest.mark.extended
@pytest.mark.parametrize(
    "overrides",
    [
        [f"{MODEL}.use_remove_padding=true"],
        [f"{MODEL}.lora_rank=4", f"{MODEL}.lora_alpha=16", f"{MODEL}.lora.merge=true"],
    ],
    ids=["reference_model", "lora"],
)
def test_frozen_teacher_judges_and_measures_certainty(flags_and_reference, tmp_path, overrides):  # noqa: F811
    (flags, initial), weights = flags_and_reference, {"self_verify": 4, "token_entropy": 1, "self_certainty": 0.5}
    flags[flags.index("--steps") + 1] = 2
    harness.run_training(
        tmp_path,
        *("--method", "mixture", *flags, *overrides, SPY, f"{ACTOR}.optim.lr=3e-2", "++urlvr.guard.action=off"),
        *(f"++urlvr.weights.{name}={weight}" for name, weight in weights.items()),
        *("++urlvr.judge=frozen", "++urlvr.parts.token_entropy.certainty_model=frozen"),
    )
    policy, changed_count = external.ReferenceJudge(tmp_path / "policy-2"), 0
    for rows in harness.read_recorded_rows(tmp_path, step=2).values():
        verdicts, policy_verdicts = (
            [
                external.VERDICTS.get(judge.generate_self_verdict(row)[1]) if judge.parse_row(row)[2] else 0
                for row in rows
            ]
            for judge in (initial, policy)
        )
        changed_count += verdicts != policy_verdicts
        expected = 4.0 * external.fill_missing_verdicts(verdicts)
        for index, row in enumerate(rows):
            frozen, current = (
                each.compute_log_distributions(row["prompts"], row["responses"]) for each in (initial, policy)
            )
            expected[index] += (frozen.exp() * frozen).sum(-1).mean() - 0.5 * (
                current.mean() + np.log(current.shape[1])
            )
        assert [harness.get_reward(row) for row in rows] == pytest.approx(expected, abs=1e-4)
    assert changed_count, "the policy would have judged differently"


def train_ttpo(directory, model, steps, *overrides):
    return train_preset(
        directory,
        *(model, "ttpo", steps, "++urlvr.votes=7", "++urlvr.loss_tokens=10", "data.max_response_length=14"),
        *("++urlvr.teacher_prompt='Say {answer}. {prompt}'", "++urlvr.answer_prefix='So:'", "trainer.save_freq=100"),
        *(f"{ACTOR}.optim.optimizer_impl=teacher.recorders", f"{ACTOR}.optim.optimizer=RecordingAdamW"),
        *(f"++{ACTOR}.optim.override_optimizer_config={{directory: '{directory}'}}", f"{ACTOR}.optim.clip_grad=1e9"),
        *("actor_rollout_ref.rollout.top_k=-1", "actor_rollout_ref.rollout.top_p=1"),
        *overrides,
    )


def check_ttpo_step(directory, step, metrics, teacher, model, kl_coefficient=0):
    """Compare the step's selection, rewards, loss and gradient with those of `model`, whose weights this replaces.

    Returns the kinds of response that occurred.
    """
    values, gradients = torch.load(directory / f"update-{step}.pt")
    for parameter, value in zip(model.parameters(), values, strict=True):
        parameter.data, parameter.grad = value.double(), None
    completions, encode, losses, kinds = defaultdict(list), teacher.tokenizer.encode, [], set()
    for record in read_records(directory, "generations", step):
        completions[tuple(record["prompts"])].append(record)
        kinds.add("completed")

    def complete_answer(row):
        response = [token for token in row["responses"] if token != teacher.tokenizer.eos_token_id]
        tokens = completions[*row["prompts"], *response, *encode("So:")].pop(0)["responses"]
        if (line_break := encode("\n")[0]) in tokens:
            tokens = [*tokens[: tokens.index(line_break)], teacher.tokenizer.eos_token_id]
        return teacher.extract_answer({"responses": tokens})

    label_accuracies = []
    for rows, pool in read_step(directory, step):
        answers = [teacher.extract_answer(row) or complete_answer(row) for row in pool]
        voted, selected = ttpo_reference.select_rollouts(answers, [len(row["responses"]) for row in pool], 4)
        assert len(pool) == 7 and [row["index"] for row in rows] == list(selected)
        assert_rows(
            rows,
            [float(value is None) for value in selected.values()],
            [1 if v is None else v for v in selected.values()],
        )
        label_accuracies.append(voted == "a")
        for row, advantage in zip(rows, selected.values(), strict=True):
            prompt, tokens = row["prompts"], row["responses"][:10]
            hinted_prompt = encode(teacher.decode_text(prompt).replace("user: ", f"user: Say {voted}. "))
            logits = model(input_ids=torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
            log_policy = (logits / 1.1).log_softmax(-1)
            log_teacher = teacher.compute_log_distributions(hinted_prompt, tokens, 1.1)
            loss = ttpo_reference.compute_response_loss(log_policy, log_teacher, tokens, advantage)
            log_ratio = teacher.log_probs(prompt, tokens, 1.1) - log_policy[range(len(tokens)), tokens]
            losses.append(loss + kl_coefficient * (log_ratio.exp() - log_ratio - 1).clamp(max=10).mean())
            kinds.add("distilled" if advantage is None else "penalized" if advantage else "ignored")
    assert not any(completions.values())
    assert metrics[step]["urlvr/label_accuracy"] == pytest.approx(np.mean(label_accuracies))
    (loss := torch.stack(losses).mean()).backward()
    assert metrics[step]["actor/loss"] == pytest.approx(loss.item(), abs=1e-5)
    expected = torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
    actual = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])
    assert (actual - expected).norm() < 1e-3 * expected.norm()
    return kinds


def test_ttpo_gradient_with_lora(answering_model, tmp_path):  # noqa: F811
    import peft

    _, metrics = train_ttpo(tmp_path, answering_model, 2, f"{ACTOR}.ppo_micro_batch_size_per_gpu=4")
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=64, lora_alpha=128, target_modules="all-linear")
    model = peft.get_peft_model(harness.Reference(answering_model).model, config)
    kinds = [check_ttpo_step(tmp_path, step, metrics, harness.Reference(answering_model), model) for step in (1, 2)]
    assert set().union(*kinds) >= {"distilled", "penalized", "completed"}


@pytest.mark.extended
def test_ttpo_gradient_on_two_packed_ranks_across_resume(answering_model, tmp_path):  # noqa: F811
    overrides = ["trainer.n_gpus_per_node=2", f"{MODEL}.lora_rank=0", f"{MODEL}.use_remove_padding=true"]
    overrides += [f"{ACTOR}.use_dynamic_bsz=true", f"{ACTOR}.ppo_max_token_len_per_gpu=130"]
    overrides += [
        f"{ACTOR}.use_kl_loss=true",
        f"{ACTOR}.kl_loss_coef=0.2",
        f"{MODEL}.enable_gradient_checkpointing=true",
    ]
    for steps in (1, 2):
        output, metrics = train_ttpo(tmp_path, answering_model, steps, *overrides)
    assert "Resuming from step 1" in output
    teacher, model = harness.Reference(answering_model), harness.Reference(answering_model).model
    kinds = [check_ttpo_step(tmp_path, step, metrics, teacher, model, 0.2) for step in (1, 2)]
    assert set().union(*kinds) >= {"distilled", "penalized", "completed"}
