#!/usr/bin/env bash
# Held-out accuracy against sampled tokens: compare.sh sums|chains|smollm2|methods DIRECTORY [sweep arguments]
# `methods` compares every method on the sums, and can share the directory of `sums`.
# Every arm samples at temperature 1 and makes one update per step, at a constant learning rate and with no KL loss.
# The guard is off, so that a run can lose its gain.
set -euo pipefail
task=$1 directory=$2
shift 2
actor=actor_rollout_ref.actor rollout=actor_rollout_ref.rollout
[ -f "$directory/val.parquet" ] || python -m benchmarks.efficiency.tasks "${task/methods/sums}" "$directory"
case $task in
    sums | methods) settings=(--model "$directory/model" --subset 64 data.max_prompt_length=8 data.max_response_length=4
        "$actor.optim.lr=6e-4" trainer.test_freq=12) ;;
    chains) settings=(--model "$directory/model" --subset 128 data.max_prompt_length=16 data.max_response_length=68
        "$actor.optim.lr=3e-4" "$actor.ppo_max_token_len_per_gpu=4096" trainer.test_freq=20 "$rollout.val_kwargs.n=2") ;;
    smollm2) settings=(--model HuggingFaceTB/SmolLM2-135M-Instruct --subset 32 --style base --template none
        data.max_prompt_length=64 data.max_response_length=4 "++urlvr.answer_pattern='\\A\\s*(\\d+)'"
        "$actor.optim.lr=3e-6" trainer.test_freq=6 "$rollout.val_kwargs.n=3") ;;
esac
if [ "$task" = methods ]; then
    settings+=(--token-budget 4500 --arm "co_reward --method co_reward --steps 12 --data '$directory/rephrased.parquet'")
fi
exec urlvr sweep --out "$directory/sweep" --arms "$(dirname "$0")/$task.yaml" --seed 0 --seed 1 --seed 2 \
    --metric accuracy_by_tokens --metric accuracy --baseline recommended \
    --cpu --data "$directory/train.parquet" --val "$directory/val.parquet" "${settings[@]}" \
    data.train_batch_size=8 $actor.ppo_mini_batch_size=8 $actor.use_kl_loss=false \
    $actor.optim.lr_scheduler_type=constant $actor.optim.lr_warmup_steps_ratio=0 \
    $rollout.temperature=1.0 $rollout.val_kwargs.temperature=1.0 $rollout.val_kwargs.top_p=1.0 \
    ++$rollout.agent.agent_loop_manager_class=benchmarks.efficiency.batched_rollouts.BatchedRolloutManager \
    trainer.save_freq=-1 ++urlvr.guard.action=off "$@"
