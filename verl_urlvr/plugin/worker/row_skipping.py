"""In the actor's worker: run the model once for equal rows of a batch, and not at all for rows with no gradient.

verl has already split the batch into mini-batches. Its loss still receives every row, and its optimizer is unchanged.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils
from verl.utils.device import get_device_id
from verl.utils.metric import AggregationType, Metric
from verl.utils.py_functional import append_to_dict

from verl_urlvr.plugin.worker.tensors import get_settings, to_jagged

# The prefix of the token counts among the update's metrics.
COUNT_PREFIX = "urlvr_count/"

# The key in a batch's extra_info for the weight of rows in the `old_log_probs` pass, by (group id, rollout index).
# A row of weight 0 is not run. Another weight multiplies the row's entropy, and the default is 1.
ROW_WEIGHTS_KEY = "urlvr_row_weights"

_GROUP_INDEX = "urlvr_group_index"
# All ranks must run the same number of passes, so they add padding rows of this many tokens per Ulysses rank.
_PADDING_TOKENS = 2

Outputs = Mapping[str, torch.Tensor]


class RowSkipper:
    """Replaces an FSDP engine's `forward_backward_batch`, which remains available as `run_all_rows`."""

    def __init__(self, engine: Any, skip_zero_advantages: bool) -> None:
        self._engine, self.run_all_rows = engine, engine.forward_backward_batch
        self._should_skip = skip_zero_advantages
        self._counts: Counter[str] = Counter()

    def __call__(self, data: TensorDict, loss_function: Any, forward_only: bool = False) -> dict[str, Any]:
        if not forward_only:
            return self._run_update(data, loss_function)
        return self.run_all_rows(data, loss_function, forward_only=True) if loss_function else self._run_inference(data)

    def _run_inference(self, data: TensorDict) -> dict[str, Any]:
        weights = _pop_row_weights(data)
        groups = _group_equal_rows(data, [row for row, weight in enumerate(weights) if weight])
        output = self.run_all_rows(self._reduce_batch(data, groups, "scoring"), None, forward_only=True)
        group_by_row = {row: index for index, rows in enumerate(groups) for row in rows}
        lengths, outputs = data["input_ids"].offsets().diff().tolist(), {}
        for name, value in output["model_output"].items():
            computed = value.values().split(value.offsets().diff().tolist())
            # A skipped row has no gradient under any old log-probs. The engine's keep verl's comparison of both finite.
            has_engine_values = name == "log_probs" and not all(weights) and "rollout_log_probs" in data
            defaults = _pad_to_outputs(data, "rollout_log_probs") if has_engine_values else None
            rows = []
            for row, weight in enumerate(weights):
                if weight:
                    rows.append(computed[group_by_row[row]] * (weight if name == "entropy" else 1))
                else:
                    rows.append(defaults[row].to(computed[0]) if defaults else computed[0].new_zeros(lengths[row]))
            outputs[name] = to_jagged(rows)
        output["model_output"] = outputs
        return output

    def _run_update(self, data: TensorDict, loss_function: Callable[..., Any]) -> dict[str, Any]:
        masks, advantages = data["response_mask"].unbind(), data["advantages"].unbind()
        rows = range(len(data))
        active_rows = [row for row in rows if not self._should_skip or has_gradient(advantages[row], masks[row])]
        groups = _group_equal_rows(data, active_rows)
        reduced = self._reduce_batch(data, groups, "update")
        computed: dict[str, dict[int, torch.Tensor]] = {}
        tensors = {name: value for name, value in data.items() if isinstance(value, torch.Tensor)}

        def compute_verl_loss(outputs: Outputs, rows: Sequence[int], device: Any, **kwargs: Any) -> Any:
            # By now verl has stored the mini-batch's loss normalizers in `reduced`.
            mini_batch = tensordict_utils.get_tensordict(dict(tensors), get_settings(reduced))
            selected = tensordict_utils.index_select_tensor_dict(mini_batch, list(rows)).to(device)
            return loss_function(model_output=outputs, data=selected, **kwargs)

        def compute_loss(model_output: Outputs, data: TensorDict, **kwargs: Any) -> tuple[torch.Tensor, dict[str, Any]]:
            log_probs = model_output["log_probs"].values()
            batch_groups = [groups[index] if index < len(groups) else [] for index in data[_GROUP_INDEX].tolist()]
            rows = [row for group in batch_groups for row in group]
            if not rows:
                return (0 * log_probs).sum(), {}  # In this order the gradient is contiguous, as Triton needs it.
            outputs = _select_rows(model_output, [index for index, group in enumerate(batch_groups) for _ in group])
            for name, values in outputs.items():
                computed.setdefault(name, {}).update(zip(rows, values.detach().unbind(), strict=True))
            return compute_verl_loss(outputs, rows, log_probs.device, **kwargs)[0], {}

        output = self.run_all_rows(reduced, compute_loss, forward_only=False)
        # The metrics are those of the whole mini-batch, in which a skipped row keeps the old policy's log-probs.
        device = get_device_id()
        old_log_probs = dict(enumerate(_pad_to_outputs(data, "old_log_probs")))
        computed["log_probs"] = old_log_probs | computed.get("log_probs", {})
        all_rows = range(len(data))
        outputs = {name: to_jagged([rows[row].to(device) for row in all_rows]) for name, rows in computed.items()}
        append_to_dict(output["metrics"], compute_verl_loss(outputs, all_rows, device)[1])
        self._counts["loss"] += sum(int(mask.sum()) for mask in masks)
        self._counts["loss_run"] += sum(int(masks[row].sum()) for row in active_rows)
        for name in ("scoring", "scoring_run", "update", "update_run", "loss", "loss_run"):
            output["metrics"][COUNT_PREFIX + name] = Metric(AggregationType.SUM, self._counts.pop(name, 0))
        return output

    def _reduce_batch(self, data: TensorDict, groups: Sequence[Sequence[int]], purpose: str) -> TensorDict:
        """Return the model's input: one row for each of `groups`, then padding rows."""
        settings = get_settings(data)
        max_count = torch.tensor(max(1, len(groups)), device=get_device_id())
        torch.distributed.all_reduce(max_count, torch.distributed.ReduceOp.MAX, self._engine.get_data_parallel_group())
        multiple = 1 if settings["use_dynamic_bsz"] else settings["micro_batch_size_per_gpu"]
        size = int(max_count) + -int(max_count) % multiple
        length = _PADDING_TOKENS * self._engine.ulysses_sequence_parallel_size
        padding_values = {"input_ids": [0] * length, "position_ids": list(range(length)), "loss_mask": [0]}
        fields = {}
        for name, values in padding_values.items():
            rows = data[name].unbind()
            padding_row = rows[0].new_tensor(values)
            fields[name] = to_jagged([*(rows[group[0]] for group in groups), *[padding_row] * (size - len(groups))])
        # verl divides the loss by the sum of this field, so the sum must be unchanged.
        fields["loss_mask"].values()[0] += data["loss_mask"].values().sum() - fields["loss_mask"].values().sum()
        self._counts[purpose] += len(data["input_ids"].values())
        self._counts[f"{purpose}_run"] += len(fields["input_ids"].values())
        return tensordict_utils.get_tensordict({**fields, _GROUP_INDEX: torch.arange(size)}, settings)


def has_separate_experts(model: torch.nn.Module) -> bool:
    """Return whether each expert is a separate module.

    An expert that receives no token then has no gradient, which affects FSDP's reduction and the optimizer.
    """
    lists = (name for name, module in model.named_modules() if isinstance(module, torch.nn.ModuleList))
    return any(name.endswith("experts") for name in lists)


def has_gradient(advantages: Any, response_mask: Any) -> bool:
    """Return whether a row has a nonzero advantage on any response token."""
    return bool((advantages * response_mask).any())


def _pop_row_weights(data: TensorDict) -> list[int]:
    if not (weights := tensordict_utils.pop(data, ROW_WEIGHTS_KEY)):
        return [1] * len(data)
    rows = zip(tensordict_utils.get(data, "uid"), tensordict_utils.get(data, "session_id"), strict=True)
    return [weights.get((str(group_id), int(index)), 1) for group_id, index in rows]


def _group_equal_rows(data: TensorDict, rows: Sequence[int]) -> list[list[int]]:
    """Group the indices `rows` by their tokens and their response length."""
    ids, masks = data["input_ids"].unbind(), data["loss_mask"].unbind()
    groups: dict[tuple[bytes, int], list[int]] = {}
    for row in rows:
        groups.setdefault((ids[row].cpu().numpy().tobytes(), len(masks[row])), []).append(row)
    return list(groups.values())


def _select_rows(outputs: Outputs, indices: Sequence[int]) -> dict[str, torch.Tensor]:
    """Select the rows at `indices` from each output. The gradients of a repeated row are summed."""
    split = {name: value.values().split(value.offsets().diff().tolist()) for name, value in outputs.items()}
    return {name: to_jagged([rows[index] for index in indices]) for name, rows in split.items()}


def _pad_to_outputs(data: TensorDict, name: str) -> list[torch.Tensor]:
    """Pad a response field to the layout of the model's outputs, in which position i describes token i + 1."""
    rows = zip(data[name].unbind(), data["input_ids"].offsets().diff().tolist(), strict=True)
    return [torch.nn.functional.pad(row, (length - len(row) - 1, 1)) for row, length in rows]
