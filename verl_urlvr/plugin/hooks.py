"""The `verl.plugins` entry point, loaded at the end of `import verl` in every process.

verl suppresses any exception raised here, and would then train on the labels. So this module only installs wrappers.
Code that could fail is imported when a wrapper is called, so that its errors propagate.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt
from omegaconf import DictConfig

from verl_urlvr.plugin import cpu
from verl_urlvr.plugin.config import seeding


@wrapt.when_imported("verl.utils.config")
def _wrap_config_validation(module: ModuleType) -> None:
    def validate_config(original: Callable[..., None], _: None, args: tuple, kwargs: dict[str, Any]) -> None:
        from verl_urlvr.plugin.config import startup

        startup.prepare_run(args[0] if args else kwargs["config"])
        original(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, "validate_config", validate_config)


@wrapt.when_imported("verl.trainer.ppo.v1.trainer_base")
def _extend_trainers(module: ModuleType) -> None:
    # Selecting the class here covers every trainer, including a recipe's, without changing verl's registry.
    def create_trainer(cls: type, config: Any = None, *args: Any, **kwargs: Any) -> Any:
        from verl_urlvr.plugin.config import selection

        is_extensible = isinstance(config, DictConfig) and not hasattr(cls, "urlvr_method")
        if is_extensible and (method := selection.build_method(config)):
            from verl_urlvr.plugin.trainer.mixin import build_trainer_class

            cls = build_trainer_class(cls, method)
        return object.__new__(cls)

    module.PPOTrainer.__new__ = staticmethod(create_trainer)


@wrapt.when_imported("verl.trainer.ppo.reward")
def _wrap_manager_resolution(module: ModuleType) -> None:
    def resolve_manager(original: Callable[..., type], _: None, args: tuple, kwargs: dict[str, Any]) -> type:
        from verl_urlvr.plugin.config import selection

        config = args[0] if args else kwargs["config"]
        if selection.find_reward_name(config) is None:
            return original(*args, **kwargs)
        selection.require_trainer(config)
        from verl_urlvr.plugin.rollout.reward_manager import UrlvrRewardManager

        return UrlvrRewardManager

    wrapt.wrap_function_wrapper(module, "resolve_reward_manager_cls", resolve_manager)


@wrapt.when_imported("verl.experimental.reward_loop.reward_manager")
def _register_managers(module: ModuleType) -> None:
    import verl_urlvr.plugin.rollout.reward_manager  # noqa: F401


@wrapt.when_imported("verl.experimental.agent_loop")
def _register_agent_loops(module: ModuleType) -> None:
    import verl_urlvr.plugin.rollout.agent_loop  # noqa: F401


@wrapt.when_imported("verl.experimental.agent_loop.single_turn_agent_loop")
def _seed_rollouts(module: ModuleType) -> None:
    # Never wrap a method of a Ray actor class: Ray would pickle it by value, with a copy of its module's globals.
    wrapt.wrap_function_wrapper(module, "SingleTurnAgentLoop.run", seeding.add_rollout_seed)


@wrapt.when_imported("verl.trainer.ppo.core_algos")
def _register_estimators(module: ModuleType) -> None:
    import verl_urlvr.plugin.trainer.estimators  # noqa: F401


@wrapt.when_imported("verl.workers.rollout.vllm_rollout.bucketed_weight_transfer")
def _separate_weight_sync_sockets(module: ModuleType) -> None:
    from verl_urlvr.plugin.config import weight_sync_socket

    weight_sync_socket.patch_transfer_classes(module)


@wrapt.when_imported("verl.utils.tokenizer.continuous_token_wiring")
def _support_qwen_without_chatml(module: ModuleType) -> None:
    def create_builder(original: Callable[..., Any], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # verl selects its ChatML builder by the architecture. DeepSeek-R1-Distill has Qwen's, but no ChatML tokens.
        tokenizer = args[0] if args else kwargs["tokenizer"]
        is_qwen_text_model = str(kwargs.get("hf_model_type")).startswith("qwen") and not kwargs.get("processor")
        if is_qwen_text_model and "<|im_end|>" not in tokenizer.added_tokens_encoder:
            kwargs = {"model_family": "default", **kwargs}
        return original(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, "create_continuous_token_builder", create_builder)


@wrapt.when_imported("verl.models.transformers.monkey_patch")
def _support_trl_without_value_head(module: ModuleType) -> None:
    def is_value_head_imported() -> bool:
        # verl imports this class for every model if TRL is installed, and TRL 1.21 no longer has it. A model that is
        # of this class has imported it already.
        modules = map(sys.modules.get, ("trl.experimental.ppo", "trl"))
        return any(hasattr(each, "AutoModelForCausalLMWithValueHead") for each in modules)

    vars(module)["is_trl_available"] = is_value_head_imported


# Last, so that an error in it cannot prevent the installation of the wrappers above.
cpu.install_cpu_support()
