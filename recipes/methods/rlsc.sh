#!/usr/bin/env bash
# RLSC: 20 steps of likelihood training on the policy's own samples.
# Usage: [ALPHA=0] recipes/methods/rlsc.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-7B}
TRAIN_DATA=${TRAIN_DATA:-AIME24}
STEPS=${STEPS:-20}

train_preset rlsc ++urlvr.advantage_shift="${ALPHA:-0.1}" "$@"
