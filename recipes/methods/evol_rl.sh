#!/usr/bin/env bash
# EVOL-RL. It needs sentence-transformers. The default embedding model is too slow for a CPU: give it a device.
# Usage: [EMBEDDING_MODEL=NAME] [EMBEDDING_DEVICE=cuda:7] recipes/methods/evol_rl.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen3-4B-Base}
TRAIN_DATA=${TRAIN_DATA:-AIME24}
if [[ $SMALL == 1 ]]; then EMBEDDING_MODEL=${EMBEDDING_MODEL:-sentence-transformers/all-MiniLM-L6-v2}; fi

URLVR=(
    ++urlvr.embedding_model_path="${EMBEDDING_MODEL:-Qwen/Qwen3-Embedding-4B}"
    ++urlvr.embedding_device="${EMBEDDING_DEVICE:-cpu}"
)
if [[ $SMALL == 1 ]]; then URLVR+=(++urlvr.votes=10); fi

train_preset evol_rl "${URLVR[@]}" "$@"
