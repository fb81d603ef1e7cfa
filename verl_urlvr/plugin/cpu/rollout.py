"""The rollout's model. It runs in the actor's process, which avoids an import of torch and a transfer of weights."""

import copy
import threading
import traceback
from operator import attrgetter
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from transformers import AutoModelForCausalLM
from verl.utils.device import get_device_id, get_torch_device
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.utils import get_max_position_embeddings

from verl_urlvr.errors import ConfigError
from verl_urlvr.local.generation import Completion, Request, generate
from verl_urlvr.plugin.cpu import unfused
from verl_urlvr.plugin.cpu.protocol import MAX_TEMPERATURE, ServerOptions
from verl_urlvr.plugin.cpu.server import TransformersServer
from verl_urlvr.plugin.cpu.weights import NamedTensors, load_adapter, load_weights

# Each waiting request counts against this limit, and must never block the call that completes it.
MAX_CONCURRENT_CALLS = 1_000_000


class TransformersRollout(BaseRollout):
    instance: "TransformersRollout"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        options = build_server_options(self.config, self.model_config.hf_config, torch.distributed.get_rank())
        node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        ray_options = {"num_cpus": 0, "max_concurrency": MAX_CONCURRENT_CALLS, "scheduling_strategy": node}
        # This process owns the server, so if it dies, waiting requests fail rather than hang.
        self.server = ray.remote(TransformersServer).options(**ray_options).remote(options)
        self._device = get_device_id()
        self._model = AutoModelForCausalLM.from_pretrained(
            self.model_config.local_path,
            config=copy.deepcopy(self.model_config.hf_config),
            dtype=PrecisionType.to_dtype(self.config.dtype),
            trust_remote_code=self.model_config.trust_remote_code,
        ).to(self._device)
        unfused.keep_logits(self._model)
        TransformersRollout.instance = self
        threading.Thread(target=self._serve_batches, name="transformers-rollout", daemon=True).start()

    async def resume(self, tags: list[str]) -> None:
        # verl resumes the weights, updates them, then resumes the cache.
        if "weights" in tags:
            self.move_to_device()
        if "kv_cache" in tags:
            await self.server.wake_up.remote()

    async def release(self) -> None:
        await self.server.sleep.remote()
        self.move_to_host()

    async def update_weights(
        self,
        weights: NamedTensors,
        peft_config: dict[str, Any] | None = None,
        base_sync_done: bool = True,
        global_steps: int | None = None,
    ) -> None:
        await self.server.drain_requests.remote()
        if peft_config is not None and base_sync_done:
            load_adapter(self._model, weights, peft_config)
        else:
            load_weights(self._model, weights)
        await self.server.set_global_steps.remote(global_steps)

    def move_to_device(self) -> None:
        self._model.to(self._device)

    def move_to_host(self) -> None:
        self._model.to("cpu")
        get_torch_device().empty_cache()

    def _serve_batches(self) -> None:
        try:
            while True:
                requests = self.server.get_next_batch.remote().future().result()
                self.server.finish_batch.remote(self._generate_batch(requests)).future().result()
        except ray.exceptions.RayActorError:
            return  # The run has ended, or the server died and its callers have received the error.

    def _generate_batch(self, requests: list[Request]) -> list[Completion] | str:
        """Return the completions, or the traceback of the error that prevented them."""
        interruption = self.server.wait_for_interruption.remote().future()
        try:
            return generate(
                self._model,
                requests,
                tokenizer=self.model_config.tokenizer,
                max_batch_size=self.config.max_num_seqs,
                interrupted=interruption.done,
            )
        except Exception:
            return traceback.format_exc()


def build_server_options(config: Any, hf_config: Any, replica_rank: int) -> ServerOptions:
    """Convert verl's rollout config to the server's options.

    Raises:
        ConfigError: The config has a value that this rollout does not support.
    """
    supported_values = {
        "tensor_model_parallel_size": (1,),
        "data_parallel_size": (1,),
        "pipeline_model_parallel_size": (1,),
        "quantization.enabled": (False,),
        "topk_log_probs": (0,),
        "enable_rollout_routing_replay": (False,),
        "logprobs_mode": ("processed_logprobs", "raw_logprobs"),
    }
    for name, allowed in supported_values.items():
        if (value := attrgetter(name)(config)) not in allowed:
            raise ConfigError(
                f"The transformers rollout does not support actor_rollout_ref.rollout.{name}={value}. "
                f"Restore its default, {allowed[0]}, or use vllm."
            )
    for name, temperature in (("", config.temperature), ("val_kwargs.", config.val_kwargs.temperature)):
        # Otherwise every request would fail, and verl only logs that.
        if not 0 <= temperature <= MAX_TEMPERATURE:
            raise ConfigError(
                f"actor_rollout_ref.rollout.{name}temperature={temperature} is outside the range that vLLM allows. "
                f"Use 0 to {MAX_TEMPERATURE}."
            )
    context_length = get_max_position_embeddings(hf_config)
    if (config.max_model_len or 0) > context_length:
        raise ConfigError(
            f"actor_rollout_ref.rollout.max_model_len={config.max_model_len} exceeds the model's context. "
            f"Set it to at most {context_length}."
        )
    return ServerOptions(
        prompt_length=config.prompt_length,
        response_length=config.response_length,
        max_model_len=config.max_model_len or context_length,
        vocabulary_size=hf_config.get_text_config().vocab_size,
        seed=config.seed + replica_rank,
        full_determinism=config.full_determinism,
        repetition_penalty=config.get("repetition_penalty", 1.0),
        ignore_eos=config.ignore_eos,
        raw_logprobs=config.logprobs_mode == "raw_logprobs",
    )
