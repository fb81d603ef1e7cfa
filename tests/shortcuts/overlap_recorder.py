"""Loaded into verl's processes: records what else the engine has been given when a validation batch ends."""

from teacher import recorders
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from verl_urlvr.plugin.trainer.guard_sampling import GuardSampler


class Spy(recorders.Spy):
    def __init__(self, config):
        super().__init__(config)
        materialize, update = ReplayBuffer._materialize_batch, PPOTrainer._update_actor
        sample_anchors, path = GuardSampler.sample_anchors, self.directory / "events.jsonl"

        def record_validation(buffer, partition_id, *args):
            if partition_id == "val":
                recorders.append_record(path, submitted_steps=sorted(buffer.prompt_global_steps["train"].values()))
            return materialize(buffer, partition_id, *args)

        def record_anchors(sampler, *args):
            recorders.append_record(path, anchor_step=sampler._run.global_step)
            return sample_anchors(sampler, *args)

        def record_engine_log_probs(trainer, batch, metrics):
            fields = ["prompts", "responses", "rollout_log_probs"]
            recorders.spy._write_rows(self.directory / "engine.jsonl", batch, fields, step=trainer.global_steps)
            return update(trainer, batch, metrics)

        ReplayBuffer._materialize_batch, GuardSampler.sample_anchors = record_validation, record_anchors
        PPOTrainer._update_actor = record_engine_log_probs
