#!/usr/bin/env bash
# RLSF, online: PPO on the answer's disparity. docs/scoring.md shows how to export pairs for DPO instead.
# Usage: recipes/methods/rlsf.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-3B-Instruct}
TRAIN_DATA=${TRAIN_DATA:-GSM8K}
VAL_DATA=${VAL_DATA-GSM8K}

LENGTH=()
if [[ $SMALL != 1 ]]; then LENGTH=(data.max_response_length="${RESPONSE_LENGTH:-1024}"); fi

train_preset rlsf "${LENGTH[@]}" "$@"
