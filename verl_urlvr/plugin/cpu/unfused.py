"""Keep the rollout model's logits. verl patches fused kernels into the model class that the actor shares with it."""

from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

_FORWARDS: dict[type, Callable[..., Any]] = {}


def record_forward_methods(monkey_patch: ModuleType) -> None:
    """Record each model class's `forward` before verl's `monkey_patch` module replaces it."""

    def patch_forward(original: Callable[..., None], _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        model_class: Any = type(args[0])
        _FORWARDS.setdefault(model_class, model_class.forward)
        original(*args, **kwargs)

    wrap_function_wrapper(monkey_patch, "patch_forward_with_backends", patch_forward)


def keep_logits(model: Any) -> None:
    """Bind the unpatched `forward` to `model`."""
    model.forward = MethodType(_FORWARDS.get(type(model), type(model).forward), model)
