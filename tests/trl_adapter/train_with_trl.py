"""One process of a GRPO run: `python train_with_trl.py MODEL DIRECTORY PATTERN`. It records the rewards."""

import json
import os
import sys
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from verl_urlvr import Result, batch_reward
from verl_urlvr.scoring.trl_adapter import make_trl_reward

model, directory, pattern = sys.argv[1:]


@batch_reward("label_detector")
def detect_labels(groups, options, context):
    return Result(
        [[float("LABEL" in repr(group) or hasattr(group, "label"))] * len(group.rollouts) for group in groups]
    )


class RecordingTrainer(GRPOTrainer):
    def _calculate_rewards(self, inputs, prompts, completions, completion_ids_list):
        rewards = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        record = {"is_training": self.model.training, "ids": completion_ids_list, "rewards": rewards.T.tolist()}
        with Path(directory, f"rank-{os.environ['RANK']}.jsonl").open("a") as file:
            print(json.dumps(record | {"labels": [row["answer"] for row in inputs]}), file=file)
        return rewards


# Equal prompts, so that grouping by text would merge the groups.
rows = [{"prompt": [{"role": "user", "content": "Pick."}], "answer": letter, "notes": "LABEL"} for letter in "abcdab"]
rewards = [
    make_trl_reward("majority_vote", answer_pattern=pattern, label_column="answer"),
    make_trl_reward("srt", answer_pattern=pattern, min_agreement=0.6),
    make_trl_reward("ground_truth", answer_pattern=pattern, label_column="answer"),
    make_trl_reward("label_detector", label_column="notes"),
]
config = GRPOConfig(
    output_dir=directory,
    use_cpu=True,
    bf16=False,
    ddp_backend="gloo",
    # Each process has one and a half groups, in training and in evaluation.
    per_device_train_batch_size=9,
    num_generations=6,
    per_device_eval_batch_size=6,
    num_generations_eval=4,
    max_completion_length=24,
    max_steps=3,
    learning_rate=1e-3,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
)
dataset = Dataset.from_list(rows)
trainer = RecordingTrainer(model, reward_funcs=rewards, args=config, train_dataset=dataset, eval_dataset=dataset)
for reward in rewards:
    reward.set_trainer(trainer)
trainer.train()
trainer.evaluate()
if trainer.accelerator.is_main_process:
    Path(directory, "history.json").write_text(json.dumps(trainer.state.log_history))
