#!/usr/bin/env bash
# The study's Countdown comparison: self-verification, trajectory entropy and the exact checker, from one model.
# The checker grades validation in all three. The study's other base model is Qwen/Qwen3-4B-Base.
# Usage: [REWARDS="self_verify verifier"] [JUDGE=frozen] [INSTRUCT=1] [SMALL=1] \
#     recipes/external/countdown.sh [verl overrides]
set -euo pipefail

REWARDS=${REWARDS:-self_verify trajectory_entropy verifier}
INSTRUCT=${INSTRUCT:-0}
SMALL=${SMALL:-0}
SEED=${SEED:-0}

FLAGS=(--seed "$SEED")
if [[ $SMALL == 1 ]]; then
    : "${MODEL:=HuggingFaceTB/SmolLM2-135M-Instruct}" "${STEPS:=2}" "${BATCH:=4}" "${ROLLOUTS:=4}" "${DIFFICULTY:=1}"
    : "${TRAIN_SIZE:=16}" "${VAL_SIZE:=4}" "${VAL_SAMPLES:=1}" "${RESPONSE_LENGTH:=64}" "${JUDGE_TOKENS:=32}"
    FLAGS+=(--cpu)
elif [[ $INSTRUCT == 1 ]]; then
    : "${MODEL:=Qwen/Qwen3-1.7B}"
fi
: "${MODEL:=Qwen/Qwen3-1.7B-Base}" "${STEPS:=600}" "${BATCH:=64}" "${ROLLOUTS:=8}" "${DIFFICULTY:=3}"
: "${TRAIN_SIZE:=4000}" "${VAL_SIZE:=1000}" "${VAL_SAMPLES:=16}" "${RESPONSE_LENGTH:=7168}" "${JUDGE_TOKENS:=4096}"
OUT=${OUT:-runs/countdown-$(basename "$MODEL")}

urlvr generate countdown --count "$TRAIN_SIZE" --difficulty "$DIFFICULTY" --split train --out "$OUT/train.jsonl"
urlvr generate countdown --count "$VAL_SIZE" --difficulty "$DIFFICULTY" --split test --out "$OUT/test.jsonl"

SHARED=(
    data.train_batch_size="$BATCH"
    data.max_response_length="$RESPONSE_LENGTH"
    actor_rollout_ref.actor.strategy=fsdp2
    actor_rollout_ref.rollout.n="$ROLLOUTS"
    actor_rollout_ref.rollout.val_kwargs.n="$VAL_SAMPLES"
    # A collapse is a result of this comparison, so it must not end a run.
    ++urlvr.guard.action=warn ++urlvr.guard.select=last
)

for reward in $REWARDS; do
    JUDGE_OVERRIDES=()
    if [[ $reward == self_verify ]]; then
        JUDGE_OVERRIDES+=(++urlvr.judge_tokens="$JUDGE_TOKENS" ++urlvr.judge_stops_at_verdict=false)
        JUDGE_OVERRIDES+=(++urlvr.judge="${JUDGE:-policy}")
        if [[ -n ${JUDGE_URL:-} ]]; then
            JUDGE_OVERRIDES+=(++urlvr.judge_url="'$JUDGE_URL'")
        fi
        if [[ -n ${JUDGE_PROMPT_FILE:-} ]]; then
            JUDGE_OVERRIDES+=(++urlvr.judge_prompt_file="'$(realpath "$JUDGE_PROMPT_FILE")'")
        fi
    fi
    urlvr train --method "$reward" --model "$MODEL" --data "$OUT/train.jsonl" --val "$OUT/test.jsonl" \
        --steps "$STEPS" --out "$OUT/$reward" "${FLAGS[@]}" "${SHARED[@]}" "${JUDGE_OVERRIDES[@]}" "$@"
done
