#!/usr/bin/env bash
# Small against large data: nested subsets, the same number of steps, and KL drift.
# Usage: [SMALL=1] [SIZES="32 512"] [SEEDS=0] data_size.sh [verl overrides]
set -euo pipefail
SEEDS_OF_SMALL_SIZES=${SEEDS:-0 1 2}
source "$(dirname "$0")/common.sh"

METHOD=${METHOD:-majority_vote}
SIZES=${SIZES:-$(select_value "32 128 512 2048 8192 16384" "32 512")}
set_defaults "$(select_value 600 60)" 32 AIME24 AIME25 AMC23

for size in $SIZES; do
    seeds=()
    if [[ $SMALL != 1 ]] && ((size <= 512)); then
        for seed in $SEEDS_OF_SMALL_SIZES; do seeds+=(--seed "$seed"); done
    fi
    add_arm "size-$size" "$METHOD" --subset "$size" "${seeds[@]}"
done
run_sweep "Data sizes" ++urlvr.kl_drift=true
