"""Time the plugin's work in verl's trainer process for one step of the study's size, through a real TransferQueue.

python -m benchmarks.speed.driver

The plugin's trainer forms the groups, scores them and adjusts the advantages. verl's phases and the trainer's
callbacks are excluded, and the rows are written before the timer starts.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.common import print_table
from benchmarks.speed.synthetic_responses import generate_response
from verl_urlvr.plugin import launcher
from verl_urlvr.plugin.config import selection
from verl_urlvr.plugin.config.compose import compose_config
from verl_urlvr.plugin.cpu import settings
from verl_urlvr.plugin.rollout.records import RECORD_KEY, TOKEN_DTYPE, Record
from verl_urlvr.rewards import Generation, Prompt
from verl_urlvr.rewards.method import Method

REWARDS = ("majority_vote", "self_certainty", "token_entropy")
PROMPT_COUNT, GROUP_SIZE, REPEATS = 64, 8, 5
PROMPT_LENGTH, MAX_RESPONSE_LENGTH, VOCABULARY_SIZE = 150, 7168, 151_936


class StubTrainer:
    """Replaces verl's trainer. Its phases do nothing, and its replay buffer returns `batch`."""

    global_steps, local_trigger_step = 1, 0
    tokenizer = train_dataset = batch = None

    def _init_dataloader(self) -> None:
        pass

    def _build_replay_buffer(self) -> Any:
        return SimpleNamespace(sample=lambda *_: (self.batch, {}))

    def _compute_old_log_prob(self, batch: Any, metrics: dict) -> Any:
        return batch

    _compute_advantage = _compute_old_log_prob


def build_trainer(config: Any, method: Method) -> Any:
    """Return the plugin's trainer over `StubTrainer`. Its constructor is bypassed, since it needs a model and data."""
    from verl_urlvr.plugin.trainer.mixin import build_trainer_class
    from verl_urlvr.plugin.trainer.run_context import RunContext

    trainer = object.__new__(build_trainer_class(StubTrainer, method))
    trainer.config, trainer._urlvr_run = config, RunContext(trainer, config, method)
    trainer._urlvr_callbacks, trainer._urlvr_statistics = [], method.statistics
    trainer._init_dataloader()
    trainer.replay_buffer = trainer._build_replay_buffer()
    return trainer


def write_batch(method: Method, rng: random.Random) -> Any:
    """Write a step's rows to TransferQueue as they are after verl's estimator, and return their metadata."""
    import torch
    import transfer_queue as tq
    from verl.utils import tensordict_utils

    from verl_urlvr.plugin.trainer.batches import PARTITION, format_row_key, to_jagged_tensor
    from verl_urlvr.plugin.worker.token_statistics import get_field_name

    keys, lengths, responses, extra_fields, numpy_rng = [], [], [], [], np.random.default_rng(0)
    for index in range(PROMPT_COUNT):
        group_lengths = [rng.randint(1, MAX_RESPONSE_LENGTH) for _ in range(GROUP_SIZE)]
        if index % 2:
            texts = [generate_response(rng, index, length // 20) for length in group_lengths]
        else:  # Half of the groups are unanimous.
            texts = [generate_response(random.Random(0), index, n // 20) + r" \boxed{1}" for n in group_lengths]
        question = str(index)
        prompt = Prompt(messages=[{"role": "user", "content": question}], question=question, problem_id=question)
        for rollout in method.build_parser().parse_responses(list(map(Generation, texts))):
            responses.append(numpy_rng.integers(VOCABULARY_SIZE, size=group_lengths[rollout.index]))
            record = Record(
                rollout=rollout,
                prompt=prompt,
                label="1",
                is_correct=True,
                part_results={},
                prompt_ids=np.arange(PROMPT_LENGTH, dtype=TOKEN_DTYPE).tobytes(),
                response_ids=responses[-1].astype(TOKEN_DTYPE).tobytes(),
                stored_score=float(rollout.key is not None),
            )
            keys.append(format_row_key(str(index), rollout.index))
            extra_fields.append({"reward_extra_info": {RECORD_KEY: record.to_bytes()}})
        lengths += group_lengths
    fields = {
        "prompts": to_jagged_tensor([range(PROMPT_LENGTH)] * len(keys), torch.int64),
        "responses": to_jagged_tensor(responses, torch.int64),
        "response_mask": to_jagged_tensor(map(np.ones, lengths), torch.int64),
        "advantages": to_jagged_tensor(map(np.ones, lengths), torch.float32),
    }
    for name in method.statistics:
        rows = (numpy_rng.random(PROMPT_LENGTH + length) for length in lengths)
        fields[get_field_name(name)] = to_jagged_tensor(rows, torch.float32)
    data = tensordict_utils.get_tensordict({**fields, "extra_fields": extra_fields})
    tags = [{"response_len": length} for length in lengths]
    return tq.kv_batch_put(keys=keys, partition_id=PARTITION, fields=data, tags=tags)


def record_durations(function: Callable, durations: list[float]) -> Callable:
    """Return a wrapper of `function` that appends the seconds of each call to `durations`."""

    def call_function(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        durations.append(time.perf_counter() - start)
        return result

    return call_function


def measure_rewards() -> Iterator[list[str]]:
    import ray
    import transfer_queue as tq

    config = compose_config(
        [
            *settings.overrides(),
            "algorithm.adv_estimator=grpo",
            f"actor_rollout_ref.rollout.n={GROUP_SIZE}",
            f"++{selection.RUN_LIMITS_KEY}={{context_length:{PROMPT_LENGTH + MAX_RESPONSE_LENGTH},eos_token_ids:[0]}}",
        ]
    )
    ray.init(num_cpus=4, include_dashboard=False)
    tq.init(config.transfer_queue)
    call_durations: list[float] = []
    tq.kv_batch_get = record_durations(tq.kv_batch_get, call_durations)
    tq.kv_batch_put = record_durations(tq.kv_batch_put, call_durations)
    for name in REWARDS:
        trainer = build_trainer(config, method := Method(name))
        plugin_durations, queue_durations = [], []
        for repeat in range(REPEATS):
            trainer.batch = write_batch(method, random.Random(repeat))
            call_durations.clear()
            start = time.perf_counter()
            batch, metrics = trainer.replay_buffer.sample(1, trainer.batch.partition_id, PROMPT_COUNT)
            trainer._compute_advantage(trainer._compute_old_log_prob(batch, metrics), metrics)
            plugin_durations.append(time.perf_counter() - start - sum(call_durations))
            queue_durations.append(sum(call_durations))
            tq.kv_clear(keys=batch.keys, partition_id=batch.partition_id)
        medians = median(plugin_durations), median(queue_durations)
        yield [f"`{name}`", *(f"{1000 * seconds:.0f}" for seconds in (*medians, sum(medians)))]


def main() -> None:
    if sys.argv[1:] == ["--measure"]:
        print_table(["Reward", "Plugin, ms", "TransferQueue, ms", "Total, ms"], measure_rewards())
        return
    # The launcher gives the child process a private Ray cluster, and stops the cluster afterwards.
    with tempfile.TemporaryDirectory() as temp_directory:
        command, log_path = [sys.executable, "-m", __spec__.name, "--measure"], Path(temp_directory, "log")
        status = launcher.run(command, env=settings.environment(), log=log_path, local=True)
        print("", *(line for line in log_path.read_text().splitlines() if status or line.startswith("|")), sep="\n")
    sys.exit(status)


if __name__ == "__main__":
    main()
