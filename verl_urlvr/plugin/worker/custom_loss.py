"""In the actor's worker: train with a method's own loss in place of verl's policy-gradient term."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from verl.trainer.ppo.core_algos import agg_loss
from verl.utils import tensordict_utils
from verl.utils.device import get_device_id, get_device_name

from verl_urlvr.errors import RunError
from verl_urlvr.plugin.worker.tensors import get_settings, to_jagged
from verl_urlvr.rewards.extensions import Loss, TokenBatch

# The batch field with the tokens of `Result.teacher_prompts`.
TEACHER_PROMPT_FIELD = "urlvr_teacher_prompt"
# The batch setting with `TokenBatch.old_entropy`.
OLD_ENTROPY_KEY = "urlvr_old_entropy"

_RESPONSE_FIELDS = ("responses", "response_mask", "loss_mask", "old_log_probs", "advantages", "ref_log_prob")


class CustomLoss:
    """A loss function for verl's `set_loss_fn`. It wraps the methods of the actor's engine to obtain its inputs.

    Args:
        verl_loss: verl's `ppo_loss` with its config, which still supplies the KL and entropy terms.
        engine: The actor's engine.
        teacher_engine: The teacher's engine, or None. Under LoRA it is `engine`, and its adapter is disabled.
    """

    def __init__(self, loss: Loss, verl_loss: Any, engine: Any, teacher_engine: Any) -> None:
        self._loss, self._verl_loss, self._teacher_engine = loss, verl_loss, teacher_engine
        self._logits: dict[str, Sequence[torch.Tensor]] = {}
        self._original_batch = engine.forward_backward_batch
        engine.forward_backward_batch = self._forward_backward_batch
        self._original_step, engine.forward_step = engine.forward_step, self._forward_step
        self._original_outputs, engine.prepare_model_outputs = engine.prepare_model_outputs, self._prepare_model_outputs

    def __call__(self, model_output: Any, data: TensorDict, dp_group: Any = None) -> tuple[torch.Tensor, Any]:
        without_advantages = data.copy()
        without_advantages["advantages"] = to_jagged([torch.zeros_like(row) for row in data["advantages"].unbind()])
        other_terms, metrics = self._verl_loss(model_output=model_output, data=without_advantages, dp_group=dp_group)
        logits, self._logits = self._logits, {}
        losses = pad_sequence(list(self._iterate_token_losses(model_output["log_probs"], logits, data)), True)
        mask, config = pad_sequence(data["response_mask"].unbind(), True).bool(), self._verl_loss.keywords["config"]
        # verl's loss has just stored the mini-batch's normalizers in the config.
        return other_terms + agg_loss(losses * mask, mask, config.loss_agg_mode, **config.global_batch_info), metrics

    def _iterate_token_losses(
        self, log_probs: torch.Tensor, logits: dict[str, Sequence[torch.Tensor]], data: TensorDict
    ) -> Iterator[torch.Tensor]:
        temperature, old_entropy = (tensordict_utils.get(data, key) for key in ("temperature", OLD_ENTROPY_KEY))
        columns = {name: data[name].unbind() for name in _list_response_fields(data)}
        for row, sequence_log_probs in enumerate(log_probs.values().split(log_probs.offsets().diff().tolist())):
            fields = {name: rows[row] for name, rows in columns.items()}
            fields["log_probs"] = sequence_log_probs[-len(fields["responses"]) - 1 : -1].float()
            arguments = fields, {name: rows[row] for name, rows in logits.items()}, temperature, old_entropy
            if not fields["response_mask"].any():  # Padding, or a skipped group.
                yield 0 * fields["log_probs"]
            elif logits:  # Recomputed in the backward pass, so that one response's float32 tensors exist at a time.
                yield checkpoint(self._compute_token_losses, *arguments, use_reentrant=False)
            else:
                yield self._compute_token_losses(*arguments)

    def _compute_token_losses(
        self,
        fields: dict[str, torch.Tensor],
        logits: dict[str, torch.Tensor],
        temperature: float,
        old_entropy: float | None,
    ) -> torch.Tensor:
        tokens = TokenBatch(
            token_ids=fields["responses"],
            log_probs=fields["log_probs"],
            old_log_probs=fields["old_log_probs"].float(),
            advantages=fields["advantages"].float(),
            old_entropy=old_entropy,
            **{name: values.float() / temperature for name, values in logits.items()},
        )
        with torch.autocast(get_device_name(), enabled=False):
            losses = self._loss.compute_token_losses(tokens)
        if (shape := getattr(losses, "shape", None)) != tokens.token_ids.shape:
            raise RunError(
                f"The loss {type(self._loss).__name__} must return one value for each of the response's "
                f"{len(tokens.token_ids)} tokens, but returned a {type(losses).__name__} of shape {shape}."
            )
        return losses

    def _forward_backward_batch(self, data: TensorDict, loss_function: Any, forward_only: bool = False) -> Any:
        if loss_function is self and (max_tokens := self._loss.get_max_tokens()):
            data = truncate_responses(data, max_tokens)
        return self._original_batch(data, loss_function, forward_only=forward_only)

    def _forward_step(self, micro_batch: TensorDict, loss_function: Any, forward_only: bool) -> Any:
        # First, since under LoRA this runs the policy's own module, which must then do nothing until its backward pass.
        if loss_function is self and self._teacher_engine:
            self._logits["optional_teacher_logits"] = self._compute_teacher_logits(micro_batch)
        return self._original_step(micro_batch, loss_function=loss_function, forward_only=forward_only)

    def _prepare_model_outputs(self, output: Any, micro_batch: TensorDict, **kwargs: Any) -> Any:
        if kwargs["logits_processor_func"] is self and self._loss.reads_logits():
            self._logits["optional_logits"] = _select_response_logits(output.logits, micro_batch)
        return self._original_outputs(output=output, micro_batch=micro_batch, **kwargs)

    @torch.no_grad()
    def _compute_teacher_logits(self, micro_batch: TensorDict) -> Sequence[torch.Tensor]:
        prompts = micro_batch[TEACHER_PROMPT_FIELD if TEACHER_PROMPT_FIELD in micro_batch else "prompts"]
        fields = {"responses": micro_batch["responses"], **_build_sequence_fields(prompts, micro_batch["responses"])}
        batch = tensordict_utils.get_tensordict(fields, get_settings(micro_batch)).to(get_device_id())
        engine, dtype = self._teacher_engine, self._teacher_engine._autocast_dtype
        inputs, _ = engine.prepare_model_inputs(micro_batch=batch)
        with _use_base_model(engine.module), torch.autocast(get_device_name(), dtype, enabled=dtype != torch.float32):
            return _select_response_logits(engine.module(**inputs, use_cache=False).logits, batch)


def truncate_responses(data: TensorDict, max_tokens: int) -> TensorDict:
    """Return the fields of `data` that the update reads, with at most `max_tokens` tokens of each response."""
    fields = {
        name: to_jagged([row[:max_tokens] for row in data[name].unbind()]) for name in _list_response_fields(data)
    }
    fields |= {name: data[name] for name in ("prompts", TEACHER_PROMPT_FIELD) if name in data}
    fields |= _build_sequence_fields(fields["prompts"], fields["responses"])
    return tensordict_utils.get_tensordict(fields, get_settings(data))


def _list_response_fields(data: TensorDict) -> list[str]:
    return [name for name in _RESPONSE_FIELDS if name in data]


def _build_sequence_fields(prompts: torch.Tensor, responses: torch.Tensor) -> dict[str, torch.Tensor]:
    sequences = [torch.cat(pair) for pair in zip(prompts.unbind(), responses.unbind(), strict=True)]
    positions = [torch.arange(len(ids), device=ids.device) for ids in sequences]
    return {"input_ids": to_jagged(sequences), "position_ids": to_jagged(positions)}


def _select_response_logits(logits: torch.Tensor, batch: TensorDict) -> Sequence[torch.Tensor]:
    """Return a copy of the logits that precede each response's tokens, from a packed or a padded batch."""
    offsets, lengths = batch["input_ids"].offsets().cpu(), batch["responses"].offsets().diff().tolist()
    is_packed = tensordict_utils.get(batch, "use_remove_padding", True)
    ends = offsets[1:] if is_packed else torch.arange(len(lengths)) * logits.shape[1] + offsets.diff()
    indexes = torch.cat([torch.arange(end - length - 1, end - 1) for end, length in zip(ends, lengths, strict=True)])
    # One selection, since the backward pass of each allocates a tensor as large as all the logits.
    return logits.flatten(0, 1).index_select(0, indexes.to(logits.device)).split(lengths)


@contextmanager
def _use_base_model(module: torch.nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode, without its adapter.

    peft's `disable_adapter` also changes `requires_grad`, which FSDP must not see change during an update.
    """
    layers: list[Any] = [layer for layer in module.modules() if hasattr(type(layer), "disable_adapters")]
    layers, was_training = [layer for layer in layers if layer.disable_adapters is False], module.training
    module.eval()
    for layer in layers:
        layer._disable_adapters = True
    try:
        yield
    finally:
        module.train(was_training)
        for layer in layers:
            layer._disable_adapters = False
