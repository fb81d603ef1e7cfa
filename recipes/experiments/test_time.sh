#!/usr/bin/env bash
# Test-time training on unlabelled test questions, compared with the same number of steps on a large set.
# Usage: [SMALL=1] [TEST_DATA=source] [BATCH=its size] test_time.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/common.sh"

METHOD=${METHOD:-majority_vote}
if [[ $SMALL == 1 && -z ${TEST_DATA:-} ]]; then
    TEST_DATA=$OUT/test.parquet
    urlvr prepare "$SMALL_VAL" --subset 40 --out "$TEST_DATA"
fi
TEST_DATA=${TEST_DATA:-AMC23}
set_defaults "$(select_value 600 60)" 40 "$TEST_DATA" AIME24

add_arm test-time "$METHOD" --data "$TEST_DATA"
add_arm large-set "$METHOD"
run_sweep "Test-time training" --baseline large-set
