#!/usr/bin/env bash
# Rise and fall: five intrinsic rewards compared with supervision and a random reward.
# Usage: [SMALL=1] [METHODS="majority_vote random"] [SEEDS="0 1 2"] rise_and_fall.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/common.sh"

METHODS=${METHODS:-majority_vote self_certainty token_entropy trajectory_entropy probability ground_truth random}
set_defaults "$(select_value 1200 60)" "$(select_value 64 32)" AIME24 AIME25 AMC23

for method in $METHODS; do
    add_arm "$method" "$method"
done
run_sweep "Rise and fall across methods"
