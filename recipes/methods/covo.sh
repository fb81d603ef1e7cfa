#!/usr/bin/env bash
# CoVo, as its released code trains it.
# Usage: [LINEAR=1] [CURIOSITY=bonus] recipes/methods/covo.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-3B-Instruct}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

URLVR=(++urlvr.curiosity="${CURIOSITY:-none}")
if [[ ${LINEAR:-0} == 1 ]]; then
    URLVR+=(++urlvr.combine=linear ++urlvr.binary_threshold=0.05)
fi

train_preset covo "${URLVR[@]}" "$@"
