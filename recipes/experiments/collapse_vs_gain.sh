#!/usr/bin/env bash
# Which predicts a model's gain from one supervised epoch better: its Model Collapse Step, or its pass@k?
# Usage: [SMALL=1] [MODELS="a b c"] [PROBE_STEPS=400] collapse_vs_gain.sh [verl overrides]
set -euo pipefail
# Not every base model has a chat template.
STYLE=${STYLE:-auto}
source "$(dirname "$0")/common.sh"

PRETRAINING=${PRETRAINING:-300 600 1200}
PROBE_STEPS=${PROBE_STEPS:-$(select_value 400 20)}
SAMPLES=${SAMPLES:-$(select_value 256 8)}
set_defaults "$(select_value "" 30)" "$(select_value 64 32)" AIME24
set_model_list allenai/OLMo-2-1124-7B meta-llama/Llama-3.1-8B Qwen/Qwen2.5-Math-1.5B Qwen/Qwen2.5-1.5B Qwen/Qwen2.5-7B \
    Qwen/Qwen3-1.7B-Base Qwen/Qwen3-8B-Base

probe=(--data "$TRAIN_DATA" --style "$STYLE" --steps "$PROBE_STEPS" --out "$OUT/probe")
for MODEL in "${MODEL_LIST[@]}"; do
    probe+=(--model "$MODEL")
    evaluate_model "pass-at-k/$(get_directory_name "$MODEL")" "${VAL[0]}" --samples "$SAMPLES"
    add_arm "$(get_directory_name "$MODEL")" ground_truth --model "$MODEL"
done
OUT=$OUT/supervised run_sweep "Supervised gain"
is_dry_run || probe+=(--supervised "$OUT/supervised" --evaluation "$OUT/pass-at-k")
urlvr probe "${probe[@]}" "${SHARED[@]}" data.shuffle=false actor_rollout_ref.actor.optim.lr="$LR" "$@"
is_dry_run || urlvr report "$OUT" --out "$OUT/report.html" --title "Collapse step against supervised gain"
