#!/usr/bin/env bash
# Self-Harmony, as test-time training.
# Usage: recipes/methods/self_harmony.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen3-1.7B-Base}
TRAIN_DATA=${TRAIN_DATA:-MATH-500}
VAL_DATA=${VAL_DATA-$TRAIN_DATA}

train_preset self_harmony "$@"
