# @package _global_
# RLCCF (arXiv 2508.12338): several models vote and each learns. Repeat --model in `urlvr train`.
reward: {reward_manager: {name: collective_vote}}
urlvr: {preset: rlccf}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8}
actor_rollout_ref:
  rollout: {n: 16}
  actor: {ppo_mini_batch_size: 8}
