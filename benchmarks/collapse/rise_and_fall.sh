#!/usr/bin/env bash
# The rise-and-fall figure and table: rise_and_fall.sh DIRECTORY [more arguments of urlvr sweep]
# The learning rate warms up over the whole run, so accuracy rises slowly and then collapses. Each step's model is saved
# for benchmarks.collapse.guard_results. The guard only warns, so that the fall is visible, and reads no label.
set -euo pipefail
directory=$1
shift
[ -d "$directory/tiny/model" ] || python -m verl_urlvr.tasks.tiny "$directory/tiny" --steps 2000
actor=actor_rollout_ref.actor
validation=actor_rollout_ref.rollout.val_kwargs
exec urlvr sweep --out "$directory/sweep" --arms "$(dirname "$0")/rise_and_fall.yaml" --seed 0 --seed 1 --seed 2 \
    --per-seed --metric accuracy --metric reward --metric ground_truth_reward --metric anchor_agreement \
    --cpu --model "$directory/tiny/model" --data "$directory/tiny/train.parquet" --val "$directory/tiny/val.parquet" \
    --steps 48 data.train_batch_size=16 data.max_prompt_length=8 data.max_response_length=4 \
    $actor.optim.lr=2.4e-3 $actor.optim.lr_warmup_steps=48 \
    trainer.test_freq=4 $validation.temperature=1.0 $validation.top_p=1.0 \
    "$actor.checkpoint.save_contents=[model,optimizer,extra,hf_model]" \
    "$actor.checkpoint.load_contents=[model,optimizer,extra]" \
    trainer.save_freq=1 trainer.max_actor_ckpt_to_keep=null \
    ++urlvr.guard.action=warn ++urlvr.guard.select=anchors "$@"
