# @package _global_
# DuPO (arXiv 2508.14460): GRPO on recovering a hidden number of the question from the answer.
reward: {reward_manager: {name: dual_recovery}}
urlvr: {preset: dupo}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 512}
actor_rollout_ref:
  rollout: {n: 16}
  actor:
    ppo_mini_batch_size: 32
    optim: {lr: 1.0e-6}
