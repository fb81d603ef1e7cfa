#!/usr/bin/env bash
# Co-rewarding-II, for three epochs unless STEPS is set.
# Usage: recipes/methods/co_reward_ii.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen3-4B-Base}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

if [[ -z ${STEPS:-} ]]; then set -- trainer.total_epochs=3 "$@"; fi

train_preset co_reward_ii "$@"
