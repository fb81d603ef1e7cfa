"""In the actor's worker: token statistics from verl's existing forward pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from verl.utils import tensordict_utils

from verl_urlvr.errors import RunError
from verl_urlvr.local import self_certainty
from verl_urlvr.local.token_statistics import compute_token_statistics
from verl_urlvr.utils.logs import logger

# The key in a batch's extra_info for the names of the requested statistics, joined by commas.
REQUEST_KEY = "urlvr_statistics"

_CERTAINTY = "self_certainty"
_CHECKED_TOKENS = 128
_NO_LOGITS_MESSAGE = (
    "Self-certainty requires logits, since this model's head has an adapter or is not linear, and fused kernels "
    "return no logits. Set actor_rollout_ref.model.use_fused_kernels=false."
)


def get_field_name(statistic: str) -> str:
    """Return the name of the batch field that stores `statistic`."""
    return f"urlvr_{statistic}"


@dataclass
class _Tokens:
    """A micro-batch's tokens on this rank, concatenated. Under Ulysses they are only this rank's slice.

    Attributes:
        mask: Their positions in a padded batch; None in a packed one.
        padding: The number of tokens that verl appended to a packed batch.
        use_compile: As in `compute_token_statistics`.
    """

    target_ids: torch.Tensor
    temperatures: torch.Tensor
    mask: torch.Tensor | None = None
    padding: int = 0
    use_compile: bool | None = None

    def compute_statistics(self, logits: torch.Tensor, start: int, names: list[str]) -> dict[str, torch.Tensor]:
        """Return the statistics `names` of the `len(logits)` tokens from index `start`."""
        span = slice(start, start + len(logits))
        return compute_token_statistics(logits, self.target_ids[span], self.temperatures[span], names, self.use_compile)


class StatisticsCollector:
    """Wraps an FSDP engine's methods. With `from_head`, a request for self-certainty alone needs no logits."""

    def __init__(self, engine: Any, from_head: bool) -> None:
        self._engine, self._is_fused = engine, engine.engine_config.use_fused_kernels
        self._head = self_certainty.find_linear_head(engine.module) if from_head else None
        if self._is_fused and not self._head:
            raise RunError(_NO_LOGITS_MESSAGE)
        self._use_compile = None if engine.engine_config.use_torch_compile else False
        self._is_verified = False
        self._names: list[str] = []
        self._mean_row: torch.Tensor | None = None
        self._original_forward = engine.forward_backward_batch
        engine.forward_backward_batch = self._forward_backward_batch
        self._original_inputs, engine.prepare_model_inputs = engine.prepare_model_inputs, self._prepare_model_inputs
        self._original_outputs, engine.prepare_model_outputs = engine.prepare_model_outputs, self._prepare_model_outputs
        # Only within the forward pass has FSDP gathered the head's weights. Fused kernels never call the head itself.
        if self._head and self._is_fused:
            engine.module.get_decoder().register_forward_hook(lambda module, args, output: self._read_head(output[0]))
        elif self._head:
            self._head.layer.register_forward_pre_hook(lambda module, args: self._read_head(args[0]))

    def _forward_backward_batch(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        request = tensordict_utils.get_non_tensor_data(data, REQUEST_KEY, default="")
        self._names = request.split(",") if request else []
        try:
            return self._original_forward(data, *args, **kwargs)
        finally:
            self._names, self._mean_row = [], None  # The next update changes the mean row.

    def _prepare_model_inputs(self, micro_batch: Any) -> Any:
        inputs, args = self._original_inputs(micro_batch=micro_batch)
        target_ids = args["input_ids_rmpad_rolled"]
        if "temperature_rmpad" in args:
            self._tokens = _Tokens(target_ids, args["temperature_rmpad"], None, args["pad_size"], self._use_compile)
        elif self._names:
            mask = inputs["attention_mask"].bool()
            self._tokens = _Tokens(
                target_ids, args["temperature"][:, None].expand_as(mask)[mask], mask, 0, self._use_compile
            )
        return inputs, args

    def _read_head(self, hidden: torch.Tensor) -> None:
        if not self._head or self._names != [_CERTAINTY]:
            return
        tokens, layer = self._tokens, self._head.layer
        weight, bias = _gather_tensor(layer.weight, hidden.device), _gather_tensor(layer.bias, hidden.device)
        hidden = hidden[0] if tokens.mask is None else hidden[tokens.mask]
        if self._mean_row is None:
            self._mean_row = self_certainty.compute_mean_row(weight)
        logits = self_certainty.compute_centered_logits(hidden, tokens.target_ids, weight, bias, self._mean_row)
        self._centered_logits, self._vocabulary_size = logits * self._head.scale / tokens.temperatures, len(weight)
        if self._is_fused and not self._is_verified:
            self._first_logits = hidden[None, :_CHECKED_TOKENS] @ weight.T

    def _prepare_model_outputs(self, output: Any, micro_batch: Any, **kwargs: Any) -> dict[str, Any]:
        outputs = self._original_outputs(output=output, micro_batch=micro_batch, **kwargs)
        if not self._names:
            return outputs
        logits = None if self._is_fused else _gather_tensor(output.logits, self._tokens.target_ids.device)
        values = self._compute_from_head(outputs["log_probs"].values(), logits)
        values = values or self._compute_from_logits(logits, micro_batch)
        offsets = micro_batch["input_ids"].offsets()
        for name, flat in values.items():
            outputs[get_field_name(name)] = torch.nested.nested_tensor_from_jagged(flat, offsets)
        return outputs

    def _compute_from_logits(self, logits: Any, micro_batch: Any) -> dict[str, torch.Tensor]:
        tokens, names = self._tokens, self._names
        if tokens.mask is None:
            statistics = tokens.compute_statistics(logits[0], 0, names)
            return {name: self._gather_values(local_values) for name, local_values in statistics.items()}
        values = {name: torch.zeros_like(tokens.temperatures) for name in names}
        offsets = micro_batch["input_ids"].offsets().tolist()
        for row, length in enumerate(micro_batch["loss_mask"].offsets().diff().tolist()):
            start, end = offsets[row + 1] - length - 1, offsets[row + 1] - 1
            response_logits = logits[row, start - offsets[row] : end - offsets[row]]
            for name, part in tokens.compute_statistics(response_logits, start, names).items():
                values[name][start:end] = part
        return values

    def _compute_from_head(self, log_probs: torch.Tensor, logits: Any) -> dict[str, torch.Tensor]:
        """Return self-certainty as computed from the head, or an empty dictionary if the logits are required."""
        if not self._head or self._names != [_CERTAINTY]:
            return {}
        centered_logits = self._gather_values(self._centered_logits)
        values = self_certainty.compute_self_certainty(centered_logits, log_probs, self._vocabulary_size)
        if self._is_verified or self._is_accurate(values, self._first_logits if self._is_fused else logits):
            self._is_verified = True
            return {_CERTAINTY: values}
        if self._is_fused:
            raise RunError(_NO_LOGITS_MESSAGE)
        if torch.distributed.get_rank() == 0:
            logger.info("This model applies an unknown transform to its logits, so self-certainty reads all of them.")
        self._head = None
        return {}

    def _is_accurate(self, values: torch.Tensor, logits: torch.Tensor) -> bool:
        """Return whether the first tokens' `values` match the reference formula, within the logits' rounding error."""
        tokens = self._tokens
        # The last token of a padded row has no target.
        first_logits = logits[0, :_CHECKED_TOKENS][: None if tokens.mask is None else int(tokens.mask[0].sum()) - 1]
        expected = torch.full_like(self._centered_logits, torch.nan)
        expected[: len(first_logits)] = tokens.compute_statistics(first_logits, 0, [_CERTAINTY])[_CERTAINTY]
        error = (values - self._gather_values(expected)).abs().nanmean()
        max_logit = first_logits.abs().amax(-1).mean()
        tolerance = max(torch.finfo(first_logits.dtype).eps, 1e-4) * max_logit / tokens.temperatures[0]
        # All ranks must agree, since gathering the head is a collective operation.
        is_accurate = (error <= tolerance).int()
        torch.distributed.all_reduce(is_accurate, torch.distributed.ReduceOp.MIN)
        return bool(is_accurate)

    def _gather_values(self, local_values: torch.Tensor) -> torch.Tensor:
        if self._tokens.mask is not None:
            return local_values
        return self._engine._gather_and_unpad_packed(local_values, self._tokens.padding)


def _gather_tensor(tensor: Any, device: torch.device) -> Any:
    return tensor.to(device).full_tensor() if isinstance(tensor, DTensor) else tensor
