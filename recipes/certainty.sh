#!/usr/bin/env bash
# A certainty reward with the study's settings, which study.sh lists. REWARD may also be token_entropy,
# trajectory_entropy, probability or probability_disparity.
set -euo pipefail

REWARD=${REWARD:-self_certainty} exec "$(dirname "$0")/study.sh" "$@"
