"""Loaded into verl's trainer by the self-play tests."""

import json
from pathlib import Path

import spy

from verl_urlvr.plugin.trainer.policy import VerlPolicy


class Spy(spy.Spy):
    """Writes into each phase's directory, and also what is generated beside the rollouts, with its log-probs."""

    def __init__(self, config):
        config.trainer.spy_folder = config.urlvr.out
        super().__init__(config)
        send_requests = VerlPolicy.send_requests

        def record_requests(policy, prompts, sampling_params, *args, **kwargs):
            outputs = send_requests(policy, prompts, {**sampling_params, "logprobs": True}, *args, **kwargs)
            rows = [
                {"prompts": list(map(int, ids)), "responses": list(out.token_ids), "log_probs": list(out.log_probs)}
                for ids, out in zip(prompts, outputs, strict=True)
            ]
            with Path(config.urlvr.out, "asked.jsonl").open("a") as file:
                file.write(json.dumps({"step": policy._trainer.global_steps, "rows": rows}) + "\n")
            return outputs

        VerlPolicy.send_requests = record_requests
