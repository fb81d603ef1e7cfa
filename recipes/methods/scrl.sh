#!/usr/bin/env bash
# SCRL, as test-time training.
# Usage: recipes/methods/scrl.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-7B}
TRAIN_DATA=${TRAIN_DATA:-AMC23}
VAL_DATA=${VAL_DATA-$TRAIN_DATA}

if [[ $SMALL == 1 ]]; then set -- ++urlvr.votes=10 "$@"; fi

train_preset scrl "$@"
