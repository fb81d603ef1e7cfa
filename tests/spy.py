"""Loaded into verl's processes by the training tests, through verl's own extension points."""

import json
from pathlib import Path

import transfer_queue as tq
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.trainer.ppo.checkpoint_callback import CheckpointCallback
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.trainer.ppo.v1.trainer_base import PPOTrainer


class Spy(CheckpointCallback):
    """Records every row as it leaves verl's replay buffer, and again as the actor is about to train on it."""

    def __init__(self, config):
        super().__init__(config)
        directory = Path(config.trainer.spy_folder)
        update, materialize = PPOTrainer._update_actor, ReplayBuffer._materialize_batch

        def record_update(trainer, batch, metrics):
            fields = ["prompts", "responses", "rm_scores", "advantages", "response_mask"]
            _write_rows(directory / "trained.jsonl", batch, fields, step=trainer.global_steps)
            return update(trainer, batch, metrics)

        def record_materialize(buffer, partition_id, *args):
            batch = materialize(buffer, partition_id, *args)
            _write_rows(directory / f"sampled_{partition_id}.jsonl", batch, ["prompts", "responses"])
            return batch

        PPOTrainer._update_actor, ReplayBuffer._materialize_batch = record_update, record_materialize


def _write_rows(path, batch, fields, **extra_fields):
    data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=fields)
    columns = {name: [row.tolist() for row in data[name].unbind()] for name in fields}
    with path.open("a") as file:
        for row, (key, tag) in enumerate(zip(batch.keys, batch.tags, strict=True)):
            uid, index, _ = key.rsplit("_", 2)
            line = {"uid": uid, "index": int(index), "padding": bool(tag.get("is_padding")), **extra_fields}
            file.write(json.dumps(line | {name: values[row] for name, values in columns.items()}) + "\n")


class FailingAgentLoop(SingleTurnAgentLoop):
    """Fails all but the first `extra_info.survivors` rollouts of a prompt."""

    async def run(self, sampling_params, **kwargs):
        if kwargs["session_id"] >= kwargs["extra_info"].get("survivors", 1000):
            raise RuntimeError("This rollout fails on purpose.")
        return await super().run(sampling_params, **kwargs)


class ToolAgentLoop(SingleTurnAgentLoop):
    """Marks as a tool's output each response's first token."""

    async def run(self, sampling_params, **kwargs):
        output = await super().run(sampling_params, **kwargs)
        output.response_mask[0] = 0
        return output
