#!/usr/bin/env bash
# RLVE: exact checkers on generated problems whose difficulty adapts. The default tasks need the gym extra.
# Usage: [TASKS="countdown sokoban"] [SMALL=1] recipes/external/rlve.sh [verl overrides]
set -euo pipefail

FLAGS=(--out "${OUT:-runs/rlve}" --seed "${SEED:-0}")
if [[ ${SMALL:-0} == 1 ]]; then
    : "${MODEL:=HuggingFaceTB/SmolLM2-135M-Instruct}" "${TASKS:=countdown}" "${STEPS:=2}"
    FLAGS+=(--cpu data.train_batch_size=4 data.max_response_length=128 actor_rollout_ref.rollout.n=4)
    FLAGS+=(++urlvr.task_val_size=4)
fi
: "${MODEL:=Qwen/Qwen3-1.7B}" "${STEPS:=400}"
: "${TASKS:=countdown integration cryptarithm graph_color kakurasu palindrome_generation sokoban word_ladder}"
for task in $TASKS; do FLAGS+=(--task "$task"); done

urlvr train --method rlve --model "$MODEL" --steps "$STEPS" "${FLAGS[@]}" "$@"
