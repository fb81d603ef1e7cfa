"""The settings that a teacher and a custom loss require. Imports neither verl nor torch."""

from collections.abc import Iterator
from functools import partial

from omegaconf import DictConfig

from verl_urlvr.plugin.config.settings import ACTOR, MODEL, get_setting, is_fsdp
from verl_urlvr.rewards.client import collect_weight_loading_errors, has_adapter
from verl_urlvr.rewards.method import Method


def collect_teacher_errors(config: DictConfig, method: Method) -> Iterator[str]:
    """Yield a message for each setting under which the method's teacher would be wrong."""
    if method.teacher_kind is None:
        return
    if not is_fsdp(config):
        strategy = get_setting(config, key := f"{ACTOR}.strategy")
        yield f"{key}={strategy}: {method.name} has a teacher, which runs under FSDP only. Use fsdp2."
    if method.teacher_kind == "moving_average" and has_adapter(partial(get_setting, config)):
        yield (
            f"{MODEL}.lora_rank={get_setting(config, f'{MODEL}.lora_rank')}: under LoRA verl has no reference model to "
            "hold the moving average. Train all weights, or use a frozen teacher."
        )
    if method.teacher_kind == "moving_average" and method.options.kl_drift:
        yield (
            "urlvr.kl_drift=True measures the distance from verl's reference model, which the moving average replaces. "
            "Set it to false."
        )
    if method.can_teacher_generate:
        yield from collect_weight_loading_errors(partial(get_setting, config))


def collect_loss_errors(config: DictConfig, method: Method) -> Iterator[str]:
    """Yield a message for each setting under which the method's custom loss would be wrong, or would ignore it."""
    if method.loss is None:
        return
    correction, reason = "algorithm.rollout_correction", "it replaces verl's policy-gradient term"
    rules: list[tuple[str, tuple[object, ...], str]] = [
        (f"{ACTOR}.strategy", ("fsdp2", "fsdp"), "it runs under FSDP only"),
        (f"{ACTOR}.policy_loss.loss_mode", ("vanilla",), reason),
        (f"{ACTOR}.policy_loss.rollout_correction.score_centering", (False, None), reason),
        (f"{correction}.rollout_is", (None,), reason),
        ("distillation.enabled", (False, None), reason),
    ]
    if method.loss.reads_logits():
        rules.append((f"{MODEL}.use_fused_kernels", (False, None), "it reads the logits"))
        for owner in (ACTOR, f"{ACTOR}.fsdp_config", "actor_rollout_ref.ref", "actor_rollout_ref.ref.fsdp_config"):
            rules.append((f"{owner}.ulysses_sequence_parallel_size", (1, None), "it reads a whole response's logits"))
    for key, allowed_values, effect in rules:
        if (value := get_setting(config, key)) not in allowed_values:
            spelling = "null" if allowed_values[0] is None else str(allowed_values[0]).lower()
            yield f"{key}={value} does not work with the loss of {method.name}: {effect}. Set it to {spelling}."
