"""The validation of settings, on verl's real config."""

import re

import hydra
import pytest
from omegaconf import OmegaConf

from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin.config import cluster_checks, private_api, selection, shortcut_support, startup, validation
from verl_urlvr.plugin.config.compose import compose_config
from verl_urlvr.plugin.config.settings import set_setting

VALID_OVERRIDES = [
    "algorithm.adv_estimator=grpo",
    "actor_rollout_ref.rollout.name=vllm",
    "actor_rollout_ref.rollout.n=8",
    "actor_rollout_ref.actor.use_dynamic_bsz=true",
]
R, M = "actor_rollout_ref.rollout", "actor_rollout_ref.model"
A = "actor_rollout_ref.actor"


@pytest.fixture(scope="module")
def valid_config():
    return compose_config(VALID_OVERRIDES)


def change_config(valid_config, name, *settings):
    """Each key but ours must exist in verl's config, so that a renamed one cannot hide a check."""
    config = valid_config.copy()
    for setting in (f"{selection.REWARD_NAME_KEY}={name}", *settings):
        key, _, text = setting.partition("=")
        value = OmegaConf.from_dotlist([f"value={text}"]).value
        OmegaConf.update(config, key, value, force_add=key.startswith("urlvr"))
    return config


def check_config(config):
    validation.validate_config(config, selection.build_method(config))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("majority_vote", ["trainer.use_v1=False"]),
        ("majority_vote", ["reward.reward_model.enable=True"]),
        ("majority_vote", ["reward.reward_manager.source=importlib"]),
        ("majority_vote", ["skip.rollout_tq.enable=True"]),
        ("majority_vote", ["data.custom_dataloader=mine"]),
        ("majority_vote", ["reward.preset=gsm8k"]),
        ("majority_vote", [f"{M}.use_liger=True", "trainer.device=cpu"]),
        ("majority_vote", [f"{M}.fused_kernel_options.impl_backend=triton", "trainer.device=cpu"]),
        ("majority_vote", [f"{R}.topk_log_probs=5", "urlvr.fork_points=1"]),
        ("challenger_solver", [f"{R}.quantization.linear=FP8_BLOCK", "urlvr.role=solver"]),
        ("challenger_solver", [f"{R}.external_kv_cache_invalidation=salt", "urlvr.role=solver"]),
        ("majority_vote", [f"{R}.full_determinism=True"]),
        ("majority_vote", [f"{R}.ignore_eos=True"]),
        ("majority_vote", [f"{R}.multi_turn.enable=True"]),
        ("majority_vote", [f"{R}.agent.default_agent_loop=tool_agent"]),
        ("majority_vote", [f"{R}.temperature=0"]),
        ("majority_vote", [f"{R}.top_k=1"]),
        ("majority_vote", [f"{R}.n=1"]),
        ("majority_vote", [f"{R}.n=1", "algorithm.adv_estimator=gae"]),
        ("majority_vote", [f"{R}.n=1", "urlvr.votes=8"]),
        ("probability", [f"{R}.n=1", "algorithm.adv_estimator=gae"]),
        ("token_entropy", [f"{R}.n=1"]),
        ("majority_vote", ["urlvr.votes=4"]),
        ("majority_vote", ["algorithm.adv_estimator=remax"]),
        ("majority_vote", ["distillation.distillation_loss.use_task_rewards=False", "distillation.enabled=true"]),
        ("majority_vote", ["algorithm.filter_groups.metric=acc", "algorithm.filter_groups.enable=true"]),
        ("token_entropy", ["algorithm.filter_groups.enable=True"]),
        ("token_entropy", ["algorithm.rollout_correction.bypass_mode=True"]),
        ("token_entropy", ["actor_rollout_ref.actor.strategy=megatron"]),
        ("probability_disparity", [f"{M}.use_fused_kernels=True"]),
        ("majority_vote", ["algorithm.filter_groups.enable=True", "urlvr.votes=16", "urlvr.stop_votes=true"]),
        ("majority_vote", ["trainer.v1.trainer_mode=colocate_async", "urlvr.votes=16", "urlvr.stop_votes_at=0.9"]),
    ],
)
def test_rejected_config_names_setting(valid_config, name, settings):
    with pytest.raises(ConfigError, match=re.escape(settings[0])):
        check_config(change_config(valid_config, name, *settings))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("majority_vote", ["algorithm.filter_groups.enable=true"]),
        ("ground_truth", ["algorithm.filter_groups.enable=true"]),
        ("majority_vote", [f"{R}.n=1", "urlvr.votes=8", "algorithm.adv_estimator=gae"]),
        ("majority_vote", ["actor_rollout_ref.actor.strategy=megatron", "trainer.v1.trainer_mode=colocate_async"]),
        ("self_certainty", [f"{R}.n=1", "algorithm.adv_estimator=reinforce_plus_plus"]),
        ("token_entropy", [f"{M}.use_fused_kernels=true"]),
        ("self_certainty", [f"{M}.use_fused_kernels=true"]),
        ("majority_vote", ["urlvr.votes=16", "urlvr.stop_votes=true"]),
    ],
)
def test_accepted_config(valid_config, name, settings):
    config = change_config(valid_config, name, *settings)
    check_config(config)
    assert selection.find_reward_name(config) == name


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("naive", ["reward_model.reward_manager=majority_voting"], "Did you mean majority_vote"),
        ("Majority_Vote", [], "Did you mean majority_vote"),
        ("naive", ["reward_model.reward_manager=ttrl"], r"\+urlvr=ttrl"),
        ("naive", ["urlvr.votes=64"], "would train on the labels"),
        ("naive", ["urlvr=ttrl"], r"\+urlvr=ttrl"),
        ("format", ["reward_model.reward_manager=random"], "disagree"),
    ],
)
def test_mistakes_that_would_train_on_labels_are_rejected(valid_config, name, settings, message):
    with pytest.raises(ConfigError, match=message):
        selection.find_reward_name(change_config(valid_config, name, *settings))


def test_user_manager_may_resemble_or_share_reward_name(valid_config, monkeypatch):
    from verl.experimental.reward_loop.reward_manager.registry import REWARD_MANAGER

    with pytest.raises(ConfigError, match="Did you mean verifier"):
        selection.find_reward_name(change_config(valid_config, "my_verifier"))
    monkeypatch.setitem(REWARD_MANAGER, "my_verifier", object)
    assert selection.find_reward_name(change_config(valid_config, "my_verifier")) is None
    imported = ["reward.reward_manager.source=importlib", "reward.reward_manager.module.path=mine.py"]
    assert selection.find_reward_name(change_config(valid_config, "verifier", *imported)) is None


def test_legacy_keys_are_carried_over(valid_config):
    config = change_config(
        valid_config, "naive", "reward_model.reward_manager=format", "custom_reward_function.path=mine.py"
    )
    startup.resolve_config(config, selection.build_method(config))
    assert config.reward.reward_manager.name == "format"
    assert config.reward.custom_reward_function.path == "mine.py"


def test_preset_schedule_reaches_megatron(monkeypatch):
    monkeypatch.setattr(cluster_checks, "schedule_node_checks", lambda config: None)
    config = compose_config(["model_engine=megatron", "+urlvr=ttrl"])
    startup.prepare_run(config)
    assert hydra.utils.instantiate(config.actor_rollout_ref.actor.optim).lr_decay_style == "cosine"


def test_verl_validation_calls_plugin_validation(valid_config):
    from verl.utils.config import validate_config

    with pytest.raises(ConfigError, match=r"trainer\.use_v1"):
        validate_config(change_config(valid_config, "majority_vote", "trainer.use_v1=false"), False, False)


def test_legacy_trainer_gets_no_manager(valid_config):
    from verl.trainer.ppo.reward import resolve_reward_manager_cls

    with pytest.raises(ConfigError, match="V1 trainer"):
        resolve_reward_manager_cls(change_config(valid_config, "naive", "reward_model.reward_manager=majority_vote"))


def test_verl_managers_are_unchanged(valid_config):
    from verl.experimental.reward_loop.reward_manager import get_reward_manager_cls
    from verl.experimental.reward_loop.reward_manager.registry import REWARD_MANAGER
    from verl.trainer.ppo.reward import resolve_reward_manager_cls
    from verl.trainer.ppo.v1 import get_trainer_cls
    from verl.utils.config import validate_config

    names = [name for name, manager_class in REWARD_MANAGER.items() if manager_class.__module__.startswith("verl.")]
    assert {"naive", "dapo"} <= set(names)
    for name in names:
        config = change_config(valid_config, name, f"{R}.n=1", f"{R}.full_determinism=true")
        before = OmegaConf.to_container(config)
        validate_config(config, False, False)
        assert OmegaConf.to_container(config) == before
        assert resolve_reward_manager_cls(config) is REWARD_MANAGER[name]
        assert type(get_trainer_cls("sync")(config=config)) is get_trainer_cls("sync")
    assert get_reward_manager_cls("majority_vote").__module__.startswith("verl_urlvr.")


def test_missing_private_name_is_reported_with_supported_versions(monkeypatch):
    pytest.importorskip("verl")
    assert private_api.find_missing_names() == []
    monkeypatch.delattr("verl.trainer.ppo.v1.trainer_base.PPOTrainer._compute_advantage")
    with pytest.raises(ConfigError, match=r"_compute_advantage.*verl>=0\.10,<0\.11"):
        private_api.check_private_api()


def test_gpu_machine_needs_vllm_and_flash_attn(valid_config, monkeypatch):
    import sys

    for module in ("vllm", "flash_attn"):
        monkeypatch.setitem(sys.modules, module, None)
    config = change_config(valid_config, "majority_vote")
    with pytest.raises(ConfigError, match=r"(?s)verl-urlvr\[gpu\].*pip install flash-attn"):
        cluster_checks.check_this_machine(config)
    set_setting(config, f"{M}.override_config.attn_implementation", "sdpa")
    with pytest.raises(ConfigError) as error_info:
        cluster_checks.check_this_machine(config)
    assert "flash" not in str(error_info.value)


def test_outdated_vllm_is_rejected(valid_config, tmp_path, monkeypatch):
    (tmp_path / "vllm.py").touch()
    (metadata := tmp_path / "vllm-0.dist-info" / "METADATA").parent.mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    config = change_config(valid_config, "majority_vote")
    set_setting(config, f"{M}.override_config.attn_implementation", "sdpa")
    metadata.write_text("Name: vllm\nVersion: 0.34.1.dev3+cu130\n")
    cluster_checks.check_this_machine(config)
    metadata.write_text("Name: vllm\nVersion: 0.24.0\n")
    with pytest.raises(ConfigError, match=r"vllm is 0\.24\.0.*needs 0\.34"):
        cluster_checks.check_this_machine(config)


@pytest.mark.parametrize(
    ("get_reason", "setting"),
    [
        (shortcut_support.get_deduplication_unsupported_reason, f"{A}.strategy=megatron"),
        (shortcut_support.get_deduplication_unsupported_reason, f"{A}.policy_loss.loss_mode=kl_cov"),
        (shortcut_support.get_deduplication_unsupported_reason, f"{A}.loss_agg_mode=seq-mean-token-sum-norm"),
        (shortcut_support.get_deduplication_unsupported_reason, "distillation.enabled=True"),
        (shortcut_support.get_row_skipping_unsupported_reason, f"{A}.use_kl_loss=True"),
        (shortcut_support.get_row_skipping_unsupported_reason, f"{A}.entropy_coeff=0.001"),
        (shortcut_support.get_row_skipping_unsupported_reason, f"{A}.calculate_entropy=True"),
        (shortcut_support.get_row_skipping_unsupported_reason, "algorithm.use_kl_in_reward=True"),
        (shortcut_support.get_row_skipping_unsupported_reason, "algorithm.adv_estimator=gae"),
        (shortcut_support.get_row_skipping_unsupported_reason, "algorithm.adv_estimator=reinforce_plus_plus_baseline"),
        (shortcut_support.get_row_skipping_unsupported_reason, "algorithm.adv_estimator=no_baseline"),
    ],
)
def test_inexact_shortcut_names_setting(valid_config, get_reason, setting):
    assert get_reason(change_config(valid_config, "majority_vote")) is None
    assert setting in get_reason(change_config(valid_config, "majority_vote", setting))


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("majority_vote", "urlvr.soft=true"),
        ("majority_vote", "urlvr.min_agreement=0.5"),
        ("majority_vote", "urlvr.keep_top=0.5"),
        ("majority_vote", "urlvr.fork_points=1"),
        ("majority_vote", "urlvr.shortcuts=false"),
        ("semantic_cluster", "urlvr.seed=0"),
    ],
)
def test_vote_whose_counts_matter_cannot_stop(valid_config, name, setting):
    check_config(change_config(valid_config, name, "urlvr.votes=12", setting))
    with pytest.raises(ConfigError, match="stop_votes"):
        check_config(change_config(valid_config, name, "urlvr.votes=12", "urlvr.stop_votes=true", setting))
