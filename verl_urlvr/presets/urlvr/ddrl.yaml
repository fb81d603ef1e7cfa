# @package _global_
# DDRL (arXiv 2604.21327): of 64 rollouts, the 32 with the most and least frequent answers get +1 or -1.
reward: {reward_manager: {name: balanced_vote}}
urlvr: {preset: ddrl, votes: 64, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 32, temperature: 1.0}
  actor:
    ppo_mini_batch_size: 1
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 5.0e-7, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.03}
