#!/usr/bin/env bash
# LADDER: train on easier variants of a few hard integrals. Like the paper's 3B run, it starts from ten.
# Usage: [TRAIN_DATA=integrals.jsonl] [VAL_DATA=test.jsonl] recipes/external/ladder.sh [verl overrides]
set -euo pipefail
SMALL=0 # A small model does not follow the tags.
source "$(dirname "$0")/../methods/preset.sh"

MODEL=${MODEL:-meta-llama/Llama-3.2-3B-Instruct}
if [[ -z ${TRAIN_DATA:-} ]]; then
    TRAIN_DATA=$OUT-data/train.jsonl
    urlvr generate integration --count 10 --difficulty 4 --out "$TRAIN_DATA"
fi
if [[ ! -v VAL_DATA ]]; then
    VAL_DATA=$OUT-data/test.jsonl
    urlvr generate integration --count 100 --difficulty 4 --split test --out "$VAL_DATA"
fi

train_preset ladder "$@"
