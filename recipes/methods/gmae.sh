#!/usr/bin/env bash
# GMAE. The paper trains for one epoch on DAPO-14K.
# Usage: recipes/methods/gmae.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen3-1.7B-Base}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

if [[ $SMALL == 1 ]]; then set -- ++urlvr.votes=10 "$@"; fi

train_preset gmae "$@"
