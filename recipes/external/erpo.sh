#!/usr/bin/env bash
# ERPO: programs vote by their outputs on inputs that the model writes. Each problem must ask for a Python function.
# Usage: [TRAIN_DATA=problems.jsonl] [VAL_DATA=tested.jsonl] [SMALL=1] recipes/external/erpo.sh [verl overrides]
set -euo pipefail

METHOD=erpo FULL_MODEL=Qwen/Qwen3-4B
SMALL_PROMPTS=("++urlvr.input_prompt='{question}I'" ++urlvr.program_seconds=0.1)
if [[ ${SMALL:-0} != 1 ]]; then
    STEPS=${STEPS:-150}
    set -- --template tagged "$@"
fi
source "$(dirname "$0")/code.sh"

train_on_code --data "${TRAIN_DATA:-problems.jsonl}" "$@"
