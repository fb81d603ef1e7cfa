#!/usr/bin/env bash
# Co-Reward. The questions are rephrased once, into REPHRASED; a resumed run reuses that file.
# Usage: [REPHRASE_URL=http://HOST:8000/v1] [OWN_VOTE=true] recipes/methods/co_reward.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

if [[ $SMALL == 1 ]]; then REPHRASER=${REPHRASER:-$MODEL}; fi
MODEL=${MODEL:-Qwen/Qwen2.5-3B}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}
REPHRASED=${REPHRASED:-$OUT-data/rephrased.parquet}

REPHRASE=(--rephrase-with "${REPHRASER:-Qwen/Qwen3-32B}")
if [[ -n ${REPHRASE_URL:-} ]]; then REPHRASE+=(--rephrase-url "$REPHRASE_URL"); fi
if [[ ! -f $REPHRASED ]]; then
    # Use a temporary name, since an interrupted `prepare` leaves partial output.
    urlvr prepare "$TRAIN_DATA" --out "$REPHRASED.partial.parquet" --model "$MODEL" "${DATA_FLAGS[@]}" "${REPHRASE[@]}"
    if [[ -f $REPHRASED.partial.parquet ]]; then mv "$REPHRASED.partial.parquet" "$REPHRASED"; fi
fi

TRAIN_DATA=$REPHRASED train_preset co_reward ++urlvr.own_vote="${OWN_VOTE:-false}" "$@"
