#!/usr/bin/env bash
# SPICE: a challenger writes questions from documents, and the reasoner answers without them.
# CORPUS is a text file, a directory of them, or a data set. The default is not the paper's corpus.
# Usage: [CORPUS=documents/] recipes/external/spice.sh [verl overrides]
set -euo pipefail
SMALL=0 # A small model does not follow the tags.
source "$(dirname "$0")/../methods/preset.sh"

MODEL=${MODEL:-Qwen/Qwen3-4B-Base}
TRAIN_DATA=${CORPUS:-FineMath}

train_preset spice "$@"
