#!/usr/bin/env bash
# TraPO on 4,000 problems, about a quarter of whose labels are trained on. The others reach only the metrics.
# Usage: [LABEL_FRACTION=1 TRAIN_DATA=partly_labelled.jsonl] [EPOCHS=15] recipes/methods/trapo.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-7B}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

FLAGS=()
if [[ -z ${SUBSET:-} ]]; then FLAGS+=(--subset 4000); fi
if [[ $SMALL == 1 ]]; then
    FLAGS+=(++urlvr.warmup_epochs=1)
    STEPS=$((STEPS + SUBSET / 2)) # The warm-up epoch comes first.
    LABEL_FRACTION=${LABEL_FRACTION:-0.5}
fi
if [[ -z ${STEPS:-} ]]; then FLAGS+=(--epochs "${EPOCHS:-15}"); fi

train_preset trapo ++urlvr.label_fraction="${LABEL_FRACTION:-0.25}" "${FLAGS[@]}" "$@"
