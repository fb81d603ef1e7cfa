# @package _global_
# GMAE (arXiv 2609.36750): 16 of 32 rollouts are trained on, with advantages averaged over all possible groups.
reward: {reward_manager: {name: expected_vote}}
urlvr: {preset: gmae, votes: 32}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 64}
actor_rollout_ref:
  rollout: {n: 16, temperature: 1.0}
  actor:
    optim: {lr: 1.0e-6, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.05}
