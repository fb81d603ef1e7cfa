"""An agent loop manager that samples, scores and stores a whole batch at once, for benchmarks of tiny models on a CPU.

verl's own manager makes about ten remote calls per rollout, which take far longer than a tiny model's response. This
one sends the same seeded requests, so a run has the same rollouts and rewards. It supports one rank and no sampler.
"""

import asyncio
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
import transfer_queue as tq
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass

from verl_urlvr.plugin.config.seeding import PROMPT_SEED, derive_seed
from verl_urlvr.plugin.rollout.reward_manager import UrlvrRewardManager

_UNUSED_COLUMNS = ("validate", "__rollout_n__", "agent_name")


class BatchedRolloutManager:
    """The value of `actor_rollout_ref.rollout.agent.agent_loop_manager_class`."""

    def __init__(self, config: Any, llm_client: Any) -> None:
        self._config, self._client = config.actor_rollout_ref.rollout, llm_client
        self._tokenizer = omega_conf_to_dataclass(config.actor_rollout_ref.model).tokenizer
        self._template_settings = dict(config.data.apply_chat_template_kwargs)
        self._reward_manager = UrlvrRewardManager(config, self._tokenizer)

    @classmethod
    def create(cls, config: Any, llm_client: Any, **_: Any) -> Self:
        return cls(config, llm_client)

    def generate_sequences(self, batch: Any) -> None:
        is_validation = "validate" in batch
        sampling = self._config.val_kwargs if is_validation else self._config
        params = {name: sampling[name] for name in ("temperature", "top_p", "top_k")}
        params.update(repetition_penalty=1.0, logprobs=self._config.calculate_log_probs)
        rows, requests = [], []
        for prompt in _split_rows(batch):
            ids = self._tokenizer.apply_chat_template(
                list(prompt["raw_prompt"]), add_generation_prompt=True, return_dict=False, **self._template_settings
            )
            columns = {name: value for name, value in prompt.items() if name not in _UNUSED_COLUMNS}
            for index in range(prompt.get("__rollout_n__", sampling.n)):
                rows.append(columns | {"session_id": index})
                requests.append((ids, params | {"seed": derive_seed(prompt[PROMPT_SEED], index)}))
        outputs = asyncio.run(self._send_requests(requests))
        results = [self._build_row(*each, is_validation) for each in zip(rows, requests, outputs, strict=True)]
        partition, uids = "val" if is_validation else "train", list(tensordict_utils.get(batch, "uid"))
        tq.kv_batch_put(
            keys=[f"{row['uid']}_{row['session_id']}_0" for row in rows],
            fields=tensordict_utils.list_of_dict_to_tensordict([fields for fields, _ in results]),
            tags=[tag for _, tag in results],
            partition_id=partition,
        )
        tq.kv_batch_put(keys=uids, tags=[{"status": "finished"} for _ in uids], partition_id=partition)

    async def _send_requests(self, requests: list[tuple[list[int], dict[str, Any]]]) -> list[Any]:
        _, server = await self._client._acquire_server("batch")
        return await server.generate_batch.remote(requests)

    def _build_row(self, row: dict, request: tuple, output: Any, is_validation: bool) -> tuple[dict, dict]:
        """Return the fields and the tag that verl's agent loop worker would store."""
        if isinstance(output, BaseException):
            raise output
        prompt_ids, response_ids = torch.tensor(request[0]), torch.tensor(output.token_ids)
        lengths = {"prompt_len": len(prompt_ids), "response_len": len(response_ids)}
        tensors = {"prompts": prompt_ids, "responses": response_ids}
        item, manager = SimpleNamespace(batch=tensors, non_tensor_batch=row | lengths), self._reward_manager
        result = manager._score_validation_rollout(item) if is_validation else manager._score_training_rollout(item)
        versions = dict.fromkeys(("min_global_steps", "max_global_steps"), output.extra_fields.get("global_steps"))
        ids, mask, scores = (
            torch.cat([prompt_ids, response_ids]),
            torch.ones_like(response_ids),
            np.zeros(len(response_ids)),
        )
        scores[-1] = result["reward_score"]
        tensors |= {"input_ids": ids, "position_ids": torch.arange(len(ids)), "response_mask": mask, "loss_mask": mask}
        tensors["rm_scores"] = torch.tensor(scores, dtype=torch.float32)
        if output.log_probs:
            tensors["rollout_log_probs"] = torch.tensor(output.log_probs)
        extra_fields = output.extra_fields | versions | {"reward_extra_info": result["reward_extra_info"]}
        fields = {name: row[name] for name in ("uid", "session_id", "data_source", "reward_model")} | tensors
        tag = {"status": "success", **lengths, "seq_len": len(ids), "global_steps": row["global_steps"], **versions}
        return fields | {"num_turns": 2, "extra_fields": extra_fields}, tag


def _split_rows(batch: Any) -> list[dict[str, Any]]:
    return [{name: tensordict_utils.get(row, name) for name in row.keys()} for row in batch.unbind(0)]  # noqa: SIM118
