#!/usr/bin/env bash
# Intrinsic against external rewards on held-out problems: past_the_prior.sh DIRECTORY [more arguments of urlvr sweep]
# Then `python -m benchmarks.external.abduction_results DIRECTORY` gives pass@16 and the baselines on the test split.
# The optimizer has no momentum and a large epsilon, which makes it close to SGD: Adam's default moves every weight of
# so small a model equally, and damages its arithmetic before it learns. Every arm has an entropy bonus, without
# which a correct calculation can vanish before it is reinforced. The settings were tuned for the verifier and Absolute
# Zero on the val split, with other seeds. The guard only warns, so that every run ends with its last model.
set -euo pipefail
source_directory=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"
shift
export PYTHONPATH=$source_directory/../..${PYTHONPATH:+:$PYTHONPATH}
[ -d model ] || python -m benchmarks.external.abduction_model .
optimizer=actor_rollout_ref.actor.optim
validation=actor_rollout_ref.rollout.val_kwargs
exec urlvr sweep --out sweep --arms "$source_directory/past_the_prior.yaml" --seed 0 --seed 1 --seed 2 \
    --per-seed --metric accuracy --metric reward --metric ground_truth_reward --metric majority_ratio \
    --cpu --model model --val val.jsonl --template none --steps 60 \
    "++urlvr.file=$source_directory/abduction_task.py" ++urlvr.answer_type=exact \
    data.train_batch_size=17 actor_rollout_ref.rollout.n=4 data.max_prompt_length=8 data.max_response_length=3 \
    $optimizer.lr=2.5e-2 "$optimizer.betas=[0.0,0.999]" "++$optimizer.override_optimizer_config={eps:0.1}" \
    actor_rollout_ref.actor.entropy_coeff=0.1 \
    trainer.test_freq=10 trainer.save_freq=30 $validation.n=2 $validation.temperature=1.0 $validation.top_p=1.0 \
    ++actor_rollout_ref.rollout.agent.agent_loop_manager_class=benchmarks.efficiency.batched_rollouts.BatchedRolloutManager \
    ++urlvr.guard.action=warn ++urlvr.guard.select=last ++urlvr.guard.anchors=0 "$@"
