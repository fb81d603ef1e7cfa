#!/usr/bin/env bash
# The supervised baseline: the same run, rewarded by the labels. study.sh lists the settings.
set -euo pipefail

REWARD=ground_truth exec "$(dirname "$0")/study.sh" "$@"
