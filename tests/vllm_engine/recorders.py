"""Record vLLM's requests and verl's weight syncs. VERL_USE_EXTERNAL_MODULES loads this into each process of a run."""

import functools
import json
import os
import time
from pathlib import Path

import wrapt

DIRECTORY = Path(os.environ["RECORD_DIRECTORY"])


def append_record(name, **fields):
    with (DIRECTORY / f"{name}.jsonl").open("a") as file:
        file.write(json.dumps(fields) + "\n")


@wrapt.when_imported("verl.workers.rollout.vllm_rollout.vllm_async_server")
def _record_requests(module):
    original = module.vLLMHttpServer._generate_admitted

    # Not a wrapt wrapper: Ray pickles the methods of an actor class.
    @functools.wraps(original)
    async def generate_and_record(server, prompt, sampling_params, **kwargs):
        # verl reads its own copy of the parameters, so callers get log-probs only if they requested them.
        recorded_params = sampling_params.clone()
        recorded_params.logprobs, recorded_params.flat_logprobs = sampling_params.logprobs or 0, True
        result = await original(server, prompt, recorded_params, **kwargs)
        append_record(
            "requests",
            weights_step=server.global_steps,
            replica_rank=server.replica_rank,
            has_adapter=kwargs["lora_request"] is not None,
            prompts=prompt["prompt_token_ids"],
            responses=list(result.outputs[0].token_ids),
            log_probs=module.extract_sampled_logprobs(result.outputs[0].logprobs),
            **{name: getattr(sampling_params, name) for name in ("temperature", "seed", "prompt_logprobs")},
        )
        return result

    module.vLLMHttpServer._generate_admitted = generate_and_record


@wrapt.when_imported("verl.workers.rollout.vllm_rollout.bucketed_weight_transfer")
def _record_sockets(module):
    def open_socket(original, instance, args, kwargs):
        if isinstance(instance, module.BucketedWeightSender) and (barrier := os.getenv("WEIGHT_SYNC_BARRIER")):
            _wait_for_other_run(Path(barrier))
        original(*args, **kwargs)
        append_record("sockets", role=type(instance).__name__, address=instance.socket.last_endpoint.decode())

    for class_name in ("BucketedWeightSender", "BucketedWeightReceiver"):
        wrapt.wrap_function_wrapper(module, f"{class_name}._init_socket", open_socket)


def _wait_for_other_run(barrier_directory):
    """Make the first weight syncs of two runs simultaneous, so that a shared socket address would mix them."""
    (barrier_directory / DIRECTORY.name).touch()
    while len(list(barrier_directory.iterdir())) < 2:
        time.sleep(0.001)


@wrapt.when_imported("verl.trainer.ppo.v1.trainer_base")
def _record_weights(module):
    def update_actor(original, trainer, args, kwargs):
        batch = original(*args, **kwargs)
        trainer.actor_rollout_wg.urlvr_export_model(str(DIRECTORY / f"weights_{trainer.global_steps}"))
        return batch

    wrapt.wrap_function_wrapper(module, "PPOTrainer._update_actor", update_actor)
