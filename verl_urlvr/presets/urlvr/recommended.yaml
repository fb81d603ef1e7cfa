# @package _global_
# Self-training on majority answers (arXiv 2210.11610), online: 8 rollouts, cumulative votes and margin weights.
reward: {reward_manager: {name: vote_imitation}}
urlvr: {preset: recommended, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8}
actor_rollout_ref:
  rollout: {n: 8, temperature: 1.0}
  actor:
    optim: {lr: 1.0e-6}
