# @package _global_
# ETTRL (arXiv 2508.11356): 12 responses fork into 60 that vote, 32 are trained on, and entropy scales the advantages.
reward: {reward_manager: {name: majority_vote}}
urlvr: {preset: ettrl, votes: 60, fork_points: 2, fork_branches: 2, advantage: entropy_scale, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 32, temperature: 0.6}
  actor:
    ppo_mini_batch_size: 1
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 5.0e-7, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.03}
