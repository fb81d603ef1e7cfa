#!/usr/bin/env bash
# TTPO, as test-time training.
# Usage: recipes/methods/ttpo.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen3-1.7B}
TRAIN_DATA=${TRAIN_DATA:-AIME24}
VAL_DATA=${VAL_DATA-$TRAIN_DATA}

if [[ $SMALL == 1 ]]; then set -- ++urlvr.votes=10 "$@"; fi

train_preset ttpo "$@"
