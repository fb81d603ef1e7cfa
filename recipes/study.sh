#!/usr/bin/env bash
# The study's default run on stock verl: GRPO, one epoch of DAPO-Math-17k, FSDP2 and vLLM.
# Usage: [REWARD=name] [KL=1] [NNODES=2] recipes/study.sh [verl overrides]
set -euo pipefail

REWARD=${REWARD:-majority_vote}
MODEL=${MODEL:-Qwen/Qwen3-1.7B-Base}
TRAIN_DATA=${TRAIN_DATA:-DAPO-Math-17k}
VAL_DATA=${VAL_DATA:-AIME24 AIME25 AMC23}
OUT=$(realpath -m "${OUT:-runs/$REWARD}")
NNODES=${NNODES:-1}
GPUS_PER_NODE=${GPUS_PER_NODE:-8}
BATCH=${BATCH:-64}
MINI_BATCH=${MINI_BATCH:-$BATCH}
ROLLOUTS=${ROLLOUTS:-8}
TEMPERATURE=${TEMPERATURE:-1.0}
LR=${LR:-1e-6}
KL=${KL:-0}
PROMPT_LENGTH=${PROMPT_LENGTH:-1024}
RESPONSE_LENGTH=${RESPONSE_LENGTH:-7168}

# verl resumes whatever checkpoint it finds, so reject a directory that was created with other settings.
# An override may contain a secret, so only a hash of the overrides is stored. Earlier runs stored their text.
variables="$REWARD $MODEL $TRAIN_DATA $BATCH $MINI_BATCH $ROLLOUTS $TEMPERATURE $LR $KL $PROMPT_LENGTH $RESPONSE_LENGTH"
settings="$variables overrides:$(echo "$*" | sha256sum | cut -c1-16)"
if [[ -e $OUT/checkpoints && $(<"$OUT/settings.txt") != @("$settings"|"$variables $*") ]]; then
    echo "OUT=$OUT contains a run with other settings. Choose another OUT, or repeat its command." >&2
    exit 1
fi
mkdir -p "$OUT"
echo "$settings" >"$OUT/settings.txt"

prepare_data() {
    urlvr prepare "$1" --out "$2" --model "$MODEL" --style chat --max-prompt-tokens "$PROMPT_LENGTH"
}
prepare_data "$TRAIN_DATA" "$OUT/data/train.parquet"
val_files=()
for source in $VAL_DATA; do
    file=$OUT/data/val-${#val_files[@]}.parquet
    prepare_data "$source" "$file"
    val_files+=("'$file'")
done

URLVR=(
    reward.reward_manager.name="$REWARD"
    ++urlvr.out="'$OUT'"
)
if [[ $REWARD == probability ]]; then
    URLVR+=(++urlvr.literal=true)
fi

DATA=(
    data.train_files="'$OUT/data/train.parquet'"
    data.val_files="[$(IFS=,; echo "${val_files[*]}")]"
    data.train_batch_size="$BATCH"
    data.max_prompt_length="$PROMPT_LENGTH"
    data.max_response_length="$RESPONSE_LENGTH"
    data.shuffle=false
)

ACTOR=(
    algorithm.adv_estimator=grpo
    actor_rollout_ref.model.path="'$MODEL'"
    actor_rollout_ref.model.use_fused_kernels=false
    actor_rollout_ref.actor.strategy=fsdp2
    actor_rollout_ref.ref.strategy=fsdp2
    actor_rollout_ref.actor.optim.lr="$LR"
    actor_rollout_ref.actor.ppo_mini_batch_size="$MINI_BATCH"
    actor_rollout_ref.actor.use_dynamic_bsz=true
    actor_rollout_ref.actor.ppo_max_token_len_per_gpu=$((2 * (PROMPT_LENGTH + RESPONSE_LENGTH)))
)
if [[ $KL == 1 ]]; then
    ACTOR+=(
        actor_rollout_ref.actor.use_kl_loss=true
        actor_rollout_ref.actor.kl_loss_coef=0.005
        actor_rollout_ref.actor.kl_loss_type=low_var_kl
    )
fi

ROLLOUT=(
    actor_rollout_ref.rollout.name=vllm
    actor_rollout_ref.rollout.tensor_model_parallel_size=1
    actor_rollout_ref.rollout.n="$ROLLOUTS"
    actor_rollout_ref.rollout.temperature="$TEMPERATURE"
    actor_rollout_ref.rollout.val_kwargs.do_sample=true
    actor_rollout_ref.rollout.val_kwargs.temperature=0.6
    actor_rollout_ref.rollout.val_kwargs.top_p=0.95
    actor_rollout_ref.rollout.val_kwargs.n=8
)

TRAINER=(
    trainer.logger='[console]'
    trainer.project_name=urlvr
    trainer.experiment_name="$REWARD"
    trainer.nnodes="$NNODES"
    trainer.n_gpus_per_node="$GPUS_PER_NODE"
    trainer.total_epochs=1
    trainer.test_freq=20
    trainer.save_freq=20
    trainer.default_local_dir="'$OUT/checkpoints'"
)

python3 -m verl.trainer.main_ppo "${URLVR[@]}" "${DATA[@]}" "${ACTOR[@]}" "${ROLLOUT[@]}" "${TRAINER[@]}" "$@"
