# shellcheck shell=bash
# Sourced by each experiment: the study's settings, their reduced values for SMALL=1, and the launch functions.
# The experiment's own arguments go on every `urlvr sweep`, `eval` and `probe`. docs/experiments.md has the rest.

ARGUMENTS=("$@")
SMALL=${SMALL:-0}

# select_value FULL SMALL: print the second value if SMALL=1, and otherwise the first.
select_value() { if [[ $SMALL == 1 ]]; then echo "$2"; else echo "$1"; fi; }

OUT=${OUT:-runs/$(basename "$0" .sh)$(select_value "" -small)}
TINY=${TINY:-runs/tiny}
MODEL=${MODEL:-$(select_value Qwen/Qwen3-1.7B-Base "$TINY/1200/model")}
TRAIN_DATA=${TRAIN_DATA:-$(select_value DAPO-Math-17k "$TINY/1200/train.parquet")}
SMALL_VAL=$TINY/1200/val.parquet
STYLE=${STYLE:-chat}
SEEDS=${SEEDS:-0}
ROLLOUTS=${ROLLOUTS:-8}
TEMPERATURE=${TEMPERATURE:-1.0}
LR=${LR:-$(select_value 1e-6 1e-3)}
KL=${KL:-0}
GUARD=${GUARD:-warn}
PROMPT_LENGTH=${PROMPT_LENGTH:-$(select_value 1024 16)}
RESPONSE_LENGTH=${RESPONSE_LENGTH:-$(select_value 7168 4)}
VAL_SAMPLES=${VAL_SAMPLES:-$(select_value 32 1)}
VAL_EVERY=${VAL_EVERY:-$(select_value 20 10)}

# set_defaults STEPS BATCH [SOURCE...]: set STEPS and BATCH unless the environment does. An empty STEPS is one epoch.
# Store the sources, or those of VAL_DATA, in the array VAL.
set_defaults() {
    STEPS=${STEPS:-$1}
    BATCH=${BATCH:-$2}
    shift 2
    VAL=("$@")
    if [[ $SMALL == 1 ]]; then VAL=("$SMALL_VAL"); fi
    if [[ -n ${VAL_DATA:-} ]]; then read -ra VAL <<<"$VAL_DATA"; fi
}

is_dry_run() { [[ " ${ARGUMENTS[*]} " == *" --dry-run "* ]]; }

# build_tiny_model STEPS: pretrain a tiny model for STEPS steps, into $TINY/STEPS/model.
build_tiny_model() {
    [[ -f $TINY/$1/model/tokenizer.json ]] || python3 -m verl_urlvr.tasks.tiny "$TINY/$1" --steps "$1"
}

# set_model_list FULL...: set the array MODEL_LIST from MODELS, from the arguments, or with SMALL=1 from tiny models.
set_model_list() {
    MODEL_LIST=("$@")
    if [[ -n ${MODELS:-} ]]; then
        read -ra MODEL_LIST <<<"$MODELS"
    elif [[ $SMALL == 1 ]]; then
        MODEL_LIST=()
        for pretraining in $PRETRAINING; do
            build_tiny_model "$pretraining"
            MODEL_LIST+=("$TINY/$pretraining/model")
        done
    fi
}

# get_directory_name MODEL: print a directory name for MODEL.
get_directory_name() {
    local name=${1#"$TINY/"}
    name=${name//[^[:alnum:].]/-}
    echo "${name#"${name%%[[:alnum:]]*}"}"
}

SHARED=(data.max_prompt_length="$PROMPT_LENGTH" data.max_response_length="$RESPONSE_LENGTH")
if [[ $SMALL == 1 ]]; then
    SHARED+=(--cpu)
    build_tiny_model 1200
fi

KL_SETTINGS=(
    actor_rollout_ref.actor.use_kl_loss=true
    actor_rollout_ref.actor.kl_loss_coef=0.005
    actor_rollout_ref.actor.kl_loss_type=low_var_kl
)
ARMS=()

# add_arm NAME METHOD [flags and overrides]: add runs in $OUT/NAME/seed-N to the next sweep.
add_arm() {
    local words=("$1" --method "${@:2}")
    if [[ $2 == probability ]]; then words+=(++urlvr.literal=true); fi
    ARMS+=(--arm "${words[*]@Q}")
}

# run_sweep TITLE [flags and overrides]: train the arms with the study's settings, and write the report in $OUT.
run_sweep() {
    local source seed settings=(
        data.shuffle=false
        data.train_batch_size="$BATCH"
        actor_rollout_ref.actor.ppo_mini_batch_size="${MINI_BATCH:-$BATCH}"
        actor_rollout_ref.actor.optim.lr="$LR"
        actor_rollout_ref.rollout.n="$ROLLOUTS"
        actor_rollout_ref.rollout.temperature="$TEMPERATURE"
        actor_rollout_ref.rollout.val_kwargs.n="$VAL_SAMPLES"
        trainer.test_freq="$VAL_EVERY"
        trainer.max_actor_ckpt_to_keep=1
        # The experiments measure collapse, so by default the guard only warns.
        ++urlvr.guard.action="$GUARD" ++urlvr.guard.select=last
    )
    if [[ -n $STEPS ]]; then settings+=(--steps "$STEPS"); fi
    if [[ $KL == 1 ]]; then settings+=("${KL_SETTINGS[@]}"); fi
    for source in "${VAL[@]}"; do settings+=(--val "$source"); done
    for seed in $SEEDS; do settings+=(--seed "$seed"); done
    urlvr sweep --out "$OUT" --title "$1" --jobs "${JOBS:-1}" --model "$MODEL" --data "$TRAIN_DATA" --style "$STYLE" \
        "${ARMS[@]}" "${SHARED[@]}" "${settings[@]}" "${@:2}" "${ARGUMENTS[@]}"
    ARMS=()
}

# evaluate_model NAME SOURCE [flags]: write $MODEL's rollouts and summary to $OUT/NAME.
evaluate_model() {
    urlvr eval --model "$MODEL" --data "$2" --style "$STYLE" --out "$OUT/$1" "${SHARED[@]}" "${@:3}" "${ARGUMENTS[@]}"
}

# find_wrong_majorities NAME SOURCE [flags]: set WRONG to a file of the problems whose majority is incorrect at the
# training temperature.
find_wrong_majorities() {
    evaluate_model "$@" --samples "$(select_value 64 16)" --temperature "$TEMPERATURE" --top-p 1
    WRONG=$OUT/$1/wrong_majority.parquet
    if is_dry_run; then WRONG=$2; fi
}
