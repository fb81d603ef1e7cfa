#!/usr/bin/env bash
# Majority voting with the study's settings, which study.sh lists.
set -euo pipefail

REWARD=majority_vote exec "$(dirname "$0")/study.sh" "$@"
