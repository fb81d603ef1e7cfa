"""A vLLM plugin that lets the CPU build take verl's weight syncs. vLLM loads it in each of its processes."""

from types import ModuleType

import torch
import wrapt


def install_patches() -> None:
    wrapt.register_post_import_hook(_disable_weight_packing, "vllm.model_executor.layers.utils")
    wrapt.register_post_import_hook(_add_reload_functions, "vllm.model_executor.model_loader.reload")
    wrapt.register_post_import_hook(_emulate_sleep, "vllm.v1.worker.cpu_worker")


def _disable_weight_packing(module: ModuleType) -> None:
    """The CPU backend replaces each linear layer's weight by a packed copy, which a weight sync cannot write to."""

    def dispatch_gemm(layer: torch.nn.Module, remove_weight: bool) -> None:
        layer.cpu_linear = torch.nn.functional.linear

    module.dispatch_cpu_unquantized_gemm = dispatch_gemm


def _add_reload_functions(module: ModuleType) -> None:
    """verl 0.10 calls these functions of vLLM 0.34. They undo and redo the weight packing, which is disabled here."""
    module.start_reload = lambda model: None
    module.finish_reload = lambda model, model_config, device: None


def _emulate_sleep(module: ModuleType) -> None:
    """Sleep level 2 discards the weights on a GPU. With NaN in their place, a missing or partial sync is visible."""

    def sleep(worker, level: int = 1) -> None:
        if level == 2:
            for parameter in worker.model_runner.model.parameters():
                parameter.data.fill_(torch.nan)

    module.CPUWorker.sleep = sleep
