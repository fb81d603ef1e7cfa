#!/usr/bin/env bash
# RLCCF: three of the paper's four models, for 3 epochs of 700 problems. Its InternLM3 needs remote tokenizer code.
# Usage: [MODEL=first] [PEERS="second third"] [TURN_STEPS=30] recipes/methods/rlccf.sh [verl overrides]
set -euo pipefail
SUBSET=${SUBSET:-$([[ ${SMALL:-0} == 1 ]] || echo 700)}
source "$(dirname "$0")/preset.sh"

if [[ $SMALL == 1 ]]; then PEERS=${PEERS:-HuggingFaceTB/SmolLM2-135M}; fi
MODEL=${MODEL:-Qwen/Qwen2.5-7B}
PEERS=${PEERS:-zai-org/glm-4-9b-chat-hf meta-llama/Llama-3.1-8B-Instruct}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

URLVR=(++urlvr.turn_steps="${TURN_STEPS:-30}")
for peer in $PEERS; do URLVR+=(--model "$peer"); done

train_preset rlccf "${URLVR[@]}" "$@"
