"""The teacher's options, its place in the contract, and the rewards that use it, without verl's trainer."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from external.support import NO, YES, ScriptedPolicy, box_answers

import verl_urlvr
from verl_urlvr import Group, Rollout, presets
from verl_urlvr.errors import ConfigError, MissingInputError
from verl_urlvr.rewards import Generation, Sampling
from verl_urlvr.rewards.method import Method

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{name}" for name in ("actor", "model", "rollout"))


def score_with_teacher(name, responses, teacher, policy=None, **options):
    method = Method(name, options)
    rollouts = method.build_parser().parse_responses(list(map(Generation, responses)))
    group = Group(id="g", rollouts=rollouts, question="What is it?", prompt_ids=[63])
    return method.score_groups([group], {}, method.build_context(policy=policy, teacher=teacher))


def build_voting_teacher(*replies):
    iterator = iter(replies)
    return ScriptedPolicy(lambda prompt: next(iterator), SimpleNamespace(decode=lambda ids: "?"))


def test_update_rate_follows_cosine_schedule():
    teacher = Method("teacher_vote", presets.resolve_method("co_reward_ii")[1]).options.teacher
    rates = [teacher.compute_update_rate(step, 100) for step in (1, 51, 101)]
    assert rates == pytest.approx([0.01, 0.005005, 1e-5])


@pytest.mark.parametrize(
    ("votes", "answers", "expected"),
    [
        ([*box_answers(4, 4, 6), "Hmm."], [6, 6, 6, 4], [0, 0, 0, 1]),
        (box_answers(2, "1/2", 0.5, 2), [0.5, 2, 2.0, 3], [0, 1, 1, 0]),
        (["Hmm.", None], [1, 1], [0, 0]),
        (box_answers(5, 5), [r"5 \text{ cm}", 6], [1, 0]),
    ],
)
def test_teacher_majority_labels_policy(votes, answers, expected):
    result = score_with_teacher("teacher_vote", box_answers(*answers), build_voting_teacher(*votes))
    assert result.scores == [expected]


def test_teacher_vote_metrics():
    teacher = build_voting_teacher(*box_answers(4, 4, 6), "Hmm.", None)
    result = score_with_teacher("teacher_vote", box_answers(4, 4, 6), teacher, teacher_votes=5)
    assert result.metrics == {"teacher_agreement": 1, "teacher_no_answer_rate": 0.4}


@pytest.mark.parametrize(
    ("judge", "expected_score", "is_grounded"),
    [("policy", 0, False), ("frozen", 1, True), ("moving_average", 1, False)],
)
def test_judge_option_selects_model(judge, expected_score, is_grounded):
    teacher, policy = ScriptedPolicy(lambda prompt: YES), ScriptedPolicy(lambda prompt: NO)
    assert score_with_teacher("self_verify", box_answers(1), teacher, policy, judge=judge).scores == [[expected_score]]
    method = Method("self_verify", {"judge": judge})
    assert (method.teacher_kind or "policy", method.parts[0].is_grounded) == (judge, is_grounded)


def test_each_part_reads_statistics_of_its_own_model():
    options = {"weights": {"token_entropy": 1, "trajectory_entropy": 10}}
    method = Method("mixture", options | {"parts": {"token_entropy": {"certainty_model": "frozen"}}})
    assert (method.policy_statistics, method.teacher_statistics) == (["log_prob"], ["entropy"])
    statistics = {"log_prob": np.array([-1.0]), "entropy": np.array([2.0]), "teacher/entropy": np.array([3.0])}
    group = Group(id="g", rollouts=[Rollout(index=0, text="", statistics=statistics)])
    assert method.score_groups([group], {}, method.build_context()).scores == [[-13]]
    del statistics["teacher/entropy"]
    with pytest.raises(MissingInputError):
        method.score_groups([group], {}, method.build_context())


def test_undeclared_teacher_is_not_provided():
    part = Method("majority_vote").parts[0]
    part.reward = dataclasses.replace(part.reward, function=lambda groups, options, context: context.teacher)
    with pytest.raises(MissingInputError, match="uses the teacher"):
        part.score_groups([], {}, Method("teacher_vote").build_context(teacher=build_voting_teacher()))


def test_offline_teacher_is_the_given_model(tiny_model):
    import harness

    reference, responses = harness.Reference(tiny_model), ["one", "and two"]
    prompt, encode = reference.tokenizer.encode("user: Count.\nassistant: "), reference.tokenizer.encode
    expected = [reference.log_probs(prompt, encode(f"{text}<eos>")).mean().item() for text in responses]
    arguments = {"question": "Count.", "model": str(tiny_model), "certainty_model": "frozen"}
    assert verl_urlvr.score("trajectory_entropy", responses, **arguments) == pytest.approx(expected, abs=1e-4)


def test_local_policy_applies_stop_strings_and_template_arguments(tiny_model):
    from verl_urlvr.local.policy import LocalPolicy

    policy = LocalPolicy(str(tiny_model))
    (whole,) = policy.generate([[5, 6]], Sampling(max_tokens=12, top_k=1))
    (stopped,) = policy.generate([[5, 6]], Sampling(max_tokens=12, temperature=0, stop=[whole.text[3:6]]))
    assert stopped.text == whole.text[:6] and stopped.truncated
    messages = [{"role": "user", "content": "a"}]
    teacher = policy.copy_with_template_kwargs({"chat_template": "{{ hint }}", "hint": "b"})
    texts = [each.tokenizer.decode(each.encode_messages(messages)) for each in (teacher, policy)]
    assert texts == ["b", "user: a\nassistant: "]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (
            "majority_vote",
            {"teacher": {"kind": "frozen"}},
            "urlvr.teacher.kind is set, but majority_vote has no teacher",
        ),
        ("self_verify", {"judge": "frozen", "teacher": {"kind": "moving_average"}}, "one teacher"),
        ("self_verify", {"judge": "frozen", "judge_url": "http://127.0.0.1:1/v1"}, "both select the judge"),
        ("teacher_vote", {"teacher": {"update_rate": 0}}, "urlvr.teacher.update_rate=0"),
        (
            "teacher_vote",
            {"teacher": {"update_rate": 0.5}},
            "urlvr.teacher.update_rate is set, but the teacher is frozen",
        ),
        ("majority_vote", {"loss": "selective"}, "urlvr.loss=selective is unknown"),
        ("majority_vote", {"loss_tokens": 5}, "urlvr.loss=selective_distillation"),
        ("distilled_vote", {"loss": "other"}, "selects its own loss"),
        ("distilled_vote", {"teacher_prompt": "{answer}"}, "urlvr.teacher_prompt"),
    ],
)
def test_invalid_options_are_rejected(name, options, message):
    with pytest.raises(ConfigError, match=message):
        Method(name, options)


@pytest.mark.parametrize(
    ("preset", "setting"),
    [
        ("co_reward_ii", f"{MODEL}.lora_rank=8"),
        ("co_reward_ii", f"{ACTOR}.strategy=megatron"),
        ("co_reward_ii", "trainer.v1.trainer_mode=colocate_async"),
        ("co_reward_ii", "urlvr.kl_drift=True"),
        ("co_reward_ii", f"{ROLLOUT}.quantization.linear=FP8_BLOCK"),
        ("co_reward_ii", f"{ROLLOUT}.external_kv_cache_invalidation=salt"),
        ("co_reward_ii", f"{ROLLOUT}.checkpoint_engine.backend=vllm_ipc"),
        ("ttpo", f"{MODEL}.use_fused_kernels=True"),
        ("ttpo", f"{ACTOR}.ulysses_sequence_parallel_size=2"),
        ("ttpo", f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size=2"),
        ("ttpo", f"{ACTOR}.policy_loss.loss_mode=gspo"),
        ("ttpo", "algorithm.rollout_correction.rollout_is=token"),
        ("ttpo", "algorithm.use_kl_in_reward=True"),
    ],
)
def test_unsupported_setting_is_named_before_training(preset, setting, preset_configs):
    from omegaconf import OmegaConf

    from verl_urlvr.plugin.config import selection, validation

    config, (key, text) = preset_configs[preset].copy(), setting.split("=")
    validation.validate_config(config, selection.build_method(config))
    OmegaConf.update(config, key, OmegaConf.from_dotlist([f"value={text}"]).value, force_add=key.startswith("urlvr"))
    with pytest.raises(ConfigError, match=setting):
        validation.validate_config(config, selection.build_method(config))


@pytest.fixture(scope="module")
def preset_configs():
    from verl_urlvr.plugin.config.compose import compose_config

    return {name: compose_config([f"+urlvr={name}"]) for name in ("co_reward_ii", "ttpo")}
