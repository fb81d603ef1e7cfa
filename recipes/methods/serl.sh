#!/usr/bin/env bash
# SeRL: 500 seeds, and 375 steps of 16 generated questions, which are three of the paper's iterations.
# Usage: [SUBSET=500] [STEPS=375] recipes/methods/serl.sh [verl overrides]
set -euo pipefail
SUBSET=${SUBSET:-$([[ ${SMALL:-0} == 1 ]] || echo 500)}
source "$(dirname "$0")/writing.sh"

MODEL=${MODEL:-meta-llama/Llama-3.2-3B-Instruct}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

URLVR=(++urlvr.question_tokens=512)
if [[ $SMALL == 1 ]]; then
    URLVR=("${SMALL_FLAGS[@]}" "++urlvr.proposer_prompt='{examples}:'" ++urlvr.examples=2 ++urlvr.own_examples=1)
    URLVR+=(++urlvr.question_tokens=12 ++urlvr.max_similarity=0.85)
fi

train_preset serl "${URLVR[@]}" "$@"
