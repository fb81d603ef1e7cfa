#!/usr/bin/env bash
# DuPO: the reward is recovering a hidden number of the question from the answer.
# Usage: [SMALL=1] recipes/external/dupo.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/../methods/preset.sh"

MODEL=${MODEL:-Qwen/Qwen3-4B}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

# A thinking model needs as many tokens for the reversed problem as for the original.
DUAL_TOKENS=7168
if [[ $SMALL == 1 ]]; then DUAL_TOKENS=64; fi

train_preset dupo ++urlvr.dual_tokens="$DUAL_TOKENS" "$@"
