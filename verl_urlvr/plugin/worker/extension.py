"""Extend verl's actor worker with token statistics, row skipping, the teacher, custom losses and model export."""

import copy
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import ray
import torch
from verl.single_controller.base.decorator import Dispatch, register
from verl.utils.device import get_device_id, get_device_name, get_torch_device

from verl_urlvr.local import prefix_tree
from verl_urlvr.plugin.worker import moving_average, shared_prefixes
from verl_urlvr.plugin.worker.custom_loss import CustomLoss
from verl_urlvr.plugin.worker.gradient_check import GradientComparison
from verl_urlvr.plugin.worker.row_skipping import RowSkipper, has_separate_experts
from verl_urlvr.plugin.worker.token_statistics import StatisticsCollector
from verl_urlvr.plugin.worker.weight_loading import read_weights
from verl_urlvr.rewards.method import Method
from verl_urlvr.utils import atomic_write


def extend_worker_class(actor_class: Any) -> Any:
    """Return a Ray actor class that adds `WorkerExtension` to verl's `actor_class`."""
    base = actor_class.__ray_actor_class__
    return ray.remote(type(base.__name__, (WorkerExtension, base), {}))


class WorkerExtension:
    """The methods that the trainer calls on every worker. The prefix `urlvr_` avoids collisions with verl's."""

    actor: Any
    ref: Any
    loss_fn: Any
    set_loss_fn: Callable[[Any], None]

    def __init__(self, config: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)  # type: ignore[call-arg]
        if get_device_name() == "cpu":
            torch.manual_seed(config.rollout.seed)  # For the initial weights of LoRA adapters and a critic's head.

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_add_statistics(self, from_head: bool) -> None:
        """Make the forward passes of the actor and of the reference model compute token statistics on request."""
        for model in filter(None, (self.actor, self.ref)):
            StatisticsCollector(model.engine, from_head)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_set_loss(self, method_name: str, option_values: dict[str, Any]) -> None:
        """Train with the method's loss. It is built here, since a class from `urlvr.file` cannot be pickled."""
        loss = Method(method_name, option_values).loss
        assert loss is not None
        has_teacher = "teacher" in loss.get_needs() or loss.get_teacher_kind()
        teacher_engine = (self.ref or self.actor).engine if has_teacher else None
        self.set_loss_fn(CustomLoss(loss, self.loss_fn, self.actor.engine, teacher_engine))

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_update_teacher(self, rate: float) -> None:
        """Move the reference model towards the policy by the fraction `rate`."""
        get_torch_device().synchronize()  # verl offloads FSDP1's parameters asynchronously.
        moving_average.update_average(self.ref.engine.module, self.actor.engine.module, rate)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_save_teacher(self, directory: str) -> None:
        moving_average.save_shards(self.ref.engine.module, Path(directory))

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_load_teacher(self, directory: str) -> None:
        moving_average.load_shards(self.ref.engine.module, Path(directory))

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_enable_row_skipping(self, skip_zero_advantages: bool) -> int | None:
        """Deduplicate rows, and if `skip_zero_advantages`, skip rows without a gradient.

        Returns:
            The number of data-parallel ranks, or None if the model does not support row skipping.
        """
        if has_separate_experts(self.actor.engine.module):
            return None
        for model in filter(None, (self.actor, self.ref)):
            model.engine.forward_backward_batch = RowSkipper(model.engine, skip_zero_advantages)
        return self.actor.engine.get_data_parallel_size()

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_start_gradient_comparison(self) -> None:
        """Compare each later update's gradient with that of stock verl, if row skipping is enabled."""
        engine = self.actor.engine
        if isinstance(engine.forward_backward_batch, RowSkipper):
            engine.forward_backward_batch = GradientComparison(engine)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_pop_gradient_errors(self) -> list[float]:
        """Return the relative errors since the last call. There are none without row skipping."""
        comparison = self.actor.engine.forward_backward_batch
        if not isinstance(comparison, GradientComparison):
            return []
        errors, comparison.relative_errors = comparison.relative_errors, []
        return errors

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_get_pack_unsupported_reason(self, max_length: int) -> str | None:
        """Return why the model cannot score packs of sequences of up to `max_length` tokens, or None."""
        return prefix_tree.get_unsupported_reason(self.actor.engine.module.config, max_length)

    @register(dispatch_mode=Dispatch.ALL_TO_ALL)
    def urlvr_score_packs(self, packs: list[prefix_tree.Pack]) -> list[Any]:
        """Return the log-probs of each of this rank's `packs`."""
        return shared_prefixes.score_packs(self.actor.engine, packs)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_load_rollout_weights(self, model: str) -> None:
        """Make verl's next weight sync, and only that one, send the weights of `model`."""
        _replace_next_sync(self.actor.engine, lambda: read_weights(model))

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_load_teacher_rollout_weights(self) -> None:
        """Make verl's next weight sync, and only that one, send the teacher's weights."""
        if self.ref:
            _replace_next_sync(self.actor.engine, lambda: self.ref.engine.get_per_tensor_param()[0])
        else:  # Under LoRA the teacher is the base model.
            self.urlvr_load_rollout_weights(self.actor.engine.model_config.local_path)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def urlvr_export_model(self, directory: str) -> None:
        """Write the policy, with any LoRA adapter merged, to a directory that `transformers` loads."""
        from verl.utils.fsdp_utils import get_fsdp_full_state_dict

        engine = self.actor.engine
        with engine.eval_mode():  # This loads offloaded parameters.
            weights = get_fsdp_full_state_dict(engine.module, offload_to_cpu=True, rank0_only=True)
        try:
            if torch.distributed.get_rank() == 0:
                _save_model(engine, weights, Path(directory))
        finally:
            torch.distributed.barrier()


def _replace_next_sync(engine: Any, get_weights: Callable[[], Iterable[tuple[str, Any]]]) -> None:
    def get_per_tensor_param(**_: Any) -> tuple[Iterator[tuple[str, Any]], None]:
        del engine.get_per_tensor_param
        return ((name, tensor.to(get_device_id())) for name, tensor in get_weights()), None

    engine.get_per_tensor_param = get_per_tensor_param


def build_empty_model(model_config: Any) -> Any:
    """Return the model of verl's `model_config`, on the meta device."""
    from accelerate import init_empty_weights
    from verl.utils.model import get_hf_auto_model_class

    config = copy.deepcopy(model_config.hf_config)  # As trained, with the user's override_config.
    with init_empty_weights():
        return get_hf_auto_model_class(config).from_config(
            config, attn_implementation="eager", trust_remote_code=model_config.trust_remote_code
        )


def _save_model(engine: Any, weights: dict[str, torch.Tensor], directory: Path) -> None:
    model_config = engine.model_config
    model = build_empty_model(model_config)
    if adapters := getattr(engine.module, "peft_config", None):
        import peft

        model = peft.get_peft_model(model, adapters["default"], low_cpu_mem_usage=True)
        # Merging works in place, and on one rank without a GPU these tensors are the policy's own parameters.
        for name, weight in weights.items():
            weights[name] = weight.clone()
    model.load_state_dict(weights, assign=True)
    if adapters:
        model = model.merge_and_unload()
    model.tie_weights()
    if model_config.generation_config is not None:
        model.generation_config = model_config.generation_config

    with atomic_write.replace_directory(directory) as temp_directory:
        model.save_pretrained(temp_directory)
        (model_config.processor or model_config.tokenizer).save_pretrained(temp_directory)
