# shellcheck shell=bash
# Sourced by the recipes that run model-written programs, after they set METHOD, FULL_MODEL and SMALL_PROMPTS.
# They need the extra `code`. A small language model does not follow their formats, so SMALL=1 pretrains the tests'
# tiny model, whose prompts are SMALL_PROMPTS.

OUT=${OUT:-runs/$(basename "$0" .sh)}
FLAGS=()
if [[ ${SMALL:-0} == 1 ]]; then
    MODEL=$OUT-model TRAIN_DATA=$OUT-model/problems.jsonl TOPIC=a STEPS=${STEPS:-2}
    if [[ ! -f $TRAIN_DATA ]]; then
        python3 "$(dirname "${BASH_SOURCE[0]}")/../../tests/code_execution/code_models.py" "$MODEL"
    fi
    FLAGS+=(--cpu --template '{question}S' data.train_batch_size=4 data.max_prompt_length=48)
    FLAGS+=(data.max_response_length=12 "${SMALL_PROMPTS[@]}")
fi
if [[ -n ${STEPS:-} ]]; then FLAGS+=(--steps "$STEPS"); fi
for source in ${VAL_DATA:-}; do FLAGS+=(--val "$source"); done

# train_on_code [flags and overrides]
train_on_code() {
    urlvr train --method "$METHOD" --model "${MODEL:-$FULL_MODEL}" --out "$OUT" --seed "${SEED:-0}" "${FLAGS[@]}" "$@"
}
