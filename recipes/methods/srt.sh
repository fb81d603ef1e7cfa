#!/usr/bin/env bash
# SRT: self-rewarded training on the majority vote.
# Usage: [THRESHOLD=0.6] [SOFT=true] [KEEP_TOP=0.5] [USE_LABELS=true] recipes/methods/srt.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-7B}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

URLVR=(
    ++urlvr.min_agreement="${THRESHOLD:-0.0}"
    ++urlvr.soft="${SOFT:-false}"
    ++urlvr.keep_top="${KEEP_TOP:-1.0}"
    # True trains on every label in the data, so leave the answer empty in the rows that should be voted on.
    ++urlvr.use_labels="${USE_LABELS:-false}"
)

train_preset srt "${URLVR[@]}" "$@"
