#!/usr/bin/env bash
# Test-time training on the responses that agree with a prompt's cumulative majority.
# Usage: recipes/methods/recommended.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-1.5B}
TRAIN_DATA=${TRAIN_DATA:-AMC23}
VAL_DATA=${VAL_DATA-$TRAIN_DATA}

train_preset recommended "$@"
