# shellcheck shell=bash
# Sourced by the recipes that train one preset. The preset has the paper's settings; docs/methods/ describes each.
# SMALL=1 runs two short steps of a small model on the CPU.

SMALL=${SMALL:-0}
if [[ $SMALL == 1 ]]; then
    MODEL=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
    TRAIN_DATA=${TRAIN_DATA:-GSM8K}
    VAL_DATA=${VAL_DATA-}
    STEPS=${STEPS:-2}
    SUBSET=${SUBSET:-4}
fi
OUT=${OUT:-runs/$(basename "$0" .sh)}
SEED=${SEED:-0}

DATA_FLAGS=(--seed "$SEED")
if [[ -n ${SUBSET:-} ]]; then DATA_FLAGS+=(--subset "$SUBSET"); fi

# train_preset PRESET [overrides]: reads MODEL, TRAIN_DATA, VAL_DATA and STEPS, which is one epoch if empty.
train_preset() {
    local flags=(--method "$1" --model "$MODEL" --data "$TRAIN_DATA" --out "$OUT" "${DATA_FLAGS[@]}") source
    shift
    for source in ${VAL_DATA-MATH-500 AIME24 AMC23}; do flags+=(--val "$source"); done
    if [[ -n ${STEPS:-} ]]; then flags+=(--steps "$STEPS"); fi
    if [[ $SMALL == 1 ]]; then
        flags+=(--cpu data.train_batch_size=2 data.max_response_length=128 actor_rollout_ref.rollout.n=4)
    fi
    urlvr train "${flags[@]}" "$@"
}
