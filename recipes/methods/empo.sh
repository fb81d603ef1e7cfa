#!/usr/bin/env bash
# EMPO. FREE_FORM=1 clusters answers with a judge, using the paper's filters; JUDGE_URL is its endpoint.
# Usage: [FREE_FORM=1 JUDGE_URL=http://HOST:8000/v1] recipes/methods/empo.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/preset.sh"

MODEL=${MODEL:-Qwen/Qwen2.5-Math-7B}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}

URLVR=(++urlvr.equivalence=key)
if [[ ${FREE_FORM:-0} == 1 ]]; then
    URLVR=(
        ++urlvr.equivalence=judge
        ++urlvr.judge_url="'${JUDGE_URL:?FREE_FORM=1 needs JUDGE_URL, an OpenAI-compatible endpoint}'"
        ++urlvr.judge_tokens=1024
        ++urlvr.no_answer_reward=-0.5
        ++urlvr.min_top_share=0.2
        ++urlvr.reject_echo=true
    )
fi

train_preset empo "${URLVR[@]}" "$@"
