#!/usr/bin/env bash
# RLPT: predict the next or a hidden sentence. The judge is the model at JUDGE_URL, or else the policy.
# CORPUS is a text file, a directory of them, or a data set. TEXT_COLUMN names an unusual column.
# Usage: [CORPUS=books/] [JUDGE_URL=http://HOST:8000/v1] [SMALL=1] recipes/external/rlpt.sh [verl overrides]
set -euo pipefail

METHOD=rlpt FULL_MODEL=Qwen/Qwen3-4B-Instruct-2507 FULL_TASKS=512000
source "$(dirname "$0")/corpus.sh"

PREPARE+=(--middle-share "${MIDDLE_SHARE:-0.5}")
if [[ $SMALL == 1 ]]; then
    TRAIN+=(++urlvr.judge_tokens=32)
fi
if [[ -n ${JUDGE_URL:-} ]]; then
    TRAIN+=(++urlvr.judge_url="'$JUDGE_URL'")
fi
train_on_corpus next_segment "$@"
