#!/usr/bin/env bash
# RLP: reward a thought by the gain in log-probability of the text's next token.
# CORPUS is a text file, a directory of them, or a data set. TEXT_COLUMN names an unusual column.
# Usage: [CORPUS=books/] [SMALL=1] recipes/external/rlp.sh [verl overrides]
set -euo pipefail

METHOD=rlp FULL_MODEL=Qwen/Qwen3-1.7B-Base FULL_TASKS=512000
source "$(dirname "$0")/corpus.sh"

train_on_corpus information_gain "$@"
