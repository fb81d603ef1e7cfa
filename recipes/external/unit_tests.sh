#!/usr/bin/env bash
# Your own unit tests as the reward. Each row of TRAIN_DATA has a question and unit_tests.
# Usage: [TRAIN_DATA=tested.jsonl] [VAL_DATA=FILE] [SMALL=1] recipes/external/unit_tests.sh [verl overrides]
set -euo pipefail

METHOD=verifier FULL_MODEL=Qwen/Qwen2.5-Coder-3B-Instruct SMALL_PROMPTS=()
source "$(dirname "$0")/code.sh"

train_on_code --data "${TRAIN_DATA:-tested.jsonl}" "$@"
