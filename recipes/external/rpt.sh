#!/usr/bin/env bash
# RPT: reason about the next token, at positions where a small model has high entropy.
# CORPUS is a text file, a directory of them, or a data set. TEXT_COLUMN names an unusual column.
# Usage: [CORPUS=books/] [DYNAMIC_SAMPLING=1] [SMALL=1] recipes/external/rpt.sh [verl overrides]
set -euo pipefail

METHOD=rpt FULL_MODEL=deepseek-ai/DeepSeek-R1-Distill-Qwen-14B FULL_TASKS=256000
source "$(dirname "$0")/corpus.sh"

SMALL_MODEL=deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
if [[ $SMALL == 1 ]]; then
    SMALL_MODEL=$MODEL
fi
PREPARE+=(--min-entropy "${MIN_ENTROPY:-0.5}" --entropy-model "${ENTROPY_MODEL:-$SMALL_MODEL}")
if [[ ${DYNAMIC_SAMPLING:-0} == 1 ]]; then
    TRAIN+=(++algorithm.filter_groups.enable=true ++algorithm.filter_groups.metric=reward)
fi
train_on_corpus next_token "$@"
