#!/usr/bin/env bash
# Each problem trained alone, with greedy validation on itself. Then a few problems with wrong majorities trained
# together, with validation on unseen ones.
# Usage: [SMALL=1] [PROBLEMS=25] [TRANSFER=0] per_problem.sh [verl overrides]
set -euo pipefail
# Alarms compare prompts with each other, and these runs have few.
GUARD=${GUARD:-off} VAL_EVERY=${VAL_EVERY:-5}
source "$(dirname "$0")/common.sh"

METHOD=${METHOD:-trajectory_entropy}
SOURCE=${SOURCE:-$(select_value MATH-500 "$TRAIN_DATA")}
UNSEEN=${UNSEEN:-$(select_value AMC23 "$SMALL_VAL")}
PROBLEMS=${PROBLEMS:-$(select_value 25 2)}
TRANSFER=${TRANSFER:-6}
set_defaults "$(select_value 100 20)" 1

# Each draw samples one problem. Duplicates are skipped.
drawn=()
for ((draw = 0; ${#drawn[@]} < PROBLEMS && draw < 10 * PROBLEMS; draw++)); do
    file=$OUT/problems/$draw.parquet
    urlvr prepare "$SOURCE" --out "$file" --subset 1 --seed "$draw" --model "$MODEL" --style "$STYLE" \
        --max-prompt-tokens "$PROMPT_LENGTH"
    for earlier in "${drawn[@]}"; do
        if cmp -s "$file" "$earlier"; then continue 2; fi
    done
    drawn+=("$file")
    add_arm "problem-${#drawn[@]}" "$METHOD" --data "$file" --val "$file" actor_rollout_ref.rollout.val_kwargs.n=1 \
        actor_rollout_ref.rollout.val_kwargs.do_sample=false actor_rollout_ref.rollout.val_kwargs.temperature=0
done
if ((PROBLEMS > 0)); then run_sweep "Training on single problems"; fi

if ((TRANSFER > 0)); then
    find_wrong_majorities unseen-before "$UNSEEN" --wrong-share 0 --subset "$(select_value 500 64)"
    VAL=("$WRONG")
    find_wrong_majorities source-before "$SOURCE" --wrong-share 0 --subset "$(select_value 500 64)"
    add_arm transfer "$METHOD" --data "$WRONG" --subset "$TRANSFER"
    BATCH=$TRANSFER run_sweep "Training on single problems"
fi
