#!/usr/bin/env bash
# Training on 32 problems whose initial majority is incorrect, compared with 32 random ones. The search needs labels.
# Usage: [SMALL=1] [PROBLEMS=32] [SHARE=0.4] [SEARCH=2000] wrong_majority.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/common.sh"

METHOD=${METHOD:-majority_vote}
PROBLEMS=${PROBLEMS:-32}
# The tiny model never gives an incorrect answer a large share.
SHARE=${SHARE:-$(select_value 0.4 0)}
# The number of problems to search. The default covers all of DAPO-Math-17k.
SEARCH=${SEARCH:-$(select_value 20000 256)}
set_defaults "$(select_value 600 40)" "$PROBLEMS" AIME24 AIME25 AMC23

find_wrong_majorities search "$TRAIN_DATA" --subset "$SEARCH" --wrong-share "$SHARE"
add_arm wrong-majority "$METHOD" --data "$WRONG"
add_arm random-problems "$METHOD"
run_sweep "Training on wrong majorities" --subset "$PROBLEMS" --baseline random-problems
