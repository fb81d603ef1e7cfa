#!/usr/bin/env bash
# R-Zero: a challenger and a solver, from one base model. FORMULA=code has the released code's rewards and filter.
# Usage: [TOPIC=geometry] [ROUNDS=3] [FORMULA=code] recipes/methods/r_zero.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/writing.sh"

MODEL=${MODEL:-Qwen/Qwen3-4B-Base}
TOPIC=${TOPIC:-competition mathematics}

URLVR=(++urlvr.formula="${FORMULA:-paper}")
if [[ $SMALL == 1 ]]; then
    ROUNDS=${ROUNDS:-1}
    URLVR+=(++urlvr.challenger_steps=2 ++urlvr.candidates=32)
fi

train_on_topic r_zero "${URLVR[@]}" ++urlvr.rounds="${ROUNDS:-3}" "$@"
