# shellcheck shell=bash
# Sourced by the recipes that train on text, after they set METHOD, and FULL_MODEL and FULL_TASKS for a full-size run.

SMALL=${SMALL:-0}
OUT=${OUT:-runs/$METHOD}

PREPARE=()
TRAIN=(actor_rollout_ref.actor.strategy=fsdp2)
if [[ $SMALL == 1 ]]; then
    : "${MODEL:=HuggingFaceTB/SmolLM2-135M-Instruct}" "${CORPUS:=$(dirname "$0")/../../LICENSE}" "${TASKS:=8}"
    PREPARE+=(--passage-chars 400)
    TRAIN+=(--cpu data.train_batch_size=4 data.max_response_length=48 actor_rollout_ref.rollout.n=4)
fi
: "${MODEL:=$FULL_MODEL}" "${TASKS:=$FULL_TASKS}" "${CORPUS:=FineMath}"
if [[ -n ${TEXT_COLUMN:-} ]]; then
    PREPARE+=(--text-column "$TEXT_COLUMN")
fi

# train_on_corpus TASK [verl overrides]
train_on_corpus() {
    urlvr prepare "$CORPUS" --task "$1" --model "$MODEL" --max-tasks "$TASKS" --out "$OUT/tasks.parquet" "${PREPARE[@]}"
    urlvr train --method "$METHOD" --model "$MODEL" --data "$OUT/tasks.parquet" --out "$OUT/run" "${TRAIN[@]}" "${@:2}"
}
