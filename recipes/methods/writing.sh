# shellcheck shell=bash
# Sourced by the recipes in which the model generates the questions.
# A small language model does not follow the question tags, so SMALL=1 pretrains the tests' tiny proposer model.
source "$(dirname "${BASH_SOURCE[0]}")/preset.sh"

SMALL_FLAGS=()
if [[ $SMALL == 1 ]]; then
    MODEL=$OUT-writer TRAIN_DATA=$OUT-writer/seeds.jsonl TOPIC=sums
    if [[ ! -f $TRAIN_DATA ]]; then
        python3 "$(dirname "${BASH_SOURCE[0]}")/../../tests/selfplay/proposer_models.py" "$MODEL"
    fi
    SMALL_FLAGS=(--cpu --template '{question}=' data.max_prompt_length=48 data.max_response_length=12)
fi

# train_on_topic PRESET [overrides]: reads MODEL, TOPIC, VAL_DATA and STEPS, which is the method's default if empty.
train_on_topic() {
    local flags=(--method "$1" --model "$MODEL" --topic "$TOPIC" --out "$OUT" --seed "$SEED") source
    shift
    for source in ${VAL_DATA-MATH-500 AIME24 AMC23}; do flags+=(--val "$source"); done
    if [[ -n ${STEPS:-} ]]; then flags+=(--steps "$STEPS"); fi
    if [[ $SMALL == 1 ]]; then
        flags+=("${SMALL_FLAGS[@]}" data.train_batch_size=8 "++urlvr.proposer_prompt='Write {topic}:'")
    fi
    urlvr train "${flags[@]}" "$@"
}
