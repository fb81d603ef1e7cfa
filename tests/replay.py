"""Loaded into verl's processes so that two runs get the same rollouts, and so that their gradients can be read."""

import json
import zlib
from collections import Counter
from pathlib import Path

import spy
import torch
import transfer_queue as tq
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from verl_urlvr.plugin.trainer.policy import VerlPolicy


def get_scripted_params(prompt_ids, index, step, tokenizer):
    """Sampling parameters that depend on nothing but these. A bias towards "a" makes a group unanimous."""
    problem_index = int(tokenizer.decode(prompt_ids).split(", ")[1].partition(".")[0])
    bias = {1: [9, 9, 2, 2, 0, 0], 2: [9] * 6, 3: [9, 9, 9, 9, 9, 0]}[step][problem_index]
    # Odd prompts give their first two rollouts one seed, and so one text.
    seed = zlib.crc32(repr((problem_index, max(index, problem_index % 2), step)).encode()) >> 1
    return {"seed": seed, "logit_bias": {tokenizer.convert_tokens_to_ids("a"): bias}}


class AgentLoop(SingleTurnAgentLoop):
    async def run(self, sampling_params, **kwargs):
        prompt_ids = await self.ct_build_initial_tokens(list(kwargs["raw_prompt"]))
        script = get_scripted_params(prompt_ids, kwargs["session_id"], kwargs["global_steps"], self.tokenizer)
        return await super().run(sampling_params | script, **kwargs)


class Spy(spy.Spy):
    """Also scripts the votes that the trainer draws itself, and orders the batch by its content and not by timing."""

    def __init__(self, config):
        super().__init__(config)
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(config.actor_rollout_ref.model.path)
        materialize, gather_outputs = ReplayBuffer._materialize_batch, VerlPolicy._gather_outputs
        balance = PPOTrainer._balance_batch
        vote_counts, self.step = Counter(), 0

        def count_steps(buffer, *args):
            self.step += 1
            vote_counts.clear()
            return materialize(buffer, *args)

        def order_batch(trainer, batch, *args, **kwargs):
            prompts = tq.kv_batch_get(batch.keys, batch.partition_id, ["prompts"])["prompts"].unbind()
            positions = [(ids.tolist(), int(key.split("_")[1])) for ids, key in zip(prompts, batch.keys, strict=True)]
            # The last step spreads each group over the mini-batches.
            batch.reorder(sorted(range(len(batch)), key=lambda row: positions[row][:: -1 if self.step == 3 else 1]))
            return balance(trainer, batch, *args, **kwargs)

        def script_extra_vote(prompt_ids, sampling_params):
            index = config.actor_rollout_ref.rollout.n + vote_counts[tuple(prompt_ids)]
            vote_counts[tuple(prompt_ids)] += 1
            return prompt_ids, sampling_params | get_scripted_params(prompt_ids, index, self.step, tokenizer)

        def generate_extra_votes(policy, requests):
            return gather_outputs(policy, [script_extra_vote(*request) for request in requests])

        ReplayBuffer._materialize_batch, VerlPolicy._gather_outputs = count_steps, generate_extra_votes
        PPOTrainer._balance_batch = order_batch


class RecordingAdamW(torch.optim.AdamW):
    """Records this rank's shard of each gradient that it is given."""

    def __init__(self, parameters, directory, **settings):
        super().__init__(parameters, **settings)
        self.path = Path(directory, f"gradients-{torch.distributed.get_rank()}.jsonl")

    def step(self):
        shards = [weight.grad.to_local().flatten() for group in self.param_groups for weight in group["params"]]
        with self.path.open("a") as file:
            file.write(json.dumps(torch.cat(shards).tolist()) + "\n")
        return super().step()
