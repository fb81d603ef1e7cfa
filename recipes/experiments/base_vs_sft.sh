#!/usr/bin/env bash
# Compare base models with their supervised fine-tunes. SMALL=1 substitutes two amounts of pretraining.
# Usage: [SMALL=1] [MODELS="base sft"] base_vs_sft.sh [verl overrides]
set -euo pipefail
# Not every base model has a chat template.
STYLE=${STYLE:-auto}
source "$(dirname "$0")/common.sh"

METHOD=${METHOD:-majority_vote}
PRETRAINING=${PRETRAINING:-600 1200}
set_defaults "$(select_value 600 60)" "$(select_value 64 32)" AIME24 AIME25 AMC23
set_model_list Qwen/Qwen2.5-Math-1.5B deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B \
    meta-llama/Llama-3.1-8B allenai/Llama-3.1-Tulu-3-8B-SFT

for model in "${MODEL_LIST[@]}"; do
    add_arm "$(get_directory_name "$model")" "$METHOD" --model "$model"
done
run_sweep "Base against SFT models"
