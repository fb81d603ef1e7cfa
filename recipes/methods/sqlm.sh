#!/usr/bin/env bash
# SQLM: one model proposes problems on a topic and solves them.
# Usage: [TOPIC="three-digit multiplication"] [PROPOSER_EVERY=5] recipes/methods/sqlm.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/writing.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-3B-Instruct}
TOPIC=${TOPIC:-algebra word problems}
if [[ $SMALL == 1 ]]; then PROPOSER_EVERY=${PROPOSER_EVERY:-2}; fi

train_on_topic sqlm ++urlvr.proposer_every="${PROPOSER_EVERY:-5}" "$@"
