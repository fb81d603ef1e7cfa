"""The private names of verl and its dependencies that the plugin overrides or calls."""

import pkgutil
from importlib import metadata

from verl_urlvr.errors import ConfigError

VERL_REQUIREMENT = "verl>=0.10,<0.11"

PRIVATE_NAMES = {
    "verl.trainer.ppo.v1.trainer_base:PPOTrainer": (
        "_balance_batch",
        "_build_replay_buffer",
        "_compute_advantage",
        "_compute_old_log_prob",
        "_compute_ref_log_prob",
        "_fetch_one_gen_batch",
        "_init_dataloader",
        "_init_resource_pool_mgr",
        "_save_checkpoint",
        "_submit_batch_to_rollout",
        "_update_actor",
        "_val_metrics_update",
    ),
    "verl.trainer.ppo.v1.replay_buffer:ReplayBuffer": ("_clear_groups",),
    "verl.models.transformers.monkey_patch": ("is_trl_available", "patch_forward_with_backends"),
    "verl.utils.tokenizer.continuous_token_wiring": ("create_continuous_token_builder",),
    "torch.distributed.fsdp._flat_param:FlatParamHandle": ("reshard", "uses_sharded_strategy"),
    "torch.distributed.fsdp._runtime_utils": ("_lazy_init",),
    "transfer_queue.interface": ("_TQ_CONTROLLER", "_TQ_STORAGE"),
    "ray.experimental.internal_kv": ("_internal_kv_get", "_internal_kv_put"),
    "verl.workers.rollout.base": ("_ROLLOUT_REGISTRY",),
    "verl.workers.rollout.replica:RolloutReplica": ("server_address", "server_handle"),  # Backed by _server_*.
    "verl.utils.distributed": ("initialize_global_process_group_ray",),
    "verl.utils.model": ("load_valuehead_model",),
    "verl.workers.engine.fsdp.transformer_impl": ("CPUOffloadPolicy",),
    "verl.trainer.ppo.reward": ("resolve_reward_manager_cls",),
    "verl.workers.engine.fsdp.transformer_impl:FSDPEngineWithLMHead": (
        "_gather_and_unpad_packed",
        "forward_backward_batch",
        "forward_step",
        "get_per_tensor_param",
        "prepare_model_inputs",
        "prepare_model_outputs",
    ),
}


def find_missing_names() -> list[str]:
    """Return each of `PRIVATE_NAMES` that the installed packages lack."""
    missing = []
    for owner, names in PRIVATE_NAMES.items():
        try:
            namespace = pkgutil.resolve_name(owner)
        except (ImportError, AttributeError) as error:
            missing.append(f"{owner} ({error})")
        else:
            missing += [f"{owner}.{name}" for name in names if not hasattr(namespace, name)]
    return missing


def check_private_api() -> None:
    """Raise ConfigError, with the supported versions, if any of `PRIVATE_NAMES` is missing."""
    if missing := find_missing_names():
        raise ConfigError(
            f"verl {metadata.version('verl')} lacks {', '.join(missing)}. verl_urlvr supports {VERL_REQUIREMENT}: "
            f"pip install '{VERL_REQUIREMENT}'"
        )
