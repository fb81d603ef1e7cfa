#!/usr/bin/env bash
# SQLM for code: one model writes programming problems with tests, and solves them.
# Usage: [TOPIC="lists of integers"] [VAL_DATA=tested.jsonl] [SMALL=1] recipes/external/sqlm_code.sh [verl overrides]
set -euo pipefail

METHOD=sqlm_code FULL_MODEL=Qwen/Qwen2.5-Coder-3B-Instruct
SMALL_PROMPTS=(
    "++urlvr.proposer_prompt='{topic}Q'" "++urlvr.solver_prompt='{question}S'"
    ++urlvr.test_count=2 ++urlvr.proposer_every=2 ++urlvr.program_seconds=0.1
)
source "$(dirname "$0")/code.sh"

train_on_code --topic "${TOPIC:-lists of integers}" "$@"
