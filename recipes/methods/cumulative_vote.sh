#!/usr/bin/env bash
# Test-time training on votes that accumulate over a prompt's visits.
# Usage: [VOTE_DECAY=0.9] [SKIP_PROMPTS=false] recipes/methods/cumulative_vote.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-1.5B}
TRAIN_DATA=${TRAIN_DATA:-AMC23}
VAL_DATA=${VAL_DATA-$TRAIN_DATA}

train_preset cumulative_ttrl ++urlvr.vote_decay="${VOTE_DECAY:-1.0}" ++urlvr.skip_prompts="${SKIP_PROMPTS:-true}" "$@"
