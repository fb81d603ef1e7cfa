"""Loaded into verl's processes: records each step's weights and gradients, and what the policy and teacher generate."""

import json
from pathlib import Path

import spy
import torch
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from verl_urlvr.plugin.trainer.policy import VerlPolicy
from verl_urlvr.plugin.trainer.teacher import VerlTeacher
from verl_urlvr.rewards import Sampling


def append_record(path, **fields):
    with path.open("a") as file:
        file.write(json.dumps(fields, default=lambda value: value.tolist()) + "\n")


class Spy(spy.Spy):
    """Also exports the policy before each update, and records each generation outside verl's batch."""

    def __init__(self, config):
        super().__init__(config)
        self.directory = directory = Path(config.trainer.spy_folder)
        update, self.generate = PPOTrainer._update_actor, VerlPolicy.generate

        def export_policy(trainer, batch, metrics):
            trainer.actor_rollout_wg.urlvr_export_model(str(directory / f"policy-{trainer.global_steps}"))
            if trainer.use_reference_policy:
                fields = ["prompts", "responses", "ref_log_prob"]
                spy._write_rows(directory / "reference.jsonl", batch, fields, step=trainer.global_steps)
            return update(trainer, batch, metrics)

        def record_generations(policy, prompts, sampling, **kwargs):
            generations = self.generate(policy, prompts, sampling, **kwargs)
            for prompt, generation in zip(prompts, generations, strict=True):
                fields = {"prompts": prompt, "responses": generation.token_ids, "step": policy._trainer.global_steps}
                append_record(directory / "generations.jsonl", **fields)
            return generations

        PPOTrainer._update_actor, VerlPolicy.generate = export_policy, record_generations


class ProbingSpy(Spy):
    """After the teacher has generated, also decodes greedily with both models in turn, and scores with the teacher."""

    def __init__(self, config):
        super().__init__(config)
        generate = VerlTeacher.generate

        def probe_models(teacher, prompts, sampling):
            generations, policy = generate(teacher, prompts, sampling), teacher._policy
            token_count, greedy = policy.sampled_token_count, Sampling(max_tokens=8, temperature=0)
            contexts = [[*ids, *each.token_ids[:5]] for ids, each in zip(prompts, generations, strict=True)][:7]
            fields = {"step": policy._trainer.global_steps, "contexts": contexts}
            for name in ("teacher", "policy", "teacher_again"):
                outputs = self.generate(policy, contexts, greedy, is_teacher=name != "policy")
                fields[name] = [output.token_ids for output in outputs]
            policy.sampled_token_count = token_count
            log_probs = teacher.log_probs(list(zip(contexts, fields["policy"], strict=True)))
            append_record(self.directory / "probes.jsonl", **fields, log_probs=log_probs)
            return generations

        VerlTeacher.generate = probe_models


class RecordingAdamW(torch.optim.AdamW):
    """Saves every whole parameter and gradient before each step, in the order of the model's parameters."""

    def __init__(self, parameters, directory, **settings):
        super().__init__(parameters, **settings)
        self.directory = Path(directory)

    def step(self):
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        values = [parameter.detach().full_tensor().cpu() for parameter in parameters]
        gradients = [None if each.grad is None else each.grad.full_tensor().cpu() for each in parameters]
        if torch.distributed.get_rank() == 0:
            step = len(list(self.directory.glob("update-*.pt"))) + 1
            torch.save((values, gradients), self.directory / f"update-{step}.pt")
        return super().step()
