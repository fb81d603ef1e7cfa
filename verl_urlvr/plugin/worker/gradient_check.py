"""In the actor's worker, for `urlvr doctor`: compare each update's gradient with the one that stock verl computes."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from verl_urlvr.plugin.worker.row_skipping import RowSkipper


class GradientComparison:
    """Replaces `forward_backward_batch` on an engine with row skipping, and runs each mini-batch both ways.

    Attributes:
        relative_errors: For each mini-batch, the norm of the gradients' difference over the norm of verl's gradient.
    """

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._row_skipping: RowSkipper = engine.forward_backward_batch
        self.relative_errors: list[float] = []

    def __call__(self, data: Any, loss_function: Any, forward_only: bool = False) -> Any:
        if forward_only:
            return self._row_skipping(data, loss_function, forward_only=True)
        self._row_skipping.run_all_rows(data, loss_function, forward_only=False)
        expected = self._flatten_local_gradient()
        self._engine.optimizer_zero_grad()
        output = self._row_skipping(data, loss_function)
        squared_norms = torch.stack([self._flatten_local_gradient() - expected, expected]).square().sum(-1)
        torch.distributed.all_reduce(squared_norms)
        difference_norm, expected_norm = squared_norms.sqrt().tolist()
        self.relative_errors.append(difference_norm / max(expected_norm, torch.finfo(torch.float32).tiny))
        return output

    def _flatten_local_gradient(self) -> torch.Tensor:
        gradients = (parameter.grad for parameter in self._engine.module.parameters() if parameter.grad is not None)
        shards = (gradient.to_local() if isinstance(gradient, DTensor) else gradient for gradient in gradients)
        return torch.cat([shard.flatten().double() for shard in shards])
