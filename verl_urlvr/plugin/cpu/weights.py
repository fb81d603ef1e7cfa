"""Copy the actor's weights, in full or as a LoRA adapter, into the rollout's model."""

from collections.abc import Iterable
from typing import Any

import torch

from verl_urlvr.errors import ConfigError

NamedTensors = Iterable[tuple[str, torch.Tensor]]


@torch.no_grad()
def load_weights(model: torch.nn.Module, weights: NamedTensors) -> None:
    """Copy `weights` into `model` by name.

    Raises:
        ConfigError: `model` has no tensor of one of the names.
    """
    # Under LoRA, verl names the frozen weights as peft does.
    targets = {name.replace(".base_layer.", "."): tensor for name, tensor in model.state_dict().items()}
    for name, tensor in weights:
        target = targets.get(name.replace(".base_layer.", "."))
        if target is None:
            raise ConfigError(
                f"rollout.name=transformers cannot load the weight {name} into a {type(model).__name__}: verl renames "
                "the weights of multimodal and mixture-of-experts models for vLLM. Use a dense text model, or vllm."
            )
        target.copy_(tensor)


@torch.no_grad()
def load_adapter(model: torch.nn.Module, weights: NamedTensors, peft_config: dict[str, Any]) -> None:
    """Load a LoRA adapter into `model`, injecting its layers at the first call.

    Raises:
        ConfigError: `weights` is empty, or has a name that the adapter lacks.
    """
    from peft import LoraConfig, inject_adapter_in_model, set_peft_model_state_dict

    if not hasattr(model, "peft_config"):
        inject_adapter_in_model(LoraConfig.from_peft_type(**peft_config), model)
        model.eval()
    adapter = {name.removeprefix("base_model.model."): tensor for name, tensor in weights}
    result: Any = set_peft_model_state_dict(model, adapter)
    unexpected_keys = result.unexpected_keys
    if unexpected_keys or not adapter:
        raise ConfigError(
            f"rollout.name=transformers cannot load the LoRA weights {unexpected_keys[:3] or '(none were sent)'}. "
            "Set actor_rollout_ref.model.lora.merge=true to send merged weights."
        )
