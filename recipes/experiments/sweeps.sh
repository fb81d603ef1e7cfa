#!/usr/bin/env bash
# The hyper-parameter sweeps: each varies one setting of the default run. An empty list skips that sweep.
# Usage: [SMALL=1] [METHOD=name] [TEMPERATURES="0.6 1.2"] [MINI_BATCHES=""] sweeps.sh [verl overrides]
set -euo pipefail
source "$(dirname "$0")/common.sh"

METHOD=${METHOD:-majority_vote}
TEMPERATURES=${TEMPERATURES-$(select_value "0.6 0.8 1.2" 0.6)}
MINI_BATCHES=${MINI_BATCHES-$(select_value "1 8 16 32" 8)}
ROLLOUT_COUNTS=${ROLLOUT_COUNTS-$(select_value "4 16 32" 16)}
WITH_KL=${WITH_KL:-1}
set_defaults "$(select_value 1200 60)" "$(select_value 64 32)" AIME24 AIME25 AMC23

add_arm default "$METHOD"
for value in $TEMPERATURES; do add_arm "temperature-$value" "$METHOD" actor_rollout_ref.rollout.temperature="$value"; done
for value in $MINI_BATCHES; do add_arm "mini-batch-$value" "$METHOD" actor_rollout_ref.actor.ppo_mini_batch_size="$value"; done
for value in $ROLLOUT_COUNTS; do add_arm "rollouts-$value" "$METHOD" actor_rollout_ref.rollout.n="$value"; done
if [[ $WITH_KL == 1 ]]; then add_arm kl "$METHOD" "${KL_SETTINGS[@]}"; fi
run_sweep "Sweeps of $METHOD" --baseline default
