"""What happens in the user's own process between reading the config and starting Ray."""

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, open_dict

from verl_urlvr import presets
from verl_urlvr.plugin.config import compose, paths, selection, validation
from verl_urlvr.plugin.config.ray_startup import call_when_connected
from verl_urlvr.plugin.config.settings import MODEL, get_setting, set_setting
from verl_urlvr.rewards.method import Method
from verl_urlvr.utils.logs import logger


def prepare_run(config: DictConfig) -> None:
    """Validate and complete a config that selects one of our rewards. verl's `validate_config` calls this."""
    method = selection.build_method(config)
    if method is None:
        return
    from verl_urlvr.plugin.config import cluster_checks, preemption, private_api, weight_sync_socket

    _disable_default_fused_kernels(config, method)
    validation.validate_config(config, method)
    _rename_schedule_for_megatron(config)
    private_api.check_private_api()
    if preset := method.options.preset:
        changes = compose.list_preset_changes(presets.load_preset(preset), config, _compose_without_preset())
        logger.info("\n".join([f"The preset {preset} sets:", *changes]))
    resolve_config(config, method)
    weight_sync_socket.assign_run_id(config)
    cluster_checks.schedule_node_checks(config)
    call_when_connected(lambda: preemption.install_sigterm_handler(method.options.grace_period))
    logger.info(f"Training on {method.name}, which uses {'the labels' if 'label' in method.needs else 'no labels'}.")


def resolve_config(config: DictConfig, method: Method) -> None:
    """Write into `config` what other processes must agree on. This is idempotent."""
    # Under the current key, a process without the plugin fails. Under the legacy key, it would train on the labels.
    set_setting(config, selection.REWARD_NAME_KEY, method.name)
    paths.make_option_paths_absolute(config)
    key = "custom_reward_function"
    if get_setting(config, f"{key}.path") and not get_setting(config, f"reward.{key}.path"):
        for field in ("path", "name"):
            if value := get_setting(config, f"{key}.{field}"):
                set_setting(config, f"reward.{key}.{field}", value)


def _disable_default_fused_kernels(config: DictConfig, method: Method) -> None:
    """Disable verl's default fused kernels, which return no logits. A command-line setting is left as it is."""
    key = f"{MODEL}.use_fused_kernels"
    reads_logits = "disparity" in method.statistics or (method.loss and method.loss.reads_logits())
    if not reads_logits or not get_setting(config, key) or not HydraConfig.initialized():
        return
    if not any(override.lstrip("+").startswith(f"{key}=") for override in HydraConfig.get().overrides.task):
        set_setting(config, key, False)
        logger.info(f"{key} is set to false, since {method.name} reads the logits.")


def _rename_schedule_for_megatron(config: DictConfig) -> None:
    """Presets name the learning-rate schedule as FSDP does."""
    optimizer = config.actor_rollout_ref.actor.optim
    if "lr_decay_style" in optimizer and "lr_scheduler_type" in optimizer:
        with open_dict(optimizer):
            optimizer.lr_decay_style = optimizer.pop("lr_scheduler_type")


def _compose_without_preset() -> DictConfig | None:
    """Return the config that the same command would give with no preset, if Hydra is running it."""
    if not (HydraConfig.initialized() and GlobalHydra.instance().is_initialized()):
        return None
    run = HydraConfig.get()
    overrides = [override for override in run.overrides.task if not override.lstrip("+~").startswith("urlvr")]
    try:
        return hydra.compose(run.job.config_name, overrides)
    except HydraException:  # An override of a key that only the preset adds.
        return None
