#!/usr/bin/env bash
# ETTRL: test-time training on AIME24 for 80 epochs. The paper tries the trees and the shaping separately.
# Usage: [FORK_POINTS=0] [FORK_BY=surprisal] [SHAPING=clip|null] recipes/methods/ettrl.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-1.5B}
TRAIN_DATA=${TRAIN_DATA:-AIME24}
VAL_DATA=${VAL_DATA-$TRAIN_DATA}

URLVR=(
    ++urlvr.fork_points="${FORK_POINTS:-2}"
    ++urlvr.fork_by="${FORK_BY:-entropy}"
    ++urlvr.advantage="${SHAPING:-entropy_scale}"
)
if [[ $SMALL == 1 ]]; then URLVR+=(++urlvr.votes=10); fi
if [[ -z ${STEPS:-} ]]; then URLVR+=(trainer.total_epochs="${EPOCHS:-80}"); fi

train_preset ettrl "${URLVR[@]}" "$@"
