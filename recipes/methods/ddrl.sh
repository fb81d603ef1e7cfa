#!/usr/bin/env bash
# DDRL's RL stage, as test-time training.
# Usage: recipes/methods/ddrl.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-1.5B}
TRAIN_DATA=${TRAIN_DATA:-AIME24}
VAL_DATA=${VAL_DATA-$TRAIN_DATA}

if [[ $SMALL == 1 ]]; then set -- ++urlvr.votes=10 "$@"; fi

train_preset ddrl "$@"
